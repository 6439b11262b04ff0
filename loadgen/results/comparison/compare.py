"""Whether B differs from A by more than noise."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgen.base.errors import InputError
from loadgen.results.comparison.explain import explain
from loadgen.results.comparison.outcomes import Outcomes, outcome_rows
from loadgen.results.comparison.schema import Comparison, ComparisonPoint, ComparisonRow, ComparisonVerdict
from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS
from loadgen.results.figures.schema import Statistic
from loadgen.results.folder.table import Floats
from loadgen.results.schema import Summary

RESAMPLES, SLICES = 1000, 10
FLOOR, FLOOR_S = 0.03, {"ttft": 0.002, "e2el": 0.002}
"""A smaller difference is never called one, however well it is known."""
RUN_TO_RUN = 0.07
"""The standard deviation between runs of one server, which no single run can show. Eight public repeats of one AgentX
point had this much in P90 TTFT."""
SINGLE_RUNS = (
    "single runs cannot show how two runs of one server differ, so the intervals assume 7% for that, beside the noise "
    "within each run; `loadgen ab` measures it, and can tell much smaller changes"
)
ROWS: tuple[tuple[str, Statistic | None], ...] = (
    *((metric, "p90") for metric in METRICS),
    *((metric, "p50") for metric in METRICS),
    ("throughput", None),
)


class _Change(NamedTuple):
    """B over A, less one; and the ends of its 95% interval."""

    estimate: float
    low: float
    high: float


class _Groups(NamedTuple):
    """The session, or the stretch of time, of each request of two runs. Those with one number are drawn together."""

    a: stats.Groups
    b: stats.Groups
    total: int


@dataclass
class Sample:
    """A run's successful measured requests, and how the others ended."""

    path: Path
    load: float | None  # the rate or the concurrency
    workload: dict[str, object]  # the settings that should be the same on both sides, by name
    invalid_reasons: Sequence[str]
    simulated: bool
    turns: list[tuple[str, int]]  # each request's stream, and its turn in that
    columns: dict[str, Floats]  # the latencies, and session, sent, end, input_tokens, output_tokens
    outcomes: Outcomes
    summary: Summary


def by_load(a: list[Sample], b: list[Sample]) -> list[tuple[list[Sample], list[Sample]]]:
    """The runs of each point of the comparison."""
    loads = [{sample.load for sample in side} for side in (a, b)]
    if len(loads[0]) == len(loads[1]) == 1:
        return [(a, b)]
    if not (common := sorted(loads[0] & loads[1], key=lambda load: load or 0)):
        raise InputError(f"{a[0].path.parent} and {b[0].path.parent}: the sweeps have no concurrency in common")
    return [([s for s in a if s.load == load], [s for s in b if s.load == load]) for load in common]


def compare(a: list[Sample], b: list[Sample]) -> Comparison:
    groups = by_load(a, b)
    warnings = [f"{s.path} is invalid ({', '.join(s.invalid_reasons)})" for s in (*a, *b) if s.invalid_reasons]
    alone = {sample.load for sample in (*a, *b)} - {side[0].load for group in groups for side in group}
    warnings += [f"concurrency {load} is on one side only" for load in sorted(alone, key=str)]
    points = [_point(*group) for group in groups]
    warnings += dict.fromkeys(text for one, other in groups for text in _differences(one[0], other[0]))
    warnings += dict.fromkeys(text for point in points for text in _stray_errors(point))
    verdicts = {point["verdict"] for point in points}
    return {
        "simulated": any(sample.simulated for sample in (*a, *b)),
        "predicted": any(sample.summary["predicted"] for sample in (*a, *b)),
        "verdict": _overall(verdicts),
        "invalid": any(sample.invalid_reasons for sample in (*a, *b)),
        "warnings": warnings,
        "points": points,
    }


def decides(row: ComparisonRow) -> bool:
    """The P90s and the throughput decide a verdict. The medians are only shown."""
    return row["statistic"] in ("p90", None)


def _overall(verdicts: set[ComparisonVerdict]) -> ComparisonVerdict:
    by_precedence: tuple[ComparisonVerdict, ...] = ("worse", "better", "within noise")
    return next((verdict for verdict in by_precedence if verdict in verdicts), "unknown")


