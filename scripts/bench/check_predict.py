"""`loadgen predict` against runs that it has not seen, and its speed.

    python -m scripts.bench.check_predict PART ARGUMENTS

stored TRACES RUN RUN...        fit to each run folder, and predict the others in their order of sessions
llmservingsim FOLDER            the runs under bench/examples of casys-kaist/LLMServingSim
speed TRACES FITTED             an hour at 32 lanes
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from loadgen import load_run
from loadgen.jobs.predict import fitted_server
from loadgen.plan.options import make_plan
from loadgen.simulation.prediction.evidence import ENDLESS_TOKENS, Stretch
from loadgen.simulation.prediction.fit import fit, own_errors
from loadgen.simulation.prediction.predictor import P90S, figures_of
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from tests.live.common import Json, expect, failures, predict

JUDGED = ("ttft_p90_s", "itl_p90_s", "e2el_p90_s", "total_tokens_per_s")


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


def stored(traces: Path, *runs: Path) -> None:
    rows = []
    for fitted, other in itertools.permutations(runs, 2):
        with tempfile.TemporaryDirectory() as work:
            figures = predict(fitted, Path(work), "--like", other, "--traces", traces)["points"][0]["figures"]
        p90s = [figures[key] for key in P90S]
        rows += [
            (abs(x["error"]), x["low"] <= x["measured"] <= x["high"], (x["high"] - x["low"]) / 2 / x["value"])
            for x in p90s
        ]
        listed = ", ".join(f"{key} {figures[key]['error']:+.0%}" for key in JUDGED)
        print(f"       {fitted.name} to {other.name}: {listed}, hit {100 * figures['cache_hit']['error']:+.1f} pt")
    errors, held, widths = np.array(rows).T
    expect(np.median(errors) <= 0.1, f"the P90s' median error is {np.median(errors):.1%} (target 10%)")
    expect(errors.max() <= 0.25, f"their worst error is {errors.max():.1%} (target 25%)")
    expect(held.mean() >= 0.9, f"{held.sum():.0f} of {len(held)} lie in their ranges (target nine of ten)")
    expect(np.median(widths) <= 0.2, f"the median range is ±{np.median(widths):.0%} (target ±20%)")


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
        errors = own_errors(unseen, fit([seen]).best)
        print(
            f"{path.parent.name}: " + ", ".join(f"P90 {name} {error:+.1%}" for name, error in errors.items()),
            flush=True,
        )


def speed(traces: Path, fitted: Path) -> None:
    began = time.process_time()
    server = replace(fitted_server(fitted), cache_tokens=8_000_000)
    print(f"       the fit took {time.process_time() - began:.1f} s")
    plan, corpus = make_plan(duration=3600, speedup=1), open_corpus(str(traces))
    corpus = replace(corpus, read=cache(corpus.read))
    with tempfile.TemporaryDirectory() as work:
        rehearse(plan, corpus, server, Path(work, "parsing"))
        began = time.process_time()
        rehearse(plan, corpus, server, Path(work, "run"))
        requests = load_run(Path(work, "run")).summary["requests"]["ok"]
    ratio = 3600 / (time.process_time() - began)
    expect(ratio >= 1000, f"an hour of {requests:,} requests is predicted {ratio:,.0f} times faster than real time")


if __name__ == "__main__":
    parts: dict[str, Any] = {part.__name__: part for part in (stored, llmservingsim, speed)}
    if len(sys.argv) < 3 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*map(Path, sys.argv[2:]))
    sys.exit(bool(failures))
