"""How often the P90's 95% interval holds the true P90, on several kinds of data.

    python -m scripts.bench.check_intervals [--traces DIR]

The interval's constants were fitted to other data, but for the rows that say so: those were the hardest of the fit.
With `--traces`, sessions are also drawn from a rehearsal of those traces. It prints a Markdown table, with the cells
outside 93 to 97% in bold, and exits with 1 if there is one. A thousand trials know a cell to about 1.4 points.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from loadgen import load_run
from loadgen.plan.options import make_plan
from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS
from loadgen.results.folder.table import Floats
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus

Random = np.random.Generator
Draw = Callable[[Random], Floats]
"""Gives the latencies of one session."""
LEAST, MOST = 0.93, 0.97
TRUTH_SESSIONS = 200_000


def equal_size(_: Random) -> int:
    return 50


def unequal_size(rng: Random) -> int:
    """From 1 to 400 turns, evenly in the logarithm. A tenth of the sessions hold nearly half of the requests."""
    return int(400 ** rng.random())


def light_tail(size: Callable[[Random], int], correlation: float, rng: Random) -> Floats:
    """A level for the session plus noise for each turn, both bounded."""
    return np.asarray(1 + correlation**0.5 * rng.beta(2, 4) + (1 - correlation) ** 0.5 * rng.beta(2, 4, size(rng)))


def heavy_tail(size: Callable[[Random], int], correlation: float, rng: Random) -> Floats:
    """The logarithms of the level and of the noise are logistic, so the tail is a power law."""
    logs = correlation**0.5 * rng.logistic() + (1 - correlation) ** 0.5 * rng.logistic(size=size(rng))
    return np.asarray(np.exp(logs / 2))


def slow_spells(rng: Random) -> Floats:
    """Turns are alike in runs of eight, and not across the session."""
    spells = np.repeat(rng.weibull(1.5, rng.integers(1, 12)), 8)
    return spells * rng.gamma(10, size=len(spells))


def growing_context(rng: Random) -> Floats:
    """Each turn is slower than the last, so the long sessions are the slow ones."""
    return np.cumsum(rng.exponential(size=rng.geometric(1 / 40)))


def alike_in_the_tail(rng: Random) -> Floats:
    """Uniform noise on a slight level, which alone decides who has the slowest turns. A few sessions are huge."""
    size = min(1000, int(5 * (1 + rng.pareto(1.1))))
    return np.asarray(1 + 0.1**0.5 * rng.random() + 0.9**0.5 * rng.random(size))


def synthetic_models() -> dict[str, Draw]:
    sizes, tails = {"equal": equal_size, "unequal": unequal_size}, {"light": light_tail, "heavy": heavy_tail}
    models: dict[str, Draw] = {
        f"{size} sizes, {tail} tail, correlation {correlation}": partial(tails[tail], sizes[size], correlation)
        for size, tail, correlation in itertools.product(sizes, tails, (0.1, 0.4, 0.8))
    }
    return models | {
        "slow spells": slow_spells,
        "latency grows with the turn (in the fit)": growing_context,
        "alike only in the tail (in the fit)": alike_in_the_tail,
    }


def rehearsed_sessions(traces: str) -> dict[str, list[Floats]]:
    """By metric, the sessions of a virtual hour on four workers whose caches sometimes evict."""
    plan = make_plan(url="http://unused", conc=192, duration=3600)
    settings = Settings(workers=4, cache_tokens=6_000_000, prefill_rate=100_000, step_time=0.015)
    with tempfile.TemporaryDirectory() as work:
        rehearse(plan, open_corpus(traces), settings, Path(work, "run"))
        ok, latencies = load_run(Path(work, "run")).successes()
    sessions = {}
    for metric in METRICS:
        known = ~np.isnan(latencies[metric])
        values, session = latencies[metric][known], ok["session"][known]
        sessions[metric] = [values[session == name] for name in np.unique(session)]
    return sessions


def one_of(sessions: list[Floats], rng: Random) -> Floats:
    return sessions[rng.integers(len(sessions))]


def p90_of(sessions: list[Floats]) -> float:
    return float(np.percentile(np.concatenate(sessions), 90))


def coverage(draw: Draw, true_p90: float, count: int, trials: int, rng: Random) -> float:
    covered = 0
    for _ in range(trials):
        sessions = [draw(rng) for _ in range(count)]
        session = np.repeat(np.arange(count, dtype=float), list(map(len, sessions)))
        interval = stats.describe(np.concatenate(sessions), session)["p90_ci"]
        assert interval is not None
        covered += interval[0] <= true_p90 <= interval[1]
    return covered / trials


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", help="real traces to rehearse")
    parser.add_argument("--sessions", type=int, nargs="+", default=[10, 30, 100])
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    cases = {
        name: (draw, p90_of([draw(rng) for _ in range(TRUTH_SESSIONS)])) for name, draw in synthetic_models().items()
    }
    if arguments.traces:
        for metric, sessions in rehearsed_sessions(arguments.traces).items():
            cases[f"rehearsed traces, {metric.upper()}"] = partial(one_of, sessions), p90_of(sessions)
    print(f"| data | {' | '.join(f'{count} sessions' for count in arguments.sessions)} |")
    print("|---" * (1 + len(arguments.sessions)) + "|")
    missed = 0
    for row, (name, (draw, true_p90)) in enumerate(cases.items()):
        cells = []
        for count in arguments.sessions:
            share = coverage(draw, true_p90, count, arguments.trials, np.random.default_rng([row, count]))
            if LEAST <= share <= MOST:
                cells.append(f"{share:.1%}")
            else:
                cells.append(f"**{share:.1%}**")
                missed += 1
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"\n{missed} of {len(cases) * len(arguments.sessions)} cells are outside {LEAST:.0%} to {MOST:.0%}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