def _differences(a: Sample, b: Sample) -> list[str]:
    ours, theirs = (sample.workload | {"concurrency": sample.load} for sample in (a, b))
    found = [
        f"{name} is {ours[name]} against {theirs[name]}" for name in ours if theirs.get(name, ours[name]) != ours[name]
    ]
    size_a, size_b = (stats.describe(sample.columns["input_tokens"])["mean"] for sample in (a, b))
    if size_a and size_b and abs(size_b / size_a - 1) > 0.1:
        found.append(f"the mean prompt is {size_a:,.0f} tokens against {size_b:,.0f}")
    return [f"the workloads differ: {text}" for text in found]


def _stray_errors(point: ComparisonPoint) -> list[str]:
    return [
        f"only B has {row['outcome']} requests, though in too few sessions to rule out chance"
        for row in point["outcomes"]
        if row["outcome"] in ("failed", "overflowed") and not row["a"] and row["verdict"] == "within noise"
    ]


def _point(a: list[Sample], b: list[Sample]) -> ComparisonPoint:
    if len(a) > 1 or len(b) > 1:
        sessions, method = None, f"intervals are from the spread between {len(a)} and {len(b)} repeats"
    else:
        sessions, method = _match_sessions(a[0], b[0]), SINGLE_RUNS
    rows = [_row(a, b, metric, statistic, sessions) for metric, statistic in ROWS]
    outcomes = outcome_rows([sample.outcomes for sample in a], [sample.outcomes for sample in b], FLOOR)
    verdicts = {row["verdict"] for row in rows if decides(row)}
    # Two runs that only failed, and equally, stay unknown.
    verdicts |= {row["verdict"] for row in outcomes if row["verdict"] != "within noise"}
    point = ComparisonPoint(
        load=a[0].load, verdict=_overall(verdicts), method=method, rows=rows, outcomes=outcomes, explanation=None
    )
    point["explanation"] = explain(typical(a).summary, typical(b).summary, point)
    return point


