#!/usr/bin/env python3
"""loadgen against real vLLM and SGLang on a CPU, from nothing, held against each engine's own figures.

The servers, schedulers, caches and metrics are the engines' own; engines/ has what stands in for the GPU.
It needs Linux, `unshare`, uv (in the dev extra) and 5 GB. The cases, each with a server of its own:

  plain     tokens, hit and capacity; --flush-cache; --golden against a server that does not draft
  pinned    pinned at 2.78 with K=3: the right curve, a wrong one, and a wrong --k
  small     a cache too small for the sessions
  ranks     two data-parallel ranks, without and with --affinity rank
  offload   a small cache with a host tier behind it (vLLM)
  uncached  prefix caching switched off
  endpoints chat, messages and responses, without and with --tools; vLLM's reasoning and tool parsers
  canary    SmolLM2's real weights: the canary must stay quiet (slow, so only when named)
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import HERE, LOADGEN, Json, expect, failures, records, replay, run
from real_engine import CURVE, LENGTH, Engine, K, Run, golden, isolate, started, unwind_on_sigterm

ENGINES = ("vllm", "sglang")
TORCH = "torch==2.13.0"
MAX_CONTEXT = 24_000
ROOMY, SMALL = 1_600_000, 32_000  # tokens of KV
VLLM_BLOCK = 64
OTHER_LENGTH = "dsv4_mtp", 3  # 2.49
OTHER_K = "qwen3.5_mtp", 2  # 2.73, so the length alone would pass
TOOL_TEMPLATE = HERE / "engines" / "tools.jinja"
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


def install(work: Path, kind: str) -> None:
    """Where pip's torch is a CUDA build, PIP_FIND_LINKS or PIP_EXTRA_INDEX_URL can offer a CPU one, and save 3 GB."""
    done = work / kind / "installed"
    if done.exists():
        return
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if not shutil.which("uv", path=env["PATH"]):
        sys.exit("this needs uv: pip install -e '.[dev]'")
    began, wheels = time.monotonic(), work / "wheels"
    if not any(wheels.glob("torch-*.whl")):
        flags = ("--no-deps", "--only-binary=:all:", "--python-version", "3.11", "--dest", wheels)
        run(sys.executable, "-m", "pip", "download", "-qq", *flags, TORCH, check=True)
    run(HERE / "engines" / kind / "install.sh", work / kind, next(wheels.glob("torch-*.whl")), env=env, check=True)
    done.touch()
    print(f"installed {kind} in {time.monotonic() - began:.0f} s", flush=True)


@dataclass
class Case:
    kind: str
    name: str
    home: Path  # of the installed engine
    out: Path
    traces: Path
    canary_runs: int

    @contextlib.contextmanager
    def serve(self, *flags: Any, kv_tokens: int | None = ROOMY, **env: str) -> Iterator[Engine]:
        """At a lower priority, since the client may share its cores."""
        command = ["nice", HERE / "engines" / self.kind / "serve.sh", self.home, "{port}", *flags]
        if self.kind == "vllm":
            command.append("--enable-prompt-tokens-details")
            if kv_tokens:
                command += ["--num-gpu-blocks-override", kv_tokens // VLLM_BLOCK, "--max-model-len", MAX_CONTEXT]
        else:
            command += ["--enable-metrics", "--enable-cache-report"]
            if kv_tokens:
                command += ["--max-total-tokens", kv_tokens]
        began, log = time.monotonic(), self.out / f"{self.kind}-{self.name}.log"
        with started(self.kind, command, log, {"VLLM_SERVER_DEV_MODE": "1", **env}) as engine:
            engine.wait()
            print(f"       {self.kind} {engine.version()} was ready in {time.monotonic() - began:.0f} s", flush=True)
            yield engine

    def play(self, engine: Engine, name: str, *flags: Any) -> Run:
        """The served name hides the model, so loadgen has to find the tokenizer from what the engine tells."""
        folder, before = self.out / f"{self.kind}-{name.replace(' ', '-')}", engine.counts()
        replay(folder, engine.url, "--apply-chat-template", "--require-metrics", "--wait", 30, *flags)
        return Run(f"{self.kind} {name}", folder, engine, engine.counts().since(before))

    def replay(self, engine: Engine, name: str, conc: int, requests: int, *flags: Any) -> Run:
        """A number of requests with time to end, so that none is cut off however slow the host is."""
        workload = ("--traces", self.traces, "--max-context-length", MAX_CONTEXT, "--speedup", 1000, "--warmup", 0)
        load = ("--conc", conc, "--requests", requests, "--duration", 600, "--grace", 600)
        return self.play(engine, name, *workload, *load, *flags)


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


def plain(case: Case) -> None:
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


def pinned(case: Case) -> None:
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


def small(case: Case) -> None:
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


def ranks(case: Case) -> None:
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


def offload(case: Case) -> None:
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


def uncached(case: Case) -> None:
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


def endpoints(case: Case) -> None:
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


def canary(case: Case) -> None:
    """Real weights give a few tokens a second, so the load is short prompts. Each run has other text."""
    load = ("--isl", 64, "--osl", 8, "--conc", 2, "--duration", 30, "--grace", 60, "--canary")
    statuses = []
    with case.serve(kv_tokens=None, STANDIN_REAL="1") as engine:
        for seed in range(case.canary_runs):
            result = case.play(engine, f"canary {seed}", *load, "--seed", seed)
            found = result.summary["canary"]
            statuses.append(found["status"])
            probes = sum(row["stream"] == "canary" for row in records(result.folder, "probe"))
            quiet = result.summary["valid"] and found["status"] != "corrupt"
            result.expect(quiet, f"quiet after {probes} probes: {found} {result.summary['invalid_explanations']}")
    expect("healthy" in statuses, f"{case.kind} canary: {statuses.count('healthy')} of {len(statuses)} runs judged")


CASES: dict[str, Callable[[Case], None]] = {
    check.__name__: check for check in (plain, pinned, small, ranks, offload, uncached, endpoints, canary)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="keeps the engines between calls")
    parser.add_argument("traces", type=Path, help=f"real traces; those within {MAX_CONTEXT:,} tokens are played")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[name for name in CASES if name != "canary"])
    parser.add_argument("--canary-runs", type=int, default=10)
    args = parser.parse_args()
    if not args.traces.exists():
        parser.error(f"there are no traces at {args.traces}")
    chosen = [(kind, name) for kind in args.engines for name in args.cases if (kind, name) != ("sglang", "offload")]
    if not chosen:
        parser.error("offload is a case of vLLM only")
    work = args.work.absolute()
    for kind in args.engines:
        install(work, kind)
    isolate()
    unwind_on_sigterm()
    out = Path(tempfile.mkdtemp(prefix="runs-", dir=work))
    for kind, name in chosen:
        began = time.monotonic()
        CASES[name](Case(kind, name, work / kind, out, args.traces, args.canary_runs))
        print(f"       {kind} {name} took {time.monotonic() - began:.0f} s", flush=True)
    print(f"{len(failures)} failed; the runs and the engines' logs are in {out}")


if __name__ == "__main__":
    main()
    sys.exit(bool(failures))
