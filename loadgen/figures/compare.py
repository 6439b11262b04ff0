"""Whether B differs from A by more than noise."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from loadgen.errors import InputError
from loadgen.figures import stats
from loadgen.figures.latency import METRICS
from loadgen.figures.units import number
from loadgen.model import Json
from loadgen.rundir.table import Floats

RESAMPLES, SLICES = 1000, 10
LEAST_PAIRED = 0.5
FLOOR, FLOOR_S = 0.03, {"ttft": 0.002, "e2el": 0.002}
"""Two runs of one server differ by this much for reasons that no sample within a run can show."""
ROWS = (*((name, statistic) for statistic in ("p90", "p50") for name in METRICS), ("throughput", ""))
DECIDING = ("p90", "")
Change = tuple[float, float, float]  # B over A, less one; and the ends of its 95% interval
Rows = NDArray[np.intp]


@dataclass
class Sample:
    """A run's successful measured requests."""

    path: Path
    load: float | None
    workload: Json
    flaws: list[str]
    simulated: bool
    turns: list[tuple[str, int]]
    columns: dict[str, Floats]  # the latencies, and session, sent, end, input_tokens, output_tokens


def compare(a: list[Sample], b: list[Sample]) -> Json:
    loads = [{sample.load for sample in side} for side in (a, b)]
    warnings = [f"{s.path} is invalid ({', '.join(s.flaws)})" for s in (*a, *b) if s.flaws]
    if len(loads[0]) == len(loads[1]) == 1:
        groups = [(a, b)]
    elif common := sorted(loads[0] & loads[1], key=lambda load: load or 0):
        groups = [([s for s in a if s.load == load], [s for s in b if s.load == load]) for load in common]
        warnings += [f"concurrency {load} is on one side only" for load in sorted(loads[0] ^ loads[1], key=str)]
    else:
        raise InputError(f"{a[0].path.parent} and {b[0].path.parent}: the sweeps have no concurrency in common")
    points = [_point(*group) for group in groups]
    warnings += dict.fromkeys(text for one, other in groups for text in _differences(one[0], other[0]))
    verdicts = {point["verdict"] for point in points}
    return {
        "simulated": any(sample.simulated for sample in (*a, *b)),
        "verdict": _overall(verdicts),
        "invalid": any(sample.flaws for sample in (*a, *b)),
        "warnings": warnings,
        "points": points,
    }


def _overall(verdicts: set[str]) -> str:
    return next((verdict for verdict in ("worse", "better", "within noise") if verdict in verdicts), "unknown")


def _differences(a: Sample, b: Sample) -> list[str]:
    ours, theirs = (sample.workload | {"concurrency": sample.load} for sample in (a, b))
    found = [
        f"{name} is {ours[name]} against {theirs[name]}" for name in ours if theirs.get(name, ours[name]) != ours[name]
    ]
    sizes = [stats.describe(sample.columns["input_tokens"])["mean"] for sample in (a, b)]
    if all(sizes) and abs(sizes[1] / sizes[0] - 1) > 0.1:
        found.append(f"the mean prompt is {sizes[0]:,.0f} tokens against {sizes[1]:,.0f}")
    return [f"the workloads differ: {text}" for text in found]


def _point(a: list[Sample], b: list[Sample]) -> Json:
    repeats = len(a) > 1 and len(b) > 1
    pairs = None if repeats else _pair(a[0], b[0]) if len(a) == len(b) else None
    rows: list[Json] = []
    for metric, statistic in ROWS:
        figures = [np.array([_figure(sample, metric, statistic) for sample in side]) for side in (a, b)]
        if np.isnan(np.concatenate(figures)).any():
            change = None
        elif len(a) > 1 or len(b) > 1:
            change = _over_repeats(*figures)
        elif metric == "throughput":
            change = _over_slices(a[0], b[0], float(figures[1][0] / figures[0][0] - 1))
        else:
            change = _over_sessions(a[0], b[0], metric, float(statistic[1:]), pairs)
        one, other = (None if np.isnan(side).any() else float(side.mean()) for side in figures)
        about = {"metric": metric, "statistic": statistic or None, "a": one, "b": other}
        figure = {"change": change and change[0], "interval": change and list(change[1:])}
        rows.append(about | figure | {"verdict": _verdict(metric, one, change)})
    method = f"the spread between {len(a)} and {len(b)} repeats" if len(a) + len(b) > 2 else "resampled sessions"
    paired = f"; latency changes are over the {len(pairs[0]):,} turns that both runs sent" if pairs else ""
    verdict = _overall({row["verdict"] for row in rows if (row["statistic"] or "") in DECIDING})
    return {"load": a[0].load, "verdict": verdict, "method": f"intervals are from {method}{paired}", "rows": rows}


