#!/usr/bin/env bash
# serve.sh DIR PORT [launch_server flags]: SGLang with one random layer and no attention; STANDIN_REAL=1 serves SmolLM2.
# torch's store listens on every interface, so run this under `unshare -n` with only lo up.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd) dir=$(cd "$1" && pwd) port=$2
shift 2
unset PYTHONDONTWRITEBYTECODE
export SGLANG_USE_CPU_ENGINE=1 PYTHONPATH=$here/standin PYTHONPYCACHEPREFIX=$dir/pyc SGLANG_HOST_IP=127.0.0.1 \
    GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1
cpu=(--device cpu --attention-backend torch_native --grammar-backend none --mem-fraction-static 0.5
    --served-model-name tiny --host 127.0.0.1 --port "$port")
if [[ -n ${STANDIN_REAL:-} ]]; then
    exec "$dir/venv/bin/python" -m sglang.launch_server "${cpu[@]}" --model-path "$dir/smol" \
        --dtype float32 --max-total-tokens 8192 --context-length 512 "$@"
fi
exec "$dir/venv/bin/python" -m standin "${cpu[@]}" --model-path "$dir/tiny" --load-format dummy \
    --max-running-requests 64 --chunked-prefill-size 16384 --disable-overlap-schedule "$@"
