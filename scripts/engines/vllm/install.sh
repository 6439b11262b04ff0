#!/usr/bin/env bash
# install.sh DIR TORCH_WHEEL: vLLM's own wheel without its CUDA libraries, and the models. Needs uv; 2 GB.
# The stand-in leans on vLLM's internals, so the version is pinned.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"
uv venv -q --clear --python 3.11 venv
uv pip install -q -p venv --no-deps vllm==0.35.0
# The requirements up to numba are the ones that need no GPU.
sed -n 's/^Requires-Dist: //p' venv/lib/python3.11/site-packages/vllm-*.dist-info/METADATA > all-requirements.txt
sed '/^numba/q' all-requirements.txt > requirements.txt
echo triton > excludes.txt
uv pip install -q -p venv "$2" -r requirements.txt --excludes excludes.txt
venv/bin/python "$here/../make_models.py"
