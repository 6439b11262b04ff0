"""Percentiles, and how well they are known. Requests of one session are alike, so sessions are the samples."""

import math
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from loadgen.results.figures.schema import Distribution, Percentiles, Statistic
from loadgen.results.folder.table import Floats, Mask

PERCENTILES = (50, 75, 90, 95, 99)
STATISTICS: tuple[Literal[Statistic, "std"], ...] = ("mean", "std", "p50", "p75", "p90", "p95", "p99")
WIDEST_FACTOR = 20  # of an interval, either way: two or three sessions would give one of days
ENOUGH_SAMPLES, ENOUGH_SESSIONS = 100, 10
NORMAL = NormalDist()
Z, Z90 = NORMAL.inv_cdf(0.975), NORMAL.inv_cdf(0.9)
_T_TABLE = (12.706, 4.303, 3.182, 2.776)
Groups = NDArray[np.intp]
"""For each request, the number of its session or its run. The numbers count from 0 and leave none out."""

# The P90's interval. These were fitted by simulation; scripts/bench/check_intervals.py tries them on other data.
PRIOR_SESSIONS = 6  # with this many, the variance seen at the P90 and the one inferred from the P75 weigh the same
LOW_SKEW, HIGH_SKEW = 0.4, 3.5  # a sample more often lacks slow sessions than has too many, so both ends move up
TRUSTED_TAIL = 2.3  # the sample's percentiles are used while this many independent requests lie above them
TAIL_SLOPE = 1.85  # past that, the logarithm grows this much faster than it does from the median to the P90
HIGHEST_SCORE = 2.55  # the upper end is at most the estimate of the 99.5th percentile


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
    """95%, by Woodruff's method: an interval for the P90's rank, as a normal score, read back as values.

    Few sessions often hold no slow one, so that even their maximum is below the true P90. The upper end is then
    extrapolated along a lognormal tail.
    """
    names, session = np.unique(sessions, return_inverse=True)
    if len(names) < 2:
        return None
    p50, p75 = np.quantile(values, [0.5, 0.75]).tolist()
    independent = _independent_requests(values > p75, values > p90, session)
    error = math.sqrt(0.9 * 0.1 / independent) / NORMAL.pdf(Z90)
    low_score = Z90 - Z * error + LOW_SKEW * error**2
    high_score = min(HIGHEST_SCORE, Z90 + Z * error + HIGH_SKEW * error**2)
    trusted_score = min(high_score, NORMAL.inv_cdf(max(0.9, 1 - TRUSTED_TAIL / independent)))
    low, trusted, high = np.quantile(values, list(map(NORMAL.cdf, (low_score, trusted_score, high_score)))).tolist()
    if p50 > 0:
        high = max(high, trusted * (p90 / p50) ** (TAIL_SLOPE * (high_score - trusted_score) / Z90))
    if len(names) < ENOUGH_SESSIONS and low > 0:  # the spread itself is then barely known
        widening = student_t(len(names) - 1) / student_t(ENOUGH_SESSIONS - 1)
        low, high = p90 * (low / p90) ** widening, p90 * (high / p90) ** widening
    return [max(low, p90 / WIDEST_FACTOR), min(high, max(float(values.max()), p90 * WIDEST_FACTOR))]


def _independent_requests(above_p75: Mask, above_p90: Mask, session: Groups) -> float:
    """How many independent requests would fix the P90 as well as these do.

    Few requests lie above the P90, and they seem least alike just when the slow sessions are missing. So with few
    sessions the correlation at the P75 counts too, where it shows more.
    """
    sizes = np.bincount(session)
    count = len(session)
    weighted_size = float((sizes**2).sum() / count)  # of the session that a random request is in
    seen, inferred = design_effect(above_p90, session), 1 + (weighted_size - 1) * _correlation(above_p75, session)
    weight = PRIOR_SESSIONS / (PRIOR_SESSIONS + count / weighted_size)
    return count / max(1.0, seen, weight * inferred + (1 - weight) * seen)


def _correlation(marked: Mask, session: Groups) -> float:
    """Between two requests of one session, by one-way analysis of variance."""
    sizes, share = np.bincount(session), float(marked.mean())
    count, sessions = len(session), len(sizes)
    squares_between = float((np.bincount(session, marked - share) ** 2 / sizes).sum())
    between = squares_between / (sessions - 1)
    within = (count * share * (1 - share) - squares_between) / max(1, count - sessions)
    if between <= within:
        return 0.0
    typical_size = (count - float((sizes**2).sum()) / count) / (sessions - 1)
    return (between - within) / (between + (typical_size - 1) * within)


def design_effect(marked: Mask, group: Groups) -> float:
    """The variance of the marked requests' share, taken over groups, relative to that of independent requests."""
    sizes, share = np.bincount(group), float(marked.mean())
    if len(sizes) < 2 or share in (0, 1):
        return 1.0
    excess = np.bincount(group, marked - share)
    # A group pulls the overall share towards its own, and the divisor undoes that.
    return float((excess**2 / (1 - sizes / len(group))).sum()) / (len(group) * share * (1 - share))


def share_interval(share: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `count` independent requests."""
    centre = (share * count + Z**2 / 2) / (count + Z**2)
    spread = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)
    return centre - spread, centre + spread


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
