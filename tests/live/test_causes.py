"""Planted causes on real vLLM, each of which `compare` must name first. It needs a quiet host."""

import json
import os
import signal
import threading

import pytest

from tests.live.common import LOADGEN, expect, replay, run
from tests.live.real_engine import Case

LOAD = ("--isl", 4000, "--osl", 30, "--conc", 2, "--duration", 10, "--apply-chat-template")
USUAL = {"STANDIN_STEP_MS": "20", "STANDIN_PREFILL_TPS": "40000"}


@pytest.mark.vllm
def test_compare_names_each_planted_cause_first(tmp_path):
    def serve(**changed):
        return Case("vllm", tmp_path).serve(**USUAL | changed)

    def check(name: str, url: str, code: str | None) -> None:
        replay(tmp_path / name, url, *LOAD)
        compared = run(*LOADGEN, "compare", tmp_path / "usual", tmp_path / name, "--json", capture_output=True)
        found = json.loads(compared.stdout)["points"][0]["explanation"]
        named = [cause["code"] for cause in found["causes"]]
        expect(named[:1] == ([code] if code else []), f"{name}: {found['sentence']}")

    with serve() as usual:
        replay(tmp_path / "usual", usual.url, *LOAD)
        check("a repeat", usual.url, None)
        with serve(STANDIN_PREFILL_TPS="16000") as slow:
            check("slow prefill", slow.url, "prefill")
        with serve(STANDIN_STEP_MS="50") as slow:
            check("slow decode", slow.url, "decode")
            check("a slow worker", f"{usual.url},{slow.url}", "worker")
            threading.Timer(8, os.killpg, [slow.process.pid, signal.SIGKILL]).start()
            check("a dead worker", f"{usual.url},{slow.url}", "worker")