def _verdict(metric: str, base: float | None, change: Change | None) -> str:
    if change is None or not base:
        return "unknown"
    if change[1] <= 0 <= change[2] or abs(change[0]) <= max(FLOOR, FLOOR_S.get(metric, 0) / base):
        return "within noise"
    return "better" if (change[0] > 0) == (metric == "throughput") else "worse"


def _figure(sample: Sample, metric: str, statistic: str) -> float:
    columns = sample.columns
    if metric != "throughput":
        return stats.describe(columns[metric])[statistic] or math.nan
    span_s = columns["end"].max() - columns["sent"].min() if sample.turns else 0
    return stats.ratio(np.nansum(columns["output_tokens"]), span_s) or math.nan


def _pair(a: Sample, b: Sample) -> tuple[Rows, Rows] | None:
    """The rows of the turns that both runs sent. A turn that was played again pairs with its own repeat."""

    def keyed(sample: Sample) -> dict[tuple[tuple[str, int], int], int]:
        seen: Counter[tuple[str, int]] = Counter()
        rows = {}
        for row in sample.columns["sent"].argsort().tolist():
            seen[sample.turns[row]] += 1
            rows[sample.turns[row], seen[sample.turns[row]]] = row
        return rows

    ours, theirs = keyed(a), keyed(b)
    common = [key for key in ours if key in theirs]
    if not common or len(common) < LEAST_PAIRED * min(len(ours), len(theirs)):
        return None
    return np.array([ours[key] for key in common]), np.array([theirs[key] for key in common])


def _over_sessions(
    a: Sample, b: Sample, metric: str, percentile: float, pairs: tuple[Rows, Rows] | None
) -> Change | None:
    """A bootstrap over whole sessions. Paired runs draw the same ones on both sides."""
    estimates, draws, counts = [], [], []
    for side, sample in enumerate((a, b)):
        values = sample.columns[metric][pairs[side]] if pairs else sample.columns[metric]
        sessions = a.columns["session"][pairs[0]] if pairs else sample.columns["session"]
        names, session = np.unique(sessions, return_inverse=True)
        order = np.argsort(values)[: (~np.isnan(values)).sum()]
        if len(names) < 2 or not len(order):
            return None
        rng, values, session = np.random.default_rng(0 if pairs else side), values[order], session[order]
        picks = []
        for _ in range(RESAMPLES if len(values) < 100_000 else RESAMPLES // 5):
            weights = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[session].cumsum()
            picks.append(values[weights.searchsorted(weights[-1] * percentile / 100)])
        estimates.append(np.percentile(values, percentile))
        draws.append(np.log(picks))
        counts.append(len(names))
    shared = min(map(len, draws))
    spread = float(np.std(draws[1][:shared] - draws[0][:shared])) * stats.student_t(min(counts) - 1)
    return _around(math.log(estimates[1] / estimates[0]), spread)


def _over_slices(a: Sample, b: Sample, change: float) -> Change:
    """Throughput in ten slices of each run, paired by their order."""
    shares = []
    for columns in (a.columns, b.columns):
        window = (columns["sent"].min(), columns["end"].max())
        tokens = np.histogram(columns["end"], SLICES, window, weights=np.nan_to_num(columns["output_tokens"]))[0]
        shares.append(tokens / tokens.mean())
    spread = float((shares[1] - shares[0]).std(ddof=1)) / math.sqrt(SLICES) * stats.student_t(SLICES - 1)
    return _around(math.log1p(change), spread)


def _over_repeats(a: Floats, b: Floats) -> Change:
    """Student's t on the logarithms, with one variance for both sides."""
    logs, freedom = (np.log(a), np.log(b)), len(a) + len(b) - 2
    variance = sum(float(((side - side.mean()) ** 2).sum()) for side in logs) / freedom
    spread = math.sqrt(variance * (1 / len(a) + 1 / len(b))) * stats.student_t(freedom)
    return _around(math.log(b.mean() / a.mean()), spread)


def _around(log_ratio: float, spread: float) -> Change:
    return math.expm1(log_ratio), math.expm1(log_ratio - spread), math.expm1(min(50.0, log_ratio + spread))


def regressions(result: Json, over: float) -> list[str]:
    """The deciding figures that are worse by more than this share."""
    return [
        f"{row['statistic'] or 'output'} {row['metric']} at {number(point['load'])} ({row['change']:+.1%})"
        for point in result["points"]
        for row in point["rows"]
        if row["verdict"] == "worse" and (row["statistic"] or "") in DECIDING and abs(row["change"]) > over
    ]
