#!/usr/bin/env bash
# install.sh DIR TORCH_WHEEL: SGLang's own wheel without its GPU libraries, and the models. Needs uv; 2.7 GB.
# The stand-in leans on SGLang's internals, so the version is pinned. requirements.txt is a freeze of what worked.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"
uv venv -q --clear --python 3.11 venv
uv pip install -q -p venv "$2"
uv pip install -q -p venv --no-deps sglang==1.0.1 -r "$here/requirements.txt"
venv/bin/python "$here/../make_models.py"
