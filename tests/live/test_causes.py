"""Planted causes on real vLLM. Each must be named first, and its remedy must win an `ab`. It needs a quiet host."""

import json
import os
import shlex
import signal
import threading

import pytest

from tests.live.common import LOADGEN, expect, replay, run, small_traces
from tests.live.installs import HOME, SET_UP
from tests.live.real_engine import Case

LOAD = ("--isl", 4000, "--osl", 30, "--conc", 2, "--duration", 10, "--apply-chat-template")
USUAL = {"STANDIN_STEP_MS": "20", "STANDIN_PREFILL_TPS": "40000"}


@pytest.mark.vllm
def test_compare_names_each_planted_cause_first(tmp_path):
    def serve(**changed):
        return Case("vllm", tmp_path).serve(**USUAL | changed)

    def check(name: str, url: str, code: str | None) -> None:
        limit = replay(tmp_path / name, url, *LOAD)["limited_by"]
        if code in ("prefill", "worker"):  # Alone, a run weighs decode last.
            expect(limit["code"] == code, f"{name}: limited by {limit['reason']}")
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


# The prompts are short where a larger batch is the remedy. With long ones it trades ITL for TTFT, and `ab` says so.
SHORT = ("--isl", 150, "--osl", 60, "--conc", 6)
PLANTED = {
    # The server's flags, and the load. One with no --isl plays sessions.
    "queueing": ("--max-num-seqs 2", SHORT),
    "kv_full": ("--num-gpu-blocks-override 9 --max-model-len 512", SHORT),
    "prefill": ("--max-num-batched-tokens 256", ("--isl", 4000, "--osl", 30, "--conc", 1)),
    "no_prefix_cache": ("--no-enable-prefix-caching", ("--conc", 2)),
    "eviction": ("--num-gpu-blocks-override 200", ("--conc", 6)),
    "decode": ("", SHORT),
}
DRAFTER = """--speculative-config '{"method":"ngram","num_speculative_tokens":3}'"""


@pytest.mark.vllm
@pytest.mark.parametrize("code", PLANTED)
def test_a_run_names_its_cause_first_and_prints_an_ab_that_the_remedy_wins(tmp_path, code):
    flags, load = PLANTED[code]
    if "--isl" not in load:
        load += ("--traces", small_traces(tmp_path / "traces", 8000), "--warmup", 1, "--speedup", 1000)
    variables = " ".join(f"{name}={value}" for name, value in USUAL.items())
    script = shlex.join(["nice", str(SET_UP / "vllm/serve.sh"), str(HOME / "vllm")])
    serve = f"{variables} {script} {{port}} --max-model-len 8192 --enable-prompt-tokens-details {flags}"
    options = ("--out", tmp_path / "run", "--duration", 8, "--apply-chat-template")
    run(*LOADGEN, "replay", "--serve", serve, *load, *options, capture_output=True)
    limit = json.loads((tmp_path / "run/summary.json").read_text())["limited_by"]
    expect(limit["code"] == code, f"limited by {limit['reason']}; try: {limit['remedy']}")
    if code == "decode":  # Only the user can choose a drafter, so no command is printed.
        expect("--speculative-config" in limit["remedy"], "the remedy is to speculate")
        command = ["ab", serve, f"{serve} {DRAFTER}", "--config", tmp_path / "run"]
    else:
        command = shlex.split(limit["ab_command"])[1:]
    rounds = ("--round", 3, "--budget", "10m", "--out", tmp_path / "ab", "--json")
    result = json.loads(run(*LOADGEN, *command, *rounds, capture_output=True).stdout)
    expect(result["verdict"] == "better", f"the remedy is {result['verdict']}: {result['reason']}")
