"""loadgen against real vLLM and SGLang on a CPU, held against each engine's own figures.

The servers, schedulers, caches and metrics are the engines' own; scripts/engines has what stands in for the GPU.
Each test starts a server of its own.
"""

import itertools
import json
import os
import re
from pathlib import Path
from typing import Any

import pytest

from tests.live.common import LOADGEN, Json, expect, records, run
from tests.live.installs import SET_UP
from tests.live.real_engine import CURVE, LENGTH, MAX_CONTEXT, SMALL, Case, Engine, K, Run, golden

CANARY_RUNS = 10
OTHER_LENGTH = "dsv4_mtp", 3  # 2.49
OTHER_K = "qwen3.5_mtp", 2  # 2.73, so the length alone would pass
TOOL_TEMPLATE = SET_UP / "tools.jinja"
PARSERS = {
    "vllm": ("--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
    "sglang": ("--tool-call-parser", "qwen"),
}
PARSER_TAGS = {
    "<jupyter_start>": "<think>",
    "<jupyter_text>": "</think>",
    "<jupyter_code>": "<tool_call>",
    "<jupyter_output>": "</tool_call>",
}
THOUGHT = " the file is open and the next line has no value so" * 4
SCRIPTED_REPLY = (
    f'<think>{THOUGHT}</think><tool_call>\n{{"name": "run_command", "arguments": {{"command": "{THOUGHT * 40}'
)
"""Reasoning, then a call whose argument outlasts the reply: no token of it is plain text."""
STEP_MS = 5
DELTA_KINDS = {  # how each API's stream marks reasoning, and a call's arguments
    "chat": (r'"reasoning":"[^"]', r'"arguments":"[^"]'),
    "messages": (r'"thinking_delta"', r'"input_json_delta"'),
    "responses": (r"event: response.reasoning_text.delta", r"event: response.function_call_arguments.delta"),
}


@pytest.fixture(params=[pytest.param(kind, marks=getattr(pytest.mark, kind)) for kind in ("vllm", "sglang")])
def case(request, tmp_path, traces):
    return Case(request.param, tmp_path, traces)


def cached_share(engine: Engine, prompt: str) -> float:
    usage = engine.complete(prompt)
    return float((usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0) / usage["prompt_tokens"])


def check_mismatch(result: Run) -> None:
    summary, acceptance = result.summary, result.summary["acceptance"]
    refused = not summary["valid"] and summary["invalid_reasons"][:1] == ["acceptance_mismatch"]
    result.expect(
        refused and acceptance["status"] == "mismatch", f"{summary['invalid_reasons']}: {acceptance['reason']}"
    )


def check_loss(result: Run, code: str) -> None:
    hit, ideal = result.engine_hit(), result.summary["cache"]["ideal_hit"]
    result.expect(hit < ideal - 0.05, f"the engine hit only {hit:.1%}, of an ideal {ideal:.1%}")
    result.check_diagnosis(code)


@pytest.mark.ci
def test_plain_tokens_hits_flushing_and_a_server_that_does_not_draft(case):
    planted = "Only this script sends these words. " * 300
    with case.serve() as engine:
        engine.complete(planted)
        result = case.replay(engine, "plain", 4, 24)
        result.check_valid()
        result.check_tokens()
        result.check_server()
        result.check_no_loss()
        result.check_split()
        share = cached_share(engine, planted)
        result.expect(share > 0.9, f"{share:.0%} of an earlier prompt is still cached")

        result = case.replay(engine, "flushed", 2, 4, "--flush-cache")
        result.check_valid()
        result.check_tokens()
        share = cached_share(engine, planted)
        result.expect(share < 0.01, f"{share:.0%} of an earlier prompt is still cached")

        result = case.replay(engine, "not drafting", 8, 16, *golden())
        result.expect(not result.counted.drafts, f"the engine counted {result.counted.drafts:.0f} drafts")
        check_mismatch(result)


def pin(case: Case) -> tuple[list[Any], dict[str, str]]:
    """What `golden pin` prints, but for the drafter."""
    flags = ("--thinking", "on", "--k", K, "--engine", case.kind, "--json")
    printed: Json = json.loads(run(*LOADGEN, "golden", "pin", CURVE, *flags, capture_output=True, check=True).stdout)
    if case.kind == "sglang":
        drafter = ["--speculative-algorithm", "EAGLE", "--speculative-draft-model-path", case.home / "tinydraft"]
        return [*printed["args"], *drafter, "--speculative-draft-load-format", "dummy"], printed["env"]
    flag, config = printed["args"]
    return [flag, json.dumps(json.loads(config) | {"method": "ngram", "model": None})], printed["env"]


@pytest.mark.ci
def test_pinned_is_verified_only_by_its_own_curve_and_k(case):
    flags, env = pin(case)
    with case.serve(*flags, **env) as engine:
        result = case.replay(engine, "right pin", 4, 40, *golden())
        result.check_valid()
        result.check_tokens()
        result.check_server(k=K)
        result.check_verified()
        result.same("the pinned length", LENGTH, result.counted.drafted_output / result.counted.drafts, 0.06)
        check_mismatch(case.replay(engine, "wrong pin", 4, 40, *golden(*OTHER_LENGTH)))
        check_mismatch(case.replay(engine, "wrong k", 4, 40, *golden(*OTHER_K)))


def test_small_cache_is_blamed_on_eviction(case):
    with case.serve(kv_tokens=SMALL) as engine:
        result = case.replay(engine, "small", 6, 30)
        result.check_valid()
        result.check_tokens()
        result.check_server()
        check_loss(result, "eviction")


def tokens_by_rank(engine: Engine) -> list[float]:
    total = engine.page().total
    if engine.kind == "vllm":
        return [total("vllm:generation_tokens_total", engine=rank) for rank in "01"]
    return [total("sglang:realtime_tokens_total", mode="decode", dp_rank=rank) for rank in "01"]


def test_two_ranks_without_and_with_affinity(case):
    flags = ["--data-parallel-size", 2]
    cores = sorted(os.sched_getaffinity(0))
    with case.serve(*flags, SGLANG_CPU_OMP_THREADS_BIND=f"{cores[0]}|{cores[-1]}") as engine:
        result = case.replay(engine, "ranks", 6, 48)
        result.check_valid("--affinity rank")
        result.check_tokens()
        result.check_server(ranks=2)
        result.check_diagnosis("routing")
        scattered = result.engine_hit()

        before = tokens_by_rank(engine)
        result = case.replay(engine, "ranks with affinity", 6, 48, "--affinity", "rank", "--flush-cache")
        result.check_valid()
        result.check_tokens()
        result.check_no_loss()
        pinned = result.engine_hit()
        result.expect(pinned > scattered + 0.02, f"the engine hit {pinned:.1%}, and {scattered:.1%} without affinity")
        worked = [now - then for now, then in zip(tokens_by_rank(engine), before, strict=True)]
        result.expect(all(worked) and len(result.worker["ranks"]) == 2, f"both ranks generated: {worked}")


@pytest.mark.vllm
def test_offload_to_a_host_tier(tmp_path, traces):
    case = Case("vllm", tmp_path, traces)
    with case.serve("--kv-offloading-size", 0.2, kv_tokens=SMALL) as engine:
        result = case.replay(engine, "offload", 6, 30)
        result.check_valid()
        result.check_tokens()
        result.check_server()
        capacity = int(engine.page().label("vllm:kv_offload_config_info", "cpu_kv_cache_size_tokens"))
        result.same("worker's host capacity", result.worker.get("host_capacity_tokens"), capacity)
        result.same("server's host capacity", result.server.get("host_kv_tokens"), capacity)
        # Usage does not say which tier the warm-up's hits came from.
        theirs, unmeasured = result.measured(), result.counted.gpu_hits - result.measured().gpu_hits
        result.expect(theirs.host_hits > 10 * unmeasured, f"the engine loaded {theirs.host_hits:,.0f} from the host")
        result.same("host hits", result.worker["offload_hits"], theirs.host_hits, unmeasured)
        result.same("GPU hits", result.worker["gpu_hits"], theirs.gpu_hits, unmeasured)
        result.check_no_blame()


def test_uncached_server_is_named(case):
    with case.serve("--no-enable-prefix-caching" if case.kind == "vllm" else "--disable-radix-cache") as engine:
        result = case.replay(engine, "uncached", 4, 16)
        result.check_valid()
        result.check_tokens()
        result.check_server(caching=False)
        check_loss(result, "no_prefix_cache")


def tokenizer_for_parsers(case: Case) -> Path:
    """vLLM's parsers look their tags up in the vocabulary, so these take the places of tokens that are never used."""
    folder = case.out / "tokenizer"
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = (case.home / "tiny" / name).read_text()
        for unused, tag in PARSER_TAGS.items():
            text = text.replace(f'"{unused}"', f'"{tag}"')
        document = json.loads(text)
        for token in document.get("added_tokens") or document["added_tokens_decoder"].values():
            token["special"] &= token["content"] not in PARSER_TAGS.values()
        (folder / name).write_text(json.dumps(document))
    return folder


def test_endpoints_without_and_with_tools(case):
    """One lane plays the same turns each time, from an empty cache."""
    template = ("--chat-template", TOOL_TEMPLATE)
    env = {"STANDIN_REPLY": SCRIPTED_REPLY, "STANDIN_STEP_MS": str(STEP_MS)}
    tokenizer = ("--tokenizer", tokenizer_for_parsers(case)) if case.kind == "vllm" else ()
    with case.serve(*template, *tokenizer, *PARSERS[case.kind], **env) as engine:
        plain_chat, shortest = None, ("--max-context-length", 17_000)
        for api, tools in itertools.product(DELTA_KINDS, ([], ["--tools"])):
            flags = ("--endpoint", api, *tools, *template, "--flush-cache")
            result = case.replay(
                engine, f"{api} with tools" if tools else api, 1, 8, *flags, "--start", "0,0", *shortest
            )
            plain_chat = plain_chat or result
            # With tools, SGLang's /v1/responses holds text back until it knows whether a call follows.
            buffers = (case.kind, api, bool(tools)) == ("sglang", "responses", True)
            reasons = result.summary["invalid_reasons"]
            result.expect(reasons == (["buffered"] if buffers else []), f"invalid for {reasons or 'no reason'}")
            check_like_plain_chat(result, plain_chat)
        if case.kind == "vllm":
            for api in DELTA_KINDS:
                check_parsed_deltas(case, engine, api)


def check_like_plain_chat(result: Run, plain_chat: Run) -> None:
    rows = records(result.folder, "warmup", "profile")
    errors = [row["error"] for row in rows if row["error"]]
    result.expect(not errors, f"none of {len(rows)} requests failed {errors[:1]}")
    done = [row for row in rows if not row["error"]]
    gap = max((abs(row["input_tokens"] / row["planned_input_tokens"] - 1) for row in done), default=1)
    result.expect(gap <= 0.01, f"each prompt is within {gap:.2%} of the plan")
    growth = result.measured().prompt / max(1, plain_chat.measured().prompt) - 1
    result.expect(abs(growth) <= 0.01, f"the engine counted {growth:+.2%} prompt tokens against plain chat")
    hit, plain_hit = result.engine_hit(), plain_chat.engine_hit()
    result.expect(abs(hit - plain_hit) <= 0.02, f"the engine hit {hit:.1%}, and {plain_hit:.1%} in plain chat")
    result.same("client's prompt tokens", result.summary["tokens"]["input_total"], result.measured().prompt)
    result.same("client's output tokens", result.summary["tokens"]["output_total"], result.measured().generated)
    result.same("client's hit rate", result.summary["cache"]["actual_hit"], hit)
    short = sum(row["output_tokens"] < row["planned_output_tokens"] for row in done)
    warned = any("shorter than asked" in text for text in result.summary["warnings"])
    result.expect(warned == bool(short), f"{short} replies were short, and it {'warns' if warned else 'does not warn'}")


def check_parsed_deltas(case: Case, engine: Engine, api: str) -> None:
    """The engine's stream for one of loadgen's bodies is counted here, and a run must have timed as much."""
    tokens, shape = 160, ("--endpoint", api, "--tools", "--chat-template", TOOL_TEMPLATE)
    result = case.play(engine, f"{api} parsers", *shape, "--isl", 2000, "--osl", tokens, "--conc", 1, "--requests", 2)
    limit = json.dumps(
        {"max_output_tokens" if api == "responses" else "max_tokens": tokens, "max_completion_tokens": None}
    )
    body = run(
        *LOADGEN,
        "traces",
        "plan",
        case.traces,
        "--body",
        0,
        *shape,
        "--max-context-length",
        MAX_CONTEXT,
        "--model",
        "tiny",
        "--tokenizer",
        case.home / "tiny",
        "--extra-body",
        limit,
        capture_output=True,
        check=True,
    )
    stream = engine.ask("/v1/chat/completions" if api == "chat" else f"/v1/{api}", json.loads(body.stdout))
    reasoning, arguments = (len(re.findall(pattern, stream)) for pattern in DELTA_KINDS[api])
    result.expect(min(reasoning, arguments) > 20, f"the parsers gave {reasoning} reasoning and {arguments} call deltas")
    for row in records(result.folder, "profile"):
        # Timing only one kind of delta would leave out a third of the steps, or more.
        steps = (row["last_token_ns"] - row["first_token_ns"]) / 1e6 / STEP_MS
        timed = not row["error"] and row["chunks"] > max(reasoning, arguments) and steps > 0.9 * tokens
        result.expect(timed, f"{row['chunks']} chunks were timed, over {steps:.0f} steps' time for {tokens} tokens")


def test_canary_is_quiet_with_real_weights(case):
    """Real weights give a few tokens a second, so the load is short prompts. Each run has other text."""
    load = ("--isl", 64, "--osl", 8, "--conc", 2, "--duration", 30, "--grace", 60, "--canary")
    statuses = []
    with case.serve(kv_tokens=None, STANDIN_REAL="1") as engine:
        for seed in range(CANARY_RUNS):
            result = case.play(engine, f"canary {seed}", *load, "--seed", seed)
            found = result.summary["canary"]
            statuses.append(found["status"])
            probes = sum(row["stream"] == "canary" for row in records(result.folder, "probe"))
            quiet = result.summary["valid"] and found["status"] != "corrupt"
            result.expect(quiet, f"quiet after {probes} probes: {found} {result.summary['invalid_explanations']}")
    expect("healthy" in statuses, f"{case.kind} canary: {statuses.count('healthy')} of {len(statuses)} runs judged")
