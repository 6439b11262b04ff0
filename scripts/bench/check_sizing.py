"""`loadgen predict` against simulated servers whose speeds are known. Every figure is simulated.

    python -m scripts.bench.check_sizing TRACES sizing [--servers 12] [--rate 2] [--large]
    python -m scripts.bench.check_sizing TRACES ranges [--servers 12]

Each server has speeds drawn around a 7B's on an H100, and 5% of noise on each step. The fit sees one run of 70 s at ten
times the recorded pace. `sizing` then plays the whole deployment, with the workers that it was told and with a fifth
fewer. `ranges` plays other lanes and knobs, each with another 3% of drift. With --large the server is one for long
contexts, and the traces keep their pace.
"""

import argparse
import math
import random
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import loadgen
from loadgen.plan.options import MAX_LANES, make_plan
from loadgen.simulation.prediction.predictor import P90S, figures_of
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from tests.jobs.virtual_servers import DRIFT, STEP_NOISE, NoisyCost

SPEEDS = {
    "frontend_time": 0.04,
    "frontend_rate": 170_000,
    "prefill_rate": 38_000,
    "attention_rate": 1.2e9,
    "step_time": 0.006,
    "sequence_time": 5e-5,
    "kv_read_rate": 50_000_000,
    "launch_time": 0.05,
}
LARGE = {"frontend_rate": 2_000_000, "prefill_rate": 200_000, "attention_rate": 2e10, "kv_read_rate": 4e8}
LIMITS = {"ttft": 2.0, "itl": 0.025}
SLO = ",".join(f"{metric}.p90<{limit}" for metric, limit in LIMITS.items())
CASES = {
    "3 lanes": (3, {}),
    "7 lanes again": (7, {}),
    "10 lanes": (10, {}),
    "14 lanes": (14, {}),
    "22 lanes": (22, {}),
    "larger chunks": (14, {"chunk_tokens": 24_576}),
    "capped prefill": (14, {"long_prefill_tokens": 1024}),
    "host tier": (22, {"host_tokens": 1_200_000}),
}
BELOW_THE_KNEE = 10  # lanes


@dataclass(frozen=True)
class NoisyServer(Settings):
    def make_engine(self, worker):
        engine, rng = super().make_engine(worker), random.Random(f"{self.seed} {worker}")
        cost = NoisyCost(engine.config.cost, lambda: math.exp(rng.gauss(0, STEP_NOISE)))
        engine.config = replace(engine.config, cost=cost)
        return engine


class Bench:
    def __init__(self, arguments, seed, work):
        self.arguments, self.work, self.rng = arguments, Path(work), random.Random(seed)
        speeds = SPEEDS | (LARGE if arguments.large else {})
        speeds = {name: value * math.exp(self.rng.gauss(0, 0.2)) for name, value in speeds.items()}
        cache_tokens = 4_000_000 if arguments.large else 400_000
        self.truth = NoisyServer(cache_tokens=cache_tokens, chunk_tokens=8192, seed=100 + seed, **speeds)
        pace = {"speedup": 1, "duration": 900} if arguments.large else {"speedup": 10, "duration": 70, "warmup": 0}
        self.options = {"url": "http://unused", "traces": arguments.traces, "gpus": 1, "seed": seed, **pace}
        self.base = self.measure({}, conc=7)

    def measure(self, changes, **options):
        folder, plan = Path(tempfile.mkdtemp(dir=self.work)), make_plan(**self.options | options)
        rehearse(plan, corpus_at(plan.traces), replace(self.truth, **changes), folder)
        return loadgen.load_run(folder)

    def predict(self, **options):
        """A rehearsal has no engine to state its cache, which a real run would."""
        with mock.patch("loadgen.simulation.prediction.evidence.ENDLESS_TOKENS", self.truth.cache_tokens):
            return loadgen.predict(self.base, out=tempfile.mkdtemp(dir=self.work), **options)

    def strain(self, workers, words):
        """Of the confirming run; under a rate, of its second half, which is past the ramp."""
        duration = float(words[words.index("--duration") + 1]) if "--duration" in words else 3600
        rate = self.arguments.rate
        run = self.measure({"workers": workers}, conc=MAX_LANES if rate else 500, rate=rate, duration=duration)
        steady = run.evidence.ok["sent"] >= (duration / 2 if rate else 0)
        return max(np.nanpercentile(run.evidence.latencies[name][steady], 90) / LIMITS[name] for name in LIMITS)


@cache
def corpus_at(path):
    corpus = open_corpus(path)
    return replace(corpus, read=cache(corpus.read))


def sizing(benches):
    right, times = 0, []
    for bench in benches:
        load, began = {"rate": rate} if (rate := bench.arguments.rate) else {"agents": 500}, time.process_time()
        found = bench.predict(slo=SLO, gpu_price=3, **load)["sizing"]
        times.append(time.process_time() - began)
        workers, words = found["workers"], found["confirm"].split()
        enough, fewer = (bench.strain(count, words) for count in (workers, min(workers - 1, round(0.8 * workers))))
        right += enough <= 1 < fewer
        print(
            f"{workers} workers ({found['low']} to {found['high']}) in {times[-1]:.0f} s of CPU; the tightest objective"
            f" is at {enough:.0%} of its limit, and with a fifth fewer at {fewer:.0%}",
            flush=True,
        )
    print(f"{right} of {len(times)} are right, in a median of {np.median(times):.0f} s and at most {max(times):.0f} s")


def ranges(benches):
    rows = {name: [] for name in CASES}
    for bench in benches:
        for name, (conc, changes) in CASES.items():
            figures = bench.predict(conc=conc, **changes)["points"][0]["figures"]
            luck = {"slowdown": math.exp(bench.rng.gauss(0, DRIFT)), "seed": bench.rng.randrange(1000, 10**6)}
            truth = figures_of(bench.measure(changes | luck, conc=conc).summary)
            for key in P90S:
                value, low, high = (figures[key][end] for end in ("value", "low", "high"))
                rows[name].append((abs(value / truth[key] - 1), low <= truth[key] <= high, (high - low) / 2 / value))
    rows["below the knee"] = [row for name in CASES if CASES[name][0] <= BELOW_THE_KNEE for row in rows[name]]
    rows["all"] = [row for name in CASES for row in rows[name]]
    for name, own in rows.items():
        errors, held, widths = np.array(own).T
        print(
            f"{name}: a median error of {np.median(errors):.1%} and at most {errors.max():.0%};"
            f" {held.sum():.0f} of {len(held)} ranges hold, and their median is ±{np.median(widths):.0%}"
        )


def main():
    parts = {"sizing": sizing, "ranges": ranges}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--servers", type=int, default=12)
    parser.add_argument("--first", type=int, default=0, help="the first server's seed")
    parser.add_argument("--rate", type=float, help="size for this many sessions a second, and not for 500 agents")
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        seeds = range(arguments.first, arguments.first + arguments.servers)
        parts[arguments.part](Bench(arguments, seed, work) for seed in seeds)


if __name__ == "__main__":
    main()
