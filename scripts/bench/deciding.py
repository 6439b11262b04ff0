"""How often `ab` and `tune` are right on the virtual clock, and in how much server time. Every figure is simulated.

    python -m scripts.bench.deciding TRACES ab [--trials 400] [--start 120]
    python -m scripts.bench.deciding TRACES repeats
    python -m scripts.bench.deciding TRACES tune [--trials 200]

TRACES is a folder of WEKA files. Those under 64k tokens are played ten times as fast, against the server model with a
7B's speeds and 400k tokens of KV. tests/jobs/virtual_servers.py has the noise.
"""

import argparse
import asyncio
import random
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import stats

from loadgen.jobs.rounds.history import DEFAULTS, History, RoundOptions
from loadgen.jobs.tune.knobs import candidates_of, read_knobs
from loadgen.jobs.tune.race import Race
from loadgen.jobs.tune.result import findings
from loadgen.plan.options import make_plan
from loadgen.results.comparison.paired import FIGURES, figure_of
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from tests.jobs.virtual_servers import DRIFT_S, START_NOISE, VirtualTestbed, virtual_ab

SERVER = Settings(
    cache_tokens=400_000,
    chunk_tokens=8192,
    prefill_rate=38_000,
    attention_rate=1.2e9,
    step_time=0.006,
    sequence_time=5e-5,
    kv_read_rate=50_000_000,
)
SLOWER = replace(SERVER, slowdown=1.1)
LOADS = {"light": 7, "knee": 14, "past the knee": 22}
SPEEDUP, LONG_RUN_S = 10, 900
KNOBS = {
    "cache_tokens": [400_000, 370_000, 430_000, 460_000],
    "chunk_tokens": [8192, 2048, 24_576],
    "max_batch": [256, 10],
}


def ab_trials(corpus, arguments):
    for load in arguments.loads:
        for name, b in ("equal", SERVER), ("10% slower", SLOWER):
            decisions = [
                virtual_ab(corpus, SERVER, b, seed, arguments.start, conc=LOADS[load], speedup=SPEEDUP)[0]
                for seed in range(arguments.first, arguments.first + arguments.trials)
            ]
            spent_s, pairs = (np.mean([each[key] for each in decisions]) for key in ("spent_s", "pairs"))
            verdicts = dict(Counter(each["verdict"] for each in decisions))
            print(f"{load}, {name}: {verdicts}; a mean of {spent_s:.0f} s and {pairs:.1f} pairs", flush=True)


def long_run(corpus, server, conc, seed, noise=1.0, workload_seed=42):
    """An ordinary run on a fresh server: the logarithm of each figure, and the seconds that it took."""
    plan = make_plan(url="http://a", conc=conc, speedup=SPEEDUP, duration=LONG_RUN_S, seed=workload_seed)
    bed = VirtualTestbed(corpus, lambda _: server, seed, noise=noise)
    sample, cost_s = bed.sample(plan, random.Random(f"start {seed}").gauss(0, START_NOISE))
    return np.log([figure_of(name, [sample])[0] for name in FIGURES[:-1]]), cost_s


def repeats(corpus, arguments):
    """The fewest repeats a side at which Student's t, with 5% shared among the figures, finds the slower in 90%."""
    assert LONG_RUN_S > DRIFT_S  # So each run's drift may be drawn anew.
    rng = np.random.default_rng(0)
    for load in arguments.loads:
        runs = [
            [long_run(corpus, each, LOADS[load], seed + k) for seed in range(0, 200, 2)]
            for k, each in enumerate((SERVER, SLOWER))
        ]
        a, b = (np.array([figures for figures, _ in side]) for side in runs)
        for count in range(2, 50):
            drawn = [side[rng.integers(len(side), size=(2000, count))] for side in (a, b)]
            test = stats.ttest_ind(*drawn, axis=1)
            if (found := ((test.pvalue < 0.05 / 4) & (test.statistic * [-1, -1, -1, 1] > 0)).any(axis=1).mean()) >= 0.9:
                break
        cost_s = count * sum(np.mean([seconds for _, seconds in side]) for side in runs)
        print(f"{load}: {count} repeats a side find it in {found:.0%}, in {cost_s:.0f} s; spreads {a.std(0).round(3)}")


def tune_trials(corpus, arguments):
    template = "s {port} " + " ".join(f"{{{name}}}" for name in KNOBS)
    plan = make_plan(serve=template, conc=LOADS["knee"], speedup=SPEEDUP, **DEFAULTS)
    count = int(np.prod([len(values) for values in KNOBS.values()]))
    grid_s = 3 * count * LONG_RUN_S

    def tuned(own):
        return replace(SERVER, **dict(zip(KNOBS, map(int, own.serve.split()[2:]), strict=True)))

    def search(seed, settings_of):
        candidates = candidates_of(replace(plan, seed=1000 * seed), read_knobs(KNOBS), (plan.conc,))
        bed = VirtualTestbed(corpus, settings_of, seed, arguments.start or 0)
        race = Race(History(bed, RoundOptions(budget=grid_s / 5)), candidates, "e2el.p90")
        asyncio.run(race.run())
        return findings(race)

    truth = {}
    for each in candidates_of(plan, read_knobs(KNOBS), (plan.conc,)):  # from 60 long runs with no noise
        bed = VirtualTestbed(corpus, tuned, 0, noise=0)
        samples = [bed.sample(replace(each.plan, seed=seed, duration=LONG_RUN_S), 0)[0] for seed in range(60)]
        truth[tuple(each.knobs.values())] = figure_of("e2el.p90", samples)[0]
    best = min(truth.values())
    print("true P90 E2EL over the best:", sorted(round(float(value / best), 3) for value in truth.values()))
    print(f"the baseline's: {next(iter(truth.values())) / best:.3f}", flush=True)
    seeds = range(arguments.first, arguments.first + arguments.trials)
    for name, settings_of in ("unequal", tuned), ("equal", lambda _: SERVER):
        results = [search(seed, settings_of) for seed in seeds]
        near = sum(truth[tuple(each["best"].values())] <= 1.03 * best for each in results)
        gains, spent_s = sum(not each["keep_baseline"] for each in results), [each["spent_s"] for each in results]
        print(f"{name}: {gains} of {len(results)} claim a gain", f"and {near} are within 3%" * (name == "unequal"))
        print(f"  a mean of {np.mean(spent_s):.0f} s, at most {max(spent_s):.0f}; the grid takes {grid_s}", flush=True)


def main():
    parts = {"ab": ab_trials, "repeats": repeats, "tune": tune_trials}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--first", type=int, default=0, help="the first trial's seed")
    parser.add_argument("--start", type=float, help="each side is a command that takes this many seconds to start")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    arguments = parser.parse_args()
    parts[arguments.part](open_corpus(arguments.traces).narrowed(64_000, None), arguments)


if __name__ == "__main__":
    main()
