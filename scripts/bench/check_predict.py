#!/usr/bin/env python3
"""`loadgen predict` against runs that it has not seen, and its speed.

check_predict.py stored TRACES FITTED OTHER...   fit to one run folder, and predict the others
check_predict.py llmservingsim FOLDER            the runs under bench/examples of casys-kaist/LLMServingSim
check_predict.py engines WORK TRACES             real vLLM on a CPU, as in check_engines.py; needs vllm-router
check_predict.py speed TRACES FITTED             an hour at 32 lanes
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from common import LOADGEN, TOKENIZER, Json, expect, failures, replay, run

from loadgen import load_run
from loadgen.jobs.predict import VARIANT_PAIRS
from loadgen.plan.options import make_plan
from loadgen.simulation.prediction.evidence import ENDLESS_TOKENS, Stretch, server_of, stretches_of
from loadgen.simulation.prediction.fit import fit, own_errors
from loadgen.simulation.prediction.predictor import Predictor, figures_of
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus

HOST_GB = 0.025
FEW = ("--conc", 6, "--requests", 90)
MANY = ("--conc", 16, "--requests", 400)  # with few, luck alone moves the hit by up to 10 points
JUDGED = ("ttft_p90_s", "itl_p90_s", "e2el_p90_s", "total_tokens_per_s")


def predict(fitted: Path, out: Path, *flags: Any) -> Json:
    done = run(*LOADGEN, "predict", fitted, "--out", out, "--json", *flags, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr)
    prediction: Json = json.loads(done.stdout)
    return prediction


def hold_to_targets(pairs: dict[str, tuple[Json, Any]], other_cache: Collection[str]) -> None:
    """Each pair is a prediction and the measured summary."""
    at_other_loads = []
    for name, (prediction, summary) in pairs.items():
        figures, truth = prediction["points"][0]["figures"], figures_of(summary)
        errors = {key: figures[key]["value"] / truth[key] - 1 for key in JUDGED}
        hit = figures["cache_hit"]["value"] - truth["cache_hit"]
        inside = sum(figures[key]["low"] <= truth[key] <= figures[key]["high"] for key in JUDGED)
        listed = ", ".join(f"{key} {error:+.0%}" for key, error in errors.items())
        print(f"       {name}: {listed}, hit {100 * hit:+.1f} pt; {inside} of {len(JUDGED)} ranges hold the truth")
        if name in other_cache:
            expect(max(map(abs, errors.values())) <= 0.25 and abs(hit) <= 0.05, f"{name}: within 25% and 5 points")
        else:
            at_other_loads += map(abs, errors.values())
    median, worst = statistics.median(at_other_loads), max(at_other_loads)
    expect(median <= 0.1, f"at other loads the median error is {median:.1%} (target 10%)")
    expect(worst <= 0.2, f"at other loads the worst error is {worst:.1%} (target 20%)")


def stored(traces: Path, fitted: Path, *others: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        pairs = {
            other.name: (
                predict(fitted, Path(work, other.name), "--like", other, "--traces", traces),
                load_run(other).summary,
            )
            for other in others
        }
    capacity = server_of(load_run(fitted)).cache_tokens
    hold_to_targets(pairs, [other.name for other in others if server_of(load_run(other)).cache_tokens != capacity])


def llmservingsim(folder: Path) -> None:
    """All arrivals are played, but only the first third's times are fitted to. There is no target."""
    for path in sorted(folder.glob("*/requests.jsonl")):
        rows = sorted(map(json.loads, path.open()), key=lambda row: row["queued_ts"])
        meta = json.loads(path.with_name("meta.json").read_text())
        column = {name: np.array([row[name] for row in rows], float) for name in rows[0] if name != "request_id"}
        settings = Settings(
            cache_tokens=meta.get("kv_cache", {}).get("num_kv_tokens") or ENDLESS_TOKENS,
            max_batch=meta["engine_kwargs"]["max_num_seqs"],
            chunk_tokens=meta["engine_kwargs"]["max_num_batched_tokens"],
            workers=meta["engine_kwargs"].get("data_parallel_size", 1),
            router="round_robin",
        )
        sent_s, first_s = column["queued_ts"], column["first_token_ts"]
        lengths = column["input_toks"], np.zeros(len(rows)), column["output_toks"]
        times = first_s - sent_s, column["last_token_ts"] - first_s
        whole = Stretch(settings, sent_s - sent_s[0], *lengths, [""] * len(rows), *times)
        early = np.arange(len(rows)) < len(rows) // 3
        seen, unseen = (
            replace(whole, ttft_s=np.where(kept, whole.ttft_s, np.nan), decode_s=np.where(kept, whole.decode_s, np.nan))
            for kept in (early, ~early)
        )
        errors = own_errors(unseen, fit([seen]).applied_to(settings))
        print(
            f"{path.parent.name}: " + ", ".join(f"P90 {name} {error:+.1%}" for name, error in errors.items()),
            flush=True,
        )


