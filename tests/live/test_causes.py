#!/usr/bin/env python3
"""Planted causes on real vLLM, each of which `compare` must name first. It needs what check_engines.py does.

check_causes.py WORK
"""

import json
import os
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from check_engines import Case, install
from common import LOADGEN, expect, failures, replay, run
from real_engine import isolate, unwind_on_sigterm

LOAD = ("--isl", 4000, "--osl", 30, "--conc", 2, "--duration", 10, "--apply-chat-template")
USUAL = {"STANDIN_STEP_MS": "20", "STANDIN_PREFILL_TPS": "40000"}


def main(work: Path) -> None:
    install(work, "vllm")
    isolate()
    unwind_on_sigterm()
    out = Path(tempfile.mkdtemp(prefix="runs-", dir=work))

    def serve(name: str, **changed: str) -> Any:
        return Case("vllm", name, work / "vllm", out, out, 0).serve(**USUAL | changed)

    def check(name: str, url: str, code: str | None) -> None:
        replay(out / name, url, *LOAD)
        compared = run(*LOADGEN, "compare", out / "usual", out / name, "--json", capture_output=True)
        found = json.loads(compared.stdout)["points"][0]["explanation"]
        named = [cause["code"] for cause in found["causes"]]
        expect(named[:1] == ([code] if code else []), f"{name}: {found['sentence']}")

    with serve("usual") as usual:
        replay(out / "usual", usual.url, *LOAD)
        check("a repeat", usual.url, None)
        with serve("prefill", STANDIN_PREFILL_TPS="16000") as slow:
            check("slow prefill", slow.url, "prefill")
        with serve("decode", STANDIN_STEP_MS="50") as slow:
            check("slow decode", slow.url, "decode")
            check("a slow worker", f"{usual.url},{slow.url}", "worker")
            threading.Timer(8, os.killpg, [slow.process.pid, signal.SIGKILL]).start()
            check("a dead worker", f"{usual.url},{slow.url}", "worker")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute() if len(sys.argv) == 2 else sys.exit(__doc__))
    sys.exit(bool(failures))
