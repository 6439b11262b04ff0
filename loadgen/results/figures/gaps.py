"""The gaps between chunks: the freezes that a mean such as ITL hides."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from loadgen.base.clock import NS_PER_S, bucket_gap_s
from loadgen.results.figures.schema import ChunkGaps
from loadgen.results.folder.lines import AuditLine, RunEvent
from loadgen.results.folder.table import Floats, Table

STALL_PACES, LEAST_STALL_S = 3, 0.3
"""A gap is a stall if it is this many times the server's median gap, and long enough for a reader to notice."""


def longest_gaps(measured: Table) -> tuple[Floats, Floats]:
    """When each request's longest gap began, and its length. An unfinished reply's may be its last silence."""
    closed_s = measured["longest_gap_ns"] / NS_PER_S
    open_s = np.where(measured.has("outcome", "ok"), np.nan, measured["end"] - measured["last_token"])
    ends_in_it = (open_s > LEAST_STALL_S) & ~(closed_s >= open_s)
    began_s = measured["first_token"] + measured["longest_gap_at_ns"] / NS_PER_S
    return np.where(ends_in_it, measured["last_token"], began_s), np.where(ends_in_it, open_s, closed_s)


def chunk_gaps(lines: Iterable[AuditLine | RunEvent], measured: Table, sampled_share: float) -> ChunkGaps:
    histogram: Counter[int] = Counter()
    for line in lines:
        histogram.update(dict(line.get("gaps", [])))
    buckets = sorted(histogram)
    gaps_s, counts = np.array([bucket_gap_s(each) for each in buckets]), np.array([histogram[each] for each in buckets])

    def percentile(rank: float) -> float | None:
        return float(gaps_s[counts.cumsum().searchsorted(rank / 100 * counts.sum())]) if buckets else None

    longest_s = longest_gaps(measured)[1]
    longest_s = longest_s[~np.isnan(longest_s)]
    stall_s = max(LEAST_STALL_S, STALL_PACES * (percentile(50) or 0))
    return {
        "mean": float(np.average(gaps_s, weights=counts)) if buckets else None,
        "p50": percentile(50),
        "p75": percentile(75),
        "p90": percentile(90),
        "p95": percentile(95),
        "p99": percentile(99),
        "max": float(longest_s.max()) if len(longest_s) else None,
        "count": histogram.total(),
        "sampled_share": sampled_share if buckets else None,
        "stall_s": stall_s,
        "stalled_replies": int((longest_s > stall_s).sum()) if len(longest_s) else None,
    }
