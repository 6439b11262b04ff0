#!/usr/bin/env bash
# serve.sh DIR PORT [vllm serve flags]: vLLM on the stand-in worker; STANDIN_REAL=1 serves SmolLM2 itself.
# With two ranks it listens on every interface, so run that under `unshare -n` with only lo up.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd) dir=$(cd "$1" && pwd) port=$2
shift 2
unset PYTHONDONTWRITEBYTECODE
export PYTHONPATH=$here/standin PYTHONPYCACHEPREFIX=$dir/pyc VLLM_CACHE_ROOT=$dir/cache VLLM_NO_USAGE_STATS=1 \
    VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 VLLM_WORKER_MULTIPROC_METHOD=fork HF_HUB_OFFLINE=1
model=("$dir/tiny")
if [[ -n ${STANDIN_REAL:-} ]]; then
    model=("$dir/smol" --max-model-len 1024 --num-gpu-blocks-override 500)
fi
exec "$dir/venv/bin/vllm" serve "${model[@]}" --served-model-name tiny --host 127.0.0.1 --port "$port" \
    --enforce-eager --max-num-batched-tokens 8192 "$@"
