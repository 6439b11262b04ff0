"""What the latencies would be at the least, with the unfinished requests and the waits for a connection counted.

The headline figures cover the successes from the moment of sending, as the AgentX harness's do.
"""

from typing import NamedTuple, get_args

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.results.figures.latency import Latencies, latencies
from loadgen.results.figures.schema import Distribution, Statistic
from loadgen.results.folder.table import Floats, Table

SLACK = 0.03
SLACK_FLOOR_S = {"ttft": 0.01, "itl": 0.0002, "e2el": 0.01}
"""A steady server's interval can be narrower than any clock, so a smaller difference than these never counts."""
STATISTICS: tuple[Statistic, ...] = get_args(Statistic)


class LeastLatency(NamedTuple):
    """One metric over every request that the server owed an answer."""

    known: Floats  # those that came to an end
    so_far: Floats  # those that did not, each as it stood when it was given up


def latencies_so_far(table: Table) -> Latencies:
    """Of any request, from when it began to connect. Where it did not come that far, until it was given up."""
    ok, end, first = table.has("outcome", "ok"), table["end"], table["first_token"]
    began = np.minimum(table["start"], table["sent"] - table["connect_ns"] / NS_PER_S)
    start = np.where(table.has("outcome", "unsent"), table["due"], began)
    least_itl = (end - first) / np.fmax(1, table["planned_output_tokens"] - 1)
    return {
        "ttft": np.where(np.isnan(first), end, first) - start,
        "itl": np.where(ok, latencies(table)["itl"], least_itl),
        "e2el": np.where(ok, table["last_token"], end) - start,
    }


def least_latencies(measured: Table) -> dict[str, LeastLatency]:
    """A request that overflowed or was dropped on purpose was owed nothing more."""
    owed = measured.where(~(measured.has("outcome", "overflowed") | measured.has("outcome", "dropped")))
    ok = owed.has("outcome", "ok")
    result = {}
    for metric, values in latencies_so_far(owed).items():
        known = ~np.isnan(owed["first_token"]) if metric == "ttft" else ok
        result[metric] = LeastLatency(values[known & ~np.isnan(values)], values[~known])
    return result


def at_least(least: LeastLatency, headline: Distribution) -> dict[Statistic, float | None]:
    """An unfinished request that had not yet passed a statistic may end on either side, and says nothing of it."""
    result: dict[Statistic, float | None] = dict.fromkeys(STATISTICS)
    for name in STATISTICS:
        if (value := headline[name]) is not None:
            values = np.concatenate([least.known, least.so_far[least.so_far > value]])
            result[name] = float(values.mean() if name == "mean" else np.percentile(values, int(name[1:])))
    return result


def outside_interval(metric: str, figure: Distribution, other_p90: float) -> bool:
    if (p90 := figure["p90"]) is None or abs(other_p90 - p90) <= max(SLACK * p90, SLACK_FLOOR_S[metric]):
        return False
    low, high = figure["p90_ci"] or (p90, p90)
    return not low <= other_p90 <= high
