"""Percentiles, and how well they are known. Requests of one session are alike, so sessions are the samples."""

import math
from statistics import NormalDist
from typing import Literal

import numpy as np

from loadgen.figures.schema import Distribution, Percentiles, Statistic
from loadgen.rundir.table import Floats

PERCENTILES = (50, 75, 90, 95, 99)
STATISTICS: tuple[Literal[Statistic, "std"], ...] = ("mean", "std", "p50", "p75", "p90", "p95", "p99")
ENOUGH_SAMPLES, ENOUGH_SESSIONS = 100, 10
Z = NormalDist().inv_cdf(0.975)
_T_TABLE = (12.706, 4.303, 3.182, 2.776)


def student_t(freedom: int) -> float:
    """The 97.5th percentile of Student's t; past the table, by its expansion around the normal."""
    if freedom <= len(_T_TABLE):
        return _T_TABLE[max(1, freedom) - 1]
    return Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2) + 2.6 / freedom**3


def describe(values: Floats, sessions: Floats | None = None) -> Distribution:
    """Of the values that are not NaN. The P90's interval needs each value's session."""
    known = ~np.isnan(values)
    values = values[known]
    mean = std = p50 = p75 = p90 = p95 = p99 = interval = None
    if len(values):
        mean, std = float(values.mean()), float(values.std())
        p50, p75, p90, p95, p99 = np.percentile(values, PERCENTILES).tolist()
        if sessions is not None:
            interval = p90_interval(values, sessions[known], p90)
    return Distribution(
        mean=mean, std=std, p50=p50, p75=p75, p90=p90, p95=p95, p99=p99, p90_ci=interval, count=len(values)
    )


def p90_interval(values: Floats, sessions: Floats, p90: float) -> list[float] | None:
    """95%, by Woodruff's method: an interval for the share of requests above the P90, read back as percentiles.

    That share's variance is taken over sessions. The interval is Wilson's, on the number of independent requests
    that would give the same variance, because the tail of a few sessions is lopsided.
    """
    _, session, sizes = np.unique(sessions, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    above = (values > p90).astype(float)
    excess = np.bincount(session, above - above.mean())
    effective_sessions = float(sizes.sum() ** 2 / (sizes**2).sum())
    variance = float((excess**2).sum()) / len(values) ** 2 * len(sizes) / (len(sizes) - 1)
    n = min(len(values), 0.09 / variance) if variance else len(values)
    t2 = student_t(round(effective_sessions) - 1) ** 2
    centre, spread = (0.9 + t2 / (2 * n)) / (1 + t2 / n), math.sqrt(t2 * (0.09 / n + t2 / (4 * n**2))) / (1 + t2 / n)
    # Wilson's interval is for the share; the percentile lies as far to the other side.
    low, high = centre - spread, centre + spread
    shares = [min(low, 1.8 - high), min(1.0, max(high, 0.9 + (0.9 - low) / 2))]
    return [float(bound) for bound in np.quantile(values, shares)]


def half_width(described: Distribution) -> float:
    """The farther end of the P90's interval, as a share of the P90."""
    if described["p90_ci"] is None or not described["p90"]:
        return math.inf
    return float(max(abs(end / described["p90"] - 1) for end in described["p90_ci"]))


def inverse(described: Distribution) -> Percentiles:
    """Interactivity: one over each statistic of a time per token."""

    def inverted(name: Statistic) -> float | None:
        return ratio(1, described[name] or 0)

    interval = described["p90_ci"]
    return Percentiles(
        mean=inverted("mean"),
        p50=inverted("p50"),
        p75=inverted("p75"),
        p90=inverted("p90"),
        p95=inverted("p95"),
        p99=inverted("p99"),
        p90_ci=[1 / interval[1], 1 / interval[0]] if interval and interval[0] else None,
    )


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
