#!/usr/bin/env bash
# loadgen on a real one-node Slurm that exists only for this script: check_slurm.sh
# It needs root, loadgen on PATH, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
if [[ ${1:-} != inside ]]; then  # namespaces of its own keep it on loopback, and end its daemons with it
    exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" inside
fi
here=$(cd "$(dirname "$0")" && pwd) work=$(mktemp -d) host=$(hostname -s)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work" && cd "$work"
ip link set lo up && ip addr add 127.0.0.2/8 dev lo
export SLURM_CONF=$work/slurm.conf
cat > "$SLURM_CONF" << EOF
ClusterName=one
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=ALL Default=YES State=UP
EOF
mungekey -c -k munge.key
munged -F -f --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file munge.pid --seed-file seed 2> log &
until [[ -S munge.socket ]]; do sleep 0.2; done
slurmctld -D 2>> log &
slurmd -D 2>> log &
loadgen sim --port 9000 > /dev/null &

wait_for() { timeout 120 bash -c "until $1; do sleep 0.5; done" 2> /dev/null; }
show() { python3 -c 'import json, sys; s = json.load(open(sys.argv[1]))
print(sys.argv[1], s["requests"]["ok"], "ok,", s["requests"]["failed"], "failed, invalid:", s["invalid_reasons"])
sys.exit(not s["requests"]["ok"] or sorted({*s["invalid_reasons"]} - {"client_starved"}) != sys.argv[2:])' "$@"; }
turns() { python3 -c 'import json, sys; rows = [r for r in map(json.loads, open(sys.argv[1])) if r["phase"] != "probe"]
print(*sorted((int(r["session"][1:]), r["stream"], r["turn"], r["input_tokens"]) for r in rows), sep="\n")' "$@"; }
wait_for 'sinfo -h | grep -q idle'

RESULT_DIR=example DURATION=8 sbatch -Q --wait "$here/replay.sbatch" || true
show example/conc_4/aiperf_artifacts/summary.json
show example/conc_8/aiperf_artifacts/summary.json

loadgen traces synth --out small --count 6 --turns 4 --max-context 8000 --wait 0.01 --output-tokens 8 --subagent-rate 0
load=(loadgen replay --url http://127.0.0.1:9000 --traces small --conc 4 --warmup 2 --duration 6)
for tasks in 1 2; do
    srun -n "$tasks" "${load[@]}" --out "tasks$tasks" > /dev/null 2>&1 || true
    show "tasks$tasks/summary.json"
    turns "tasks$tasks/requests.jsonl" | grep -E '^\(([0-9]|1[0-5]),' > "turns$tasks"
done
[[ -s tasks2/shards/1/records.jsonl ]]
cmp turns1 turns2
echo "one task and two sent the same $(wc -l < turns1) turns in the first 16 sessions"

job=$(RESULT_DIR=cancelled DURATION=600 sbatch --parsable "$here/replay.sbatch")
wait_for 'grep -q profile cancelled/conc_4/aiperf_artifacts/shards/0/records.jsonl'
scancel "$job"
wait_for "[[ -z \$(squeue -h -j $job) ]]"
show cancelled/conc_4/aiperf_artifacts/summary.json cancelled