def typical(repeats: list[Sample]) -> Sample:
    """The one with the median P90 E2EL."""
    return sorted(repeats, key=lambda sample: _figure(sample, "e2el", "p90"))[len(repeats) // 2]


def _row(
    a: list[Sample], b: list[Sample], metric: str, statistic: Statistic | None, sessions: _Groups | None
) -> ComparisonRow:
    """`sessions` is None for repeats."""
    of_a, of_b = (np.array([_figure(sample, metric, statistic) for sample in side]) for side in (a, b))
    mean_a, mean_b = (None if np.isnan(figures).any() else float(figures.mean()) for figures in (of_a, of_b))
    if mean_a is None or mean_b is None:
        change = None
    elif sessions is None:
        change = _over_repeats(of_a, of_b)
    else:
        change = _of_single_runs(a[0], b[0], metric, statistic, sessions, math.log(mean_b / mean_a))
    return {
        "metric": metric,
        "statistic": statistic,
        "a": mean_a,
        "b": mean_b,
        "change": mean_b / mean_a - 1 if mean_a and mean_b else None,
        "interval": [change.low, change.high] if change else None,
        "verdict": _verdict(metric, mean_a, change),
    }


def _verdict(metric: str, base: float | None, change: _Change | None) -> ComparisonVerdict:
    if change is None or not base:
        return "unknown"
    if change.low <= 0 <= change.high or abs(change.estimate) <= max(FLOOR, FLOOR_S.get(metric, 0) / base):
        return "within noise"
    improved = change.estimate > 0 if metric == "throughput" else change.estimate < 0
    return "better" if improved else "worse"


def _figure(sample: Sample, metric: str, statistic: Statistic | None) -> float:
    """A statistic of a latency, or else the output throughput. NaN if it is unknown."""
    columns = sample.columns
    if statistic is not None:
        return stats.describe(columns[metric])[statistic] or math.nan
    span_s = columns["end"].max() - columns["sent"].min() if sample.turns else 0
    return stats.ratio(np.nansum(columns["output_tokens"]), span_s) or math.nan


def _match_sessions(a: Sample, b: Sample) -> _Groups:
    """By the first turn that they share. A turn that was played again matches its own repeat."""

    def keyed(sample: Sample) -> dict[tuple[tuple[str, int], int], int]:
        seen: Counter[tuple[str, int]] = Counter()
        rows = {}
        for row in sample.columns["sent"].argsort().tolist():
            seen[sample.turns[row]] += 1
            rows[sample.turns[row], seen[sample.turns[row]]] = row
        return rows

    (names_a, of_a), (names_b, of_b) = (np.unique(each.columns["session"], return_inverse=True) for each in (a, b))
    rows_a, partners = keyed(a), dict[int, int]()
    for key, row in keyed(b).items():
        if key in rows_a:
            partners.setdefault(int(of_b[row]), int(of_a[rows_a[key]]))
    unused = itertools.count(len(names_a))
    numbers = np.array([partners[own] if own in partners else next(unused) for own in range(len(names_b))], np.intp)
    return _Groups(of_a, numbers[of_b], next(unused))


def _of_single_runs(
    a: Sample, b: Sample, metric: str, statistic: Statistic | None, sessions: _Groups, log_ratio: float
) -> _Change | None:
    """The turns of one session are alike, and so are the requests of one slow spell. The larger spread counts."""
    if statistic is None:
        within = _throughput_spread(a, b)
    else:
        percentile = float(statistic.removeprefix("p"))
        if (by_session := _resampled_spread(a, b, metric, percentile, sessions)) is None:
            return None
        spells = _Groups(_slices(a), _slices(b) + SLICES, 2 * SLICES)
        within = max(by_session, _resampled_spread(a, b, metric, percentile, spells) or 0)
    return _around(log_ratio, math.hypot(within, stats.Z * math.sqrt(2) * RUN_TO_RUN))


def _slices(sample: Sample) -> stats.Groups:
    """For each request, which tenth of its run's requests it was sent among."""
    return sample.columns["sent"].argsort().argsort() * SLICES // len(sample.columns["sent"])


def _resampled_spread(a: Sample, b: Sample, metric: str, percentile: float, groups: _Groups) -> float | None:
    """Half of the interval of the log ratio, by a bootstrap over whole groups with one draw for both runs."""
    sides = []
    for values, group in (a.columns[metric], groups.a), (b.columns[metric], groups.b):
        order = np.argsort(values)[: (~np.isnan(values)).sum()]
        sides.append((values[order], group[order]))
    fewest = min(len(np.unique(group)) for _, group in sides)
    if fewest < 2:
        return None
    rng, log_ratios = np.random.default_rng(0), []
    for _ in range(RESAMPLES if max(len(values) for values, _ in sides) < 100_000 else RESAMPLES // 5):
        times_drawn = np.bincount(rng.integers(groups.total, size=groups.total), minlength=groups.total)
        of_a, of_b = (_weighted_percentile(values, times_drawn[group], percentile) for values, group in sides)
        if of_a and of_b:
            log_ratios.append(math.log(of_b / of_a))
    return float(np.std(log_ratios)) * stats.student_t(fewest - 1)


def _weighted_percentile(rising: Floats, weights: NDArray[np.intp], percentile: float) -> float | None:
    """None if no value has weight."""
    totals = weights.cumsum()
    return float(rising[totals.searchsorted(totals[-1] * percentile / 100)]) if totals[-1] else None


def _throughput_spread(a: Sample, b: Sample) -> float:
    """Throughput in ten slices of each run, paired by their order."""
    shares = []
    for columns in (a.columns, b.columns):
        window = (columns["sent"].min(), columns["end"].max())
        tokens = np.histogram(columns["end"], SLICES, window, weights=np.nan_to_num(columns["output_tokens"]))[0]
        shares.append(tokens / tokens.mean())
    return float((shares[1] - shares[0]).std(ddof=1)) / math.sqrt(SLICES) * stats.student_t(SLICES - 1)


def _over_repeats(a: Floats, b: Floats) -> _Change:
    """Student's t on the logarithms, with one variance for both sides."""
    logs, freedom = (np.log(a), np.log(b)), len(a) + len(b) - 2
    variance = sum(float(((side - side.mean()) ** 2).sum()) for side in logs) / freedom
    spread = math.sqrt(variance * (1 / len(a) + 1 / len(b))) * stats.student_t(freedom)
    return _around(math.log(b.mean() / a.mean()), spread)


def _around(log_ratio: float, spread: float) -> _Change:
    return _Change(math.expm1(log_ratio), math.expm1(log_ratio - spread), math.expm1(min(50.0, log_ratio + spread)))
