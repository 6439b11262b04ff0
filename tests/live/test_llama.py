"""loadgen against a real llama-server with a real small model. It needs llama-server or micromamba on PATH."""

import json

import pytest

from tests.live.common import LOADGEN, TOKENIZER, expect, records, replay, run, server, small_traces
from tests.live.installs import LLAMA_MODEL, LLAMA_SERVER
from tests.live.routers import agreement, router

pytestmark = pytest.mark.llama


def llama(threads=1):
    flags = "--alias smol --host 127.0.0.1 --port {port} -c 4096 -np 2 --cache-ram 0 --metrics"
    return server(LLAMA_SERVER, "-m", LLAMA_MODEL, "-t", threads, *flags.split())


@pytest.fixture
def load(tmp_path):
    traces = small_traces(tmp_path / "traces", 400)
    return [
        "--traces",
        traces,
        "--conc",
        2,
        "--requests",
        6,
        "--warmup",
        1,
        "--tokenizer",
        TOKENIZER,
        "--duration",
        200,
    ]


@pytest.mark.ci
def test_both_endpoints_send_the_planned_tokens(tmp_path, load):
    with llama(threads=2) as url:
        flags = (*load, "--apply-chat-template", "--endpoint")
        summaries = {name: replay(tmp_path / name, url, *flags, name) for name in ("chat", "completions")}
    prompts = []
    for endpoint, summary in summaries.items():
        rows = records(tmp_path / endpoint, "warmup", "profile")
        expect(summary["requests"]["ok"] == 6 and not any(row["error"] for row in rows), f"{endpoint}: no failure")
        expect(all(r["output_tokens"] == r["planned_output_tokens"] for r in rows), f"{endpoint}: planned outputs")
        gap = max(abs(row["input_tokens"] / row["planned_input_tokens"] - 1) for row in rows)
        expect(gap <= 0.001, f"{endpoint}: each of {len(rows)} prompts is within {gap:.2%} of the plan")
        prompts.append({(row["lane"], row["stream"], row["turn"]): row["input_tokens"] for row in rows})
    common = prompts[0].keys() & prompts[1].keys()
    same = all(prompts[0][key] == prompts[1][key] for key in common)
    expect(common and same, f"both endpoints put the same tokens on the server in {len(common)} turns")


def test_prompts_are_calibrated_with_no_tokenizer(tmp_path, load):
    with llama() as url:
        gap = replay(tmp_path / "run", url, *load, "--tokenizer", "server")["tokens"]["input_gap"]
    expect(abs(gap) < 0.03, f"with no tokenizer, prompts are {gap:+.1%} from the plan")


def test_stress_is_conclusive(tmp_path):
    flags = ("--isl", 128, "--osl", 16, "--duration", 12, "--max-conc", 16, "--tokenizer", TOKENIZER)
    with llama() as url:
        run(*LOADGEN, "stress", "--url", url, "--out", tmp_path / "stress", *flags, capture_output=True)
    found = json.loads((tmp_path / "stress/stress.json").read_text())
    expect(found["conclusive"], f"stress with 2 slots: knee {found['knee']}, {found['ended_by']['reason']}")


@pytest.mark.routers
def test_two_workers_behind_a_router(tmp_path, load):
    with llama() as one, llama() as two, router("sglang", "manual", [one, two]) as url:
        agreement("llama-server behind sglang-router", replay(tmp_path / "run", url, *load, "--conc", 4), 2)