def engines(work: Path, traces: Path) -> None:
    """Fitted to one roomy worker: the hit with a host tier that is too small too, and behind a real router."""
    from check_engines import MAX_CONTEXT, SMALL, Case, install
    from check_routers import router
    from real_engine import isolate, unwind_on_sigterm

    install(work.absolute(), "vllm")
    isolate()
    unwind_on_sigterm()
    out = Path(tempfile.mkdtemp(prefix="runs-", dir=work))
    load: list[Any] = ["--traces", traces, "--max-context-length", MAX_CONTEXT, "--speedup", 1000, "--warmup", 0]
    load += ["--grace", 600, "--apply-chat-template", "--tokenizer", TOKENIZER]

    def serve(name: str, *flags: Any, **sizes: Any) -> Any:
        return Case("vllm", name, work.absolute() / "vllm", out, traces, 0).serve(*flags, **sizes)

    def hold(name: str, url: str, *what_ifs: str) -> None:
        server = replay(out / name, url, *load, *MANY, "--flush-cache")["servers"][0]
        prediction = predict(out / "fitted", out / f"{name}-predicted", "--like", out / name, *what_ifs)
        hit = prediction["points"][0]["figures"]["cache_hit"]
        sizes = f"{server['gpu_kv_tokens']} tokens, and {server['host_kv_tokens']} on the host"
        expect(
            abs(hit["error"]) <= 0.03, f"{name} ({sizes}): {hit['value']:.1%} predicted, {hit['measured']:.1%} measured"
        )

    with serve("roomy") as engine:
        replay(out / "fitted", engine.url, *load, *FEW)
    with serve("host", "--kv-offloading-size", HOST_GB, kv_tokens=3 * SMALL) as engine:
        hold("host tier", engine.url)
    with serve("one", kv_tokens=5 * SMALL) as one, serve("two", kv_tokens=5 * SMALL) as two:
        for policy in ("round_robin", "consistent_hash"):
            with router("vllm", policy, [one.url, two.url]) as url:
                hold(policy, url, "--router", policy)


def speed(traces: Path, fitted: Path) -> None:
    measured, plan = load_run(fitted), make_plan(duration=3600, speedup=1)
    began = time.process_time()
    found = fit(stretches_of(measured))
    print(f"       the fit took {time.process_time() - began:.1f} s")
    server = replace(server_of(measured), cache_tokens=8_000_000)
    servers = [each.applied_to(server) for each in (found, *found.variants(VARIANT_PAIRS))]
    errors = {str(fitted): dict.fromkeys(("ttft", "itl", "e2el"))}
    predictor = Predictor(plan, open_corpus(str(traces)), None, servers, errors)
    with tempfile.TemporaryDirectory() as work:
        predictor.write(32, Path(work, "parsing"))
        began = time.process_time()
        predictor.write(32, Path(work, "run"))
        requests = (predicted := load_run(Path(work, "run"))).summary["requests"]["ok"]
        ratio = 3600 / (time.process_time() - began)
        expect(ratio >= 1000, f"an hour of {requests:,} requests is predicted {ratio:,.0f} times faster than real time")
        predictor.ranges(predicted, None)
        print(f"       with its range, {3600 / (time.process_time() - began):,.0f} times")


if __name__ == "__main__":
    parts: dict[str, Any] = {part.__name__: part for part in (stored, llmservingsim, engines, speed)}
    if len(sys.argv) < 3 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*map(Path, sys.argv[2:]))
    sys.exit(bool(failures))
