"""The other people's programs that the live tests run. Each is installed once, in a folder of its own."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.live.common import ROOT, run

HOME = Path(os.environ.get("LIVE_ENGINES") or "~/.cache/loadgen-engines").expanduser().absolute()
SET_UP = ROOT / "scripts/engines"
TORCH = "torch==2.13.0"
AIPERF = HOME / "harness/bin/aiperf"
ROUTERS_PYTHON, DYNAMO_PYTHON = HOME / "routers/bin/python", HOME / "dynamo/bin/python"
LLAMA_SERVER, LLAMA_MODEL = Path(shutil.which("llama-server") or HOME / "llama/bin/llama-server"), HOME / "smol.gguf"
OWN_PATH = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
"""An environment in which this Python's `uv` and `loadgen` are found."""


def engine(name):
    """Where pip's torch is a CUDA build, PIP_FIND_LINKS or PIP_EXTRA_INDEX_URL can offer a CPU one, and save 3 GB."""
    if (HOME / name / "tinydraft/tokenizer_config.json").exists():  # install.sh writes this last
        return
    with tempfile.TemporaryDirectory() as wheels:
        flags = ("--no-deps", "--only-binary=:all:", "--python-version", "3.11", "--dest", wheels)
        run("uv", "tool", "run", "-q", "pip", "download", "-qq", *flags, TORCH, env=OWN_PATH, check=True)
        run(SET_UP / name / "install.sh", HOME / name, *Path(wheels).glob("torch-*.whl"), env=OWN_PATH, check=True)


def environment(name, program, *requirements):
    """Each of `requirements` is one `pip install`, and the last one brings `program`."""
    if any((HOME / name).glob(program)):
        return
    run("uv", "venv", "-q", "--clear", "--python", "3.11", HOME / name, env=OWN_PATH, check=True)
    for words in requirements:
        run("uv", "pip", "install", "-q", "-p", HOME / name, *words.split(), env=OWN_PATH, check=True)


def dynamo():
    """A plain install of ai-dynamo wants a package that is only on NVIDIA's index."""
    needs = "ai-dynamo-runtime==1.6.1 pyyaml prometheus-client msgspec pyzmq numpy aiohttp huggingface_hub"
    environment("dynamo", "lib/*/site-packages/dynamo/mocker", needs, "--no-deps ai-dynamo==1.6.1")


def llama():
    if not LLAMA_SERVER.exists():
        run("micromamba", "create", "-qy", "-p", HOME / "llama", "-c", "conda-forge", "llama.cpp=*=cpu*", check=True)
    if not LLAMA_MODEL.exists():
        partial = LLAMA_MODEL.with_suffix(".partial")
        run(sys.executable, SET_UP / "llama/smol_gguf.py", partial, check=True, capture_output=True)
        partial.rename(LLAMA_MODEL)


BY_MARKER = {
    "vllm": lambda: engine("vllm"),
    "sglang": lambda: engine("sglang"),
    "llama": llama,
    "routers": lambda: environment("routers", "bin/vllm-router", "sglang-router vllm-router"),
    "dynamo": dynamo,
    "harness": lambda: environment("harness", "bin/aiperf", "agentx-harness==1.0.12"),
}
