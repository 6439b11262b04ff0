#!/usr/bin/env bash
#SBATCH --job-name=loadgen
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --time=00:15:00
#SBATCH --signal=B:USR1@60
#
# A server and the sidecar in one job: sbatch scripts/replay.sbatch
# As it stands it rehearses on the simulator with synthetic traces, and needs no GPU and no network.
# For a real job, replace the first block with your engine, set MODEL and MODEL_PREFIX, and drop the sidecar's flags.
set -euo pipefail
export PORT=${PORT:-8000} CONC_LIST=${CONC_LIST:-4 8} DURATION=${DURATION:-20}
export RESULT_DIR=${RESULT_DIR:-results/$SLURM_JOB_ID}

loadgen traces synth --out "$RESULT_DIR/traces.jsonl" --count 16
loadgen sim --port "$PORT" &
server=$!

trap 'kill "$server" 2> /dev/null' EXIT
loadgen sidecar --traces "$RESULT_DIR/traces.jsonl" --speedup 100 &
client=$!

# Slurm signals this shell. The client must hear of it, and have the time to write its results.
trap 'kill -TERM "$client" 2> /dev/null' TERM USR1
status=0
wait "$client" || status=$?
if ((status > 128)); then
    status=0
    wait "$client" || status=$?
fi
exit "$status"
