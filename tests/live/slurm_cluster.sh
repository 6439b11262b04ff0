#!/usr/bin/env bash
# slurm_cluster.sh WORK CASE: plays one case of test_slurm.py on a real Slurm of two nodes that exists only for this
# script, and leaves the runs in WORK. Each node has its own network, host name and monotonic clock.
# It needs root, loadgen on PATH, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
if [[ ${1:-} != inside ]]; then  # namespaces of its own keep it off the host's network, and end its daemons with it
    exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" inside "$@"
fi
shift
example=$(cd "$(dirname "$0")/../../scripts" && pwd)/replay.sbatch work=$1
cd "$work"

wait_for() { timeout 120 bash -c "until $1; do sleep 0.5; done" 2> /dev/null; }

start_cluster() {
    printf '127.0.0.1 localhost\n10.0.0.100 head\n10.0.0.1 node1\n10.0.0.2 node2\n' > hosts
    mount --bind hosts /etc/hosts && mount -t tmpfs none /run && hostname head
    ip link set lo up
    ip link add switch type bridge && ip addr add 10.0.0.100/24 dev switch && ip link set switch up
    export SLURM_CONF=$work/slurm.conf
    cat > "$SLURM_CONF" << EOF
ClusterName=two
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket=$work/munge.socket
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd-%n.pid
NodeName=node[1-2] CPUs=4
PartitionName=main Nodes=ALL Default=YES State=UP
EOF
    mungekey -c -k munge.key
    munged -F -f --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file munge.pid --seed-file seed 2> log &
    wait_for '[[ -S munge.socket ]]'
    slurmctld -D 2>> log &
    for n in 1 2; do
        ip netns add "node$n"
        ip link add "cable$n" type veth peer name eth0 netns "node$n"
        ip link set "cable$n" master switch up
        ip -n "node$n" addr add "10.0.0.$n/24" dev eth0
        ip -n "node$n" link set eth0 up && ip -n "node$n" link set lo up
        nsenter --net="/run/netns/node$n" unshare --uts --time --monotonic "${n}000" --fork \
            sh -c "hostname node$n && exec slurmd -D" 2>> log &
    done
    loadgen sim --host 10.0.0.100 --port 9000 > /dev/null &
    loadgen traces synth --out small --count 6 --turns 4 --max-context 8000 --wait 0.01 --output-tokens 8 --subagent-rate 0
    wait_for '[[ $(sinfo -h -t idle -o %D) == 2 ]]'
}
load=(loadgen replay --url http://head:9000 --traces small --conc 4 --warmup 2)

case_batch() {
    RESULT_DIR=example DURATION=8 sbatch -Q --wait "$example" || true
}

case_cancel() {
    job=$(RESULT_DIR=cancelled DURATION=600 sbatch --parsable "$example")
    wait_for '(($(grep -c profile cancelled/conc_4/aiperf_artifacts/shards/0/records.jsonl) > 40))'  # enough for a P90
    scancel "$job"
    wait_for "[[ -z \$(squeue -h -j $job) ]]"
}

case_order() {
    srun -n 1 "${load[@]}" --duration 6 --out one-task &> one-task.log || true
    srun -N 1 -n 2 "${load[@]}" --duration 6 --out two-tasks &> two-tasks.log || true
    srun -N 2 "${load[@]}" --duration 6 --out two-nodes &> two-nodes.log || true
}

case_alone() {
    srun -N 2 bash -c '((SLURM_PROCID == 0)) || exec "$@"' - "${load[@]}" --duration 3 --tasks 1 --out alone &> alone.log || true
}

case_cut() {
    srun -N 2 "${load[@]}" --duration 600 --out cut &> cut.log &
    step=$!
    wait_for '(($(grep -c profile cut/shards/1/records.jsonl) > 20))'
    ip link set cable2 down
    date +%s%N > cut_ns
    SECONDS=0
    wait_for '[[ -s cut/summary.json ]]'
    echo "task 0 wrote its results $SECONDS s after the cut"
    wait_for '! pgrep -f "^[^ ]*python.* --out cut$" > /dev/null'
    echo "both tasks had ended by themselves after $SECONDS s"
    ip link set cable2 up
    if wait "$step"; then echo "srun did not fail" >&2 && false; fi
}

start_cluster
"case_$2"
