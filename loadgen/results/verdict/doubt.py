"""The one rule of validity: what is missing or in doubt may not move a figure by more than `TOLERANCE`.

A time that is in doubt is judged by how far it can move a figure's value. A request that is missing is judged by how
far it can move a P90's rank, because in a long tail one slow request more or less moves the value a great deal. No
interval takes part: how precise a sample is has no bearing on whether it is true.
"""

from typing import NamedTuple, get_args

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.results.figures.latency import latencies
from loadgen.results.figures.schema import Distribution, Statistic
from loadgen.results.folder.table import Floats, Table

TOLERANCE = 0.03
STAMP_S = 0.002
"""Twice the step of the event loop's timers. A shorter delay cannot be told from none, so it is not counted."""
SENDING_S = 0.01
"""What an idle client may need to wake, build a long body and get it onto a connection."""
STARTING_S = 0.25
"""What the lanes may lose between them at the start, when they all connect and send at once."""


class Owed(NamedTuple):
    """One latency of every request that the server owed an answer, from when the request began to connect."""

    known: Floats  # those that came that far
    so_far: Floats  # the others, as they stood when they failed or were given up


def owed_latencies(measured: Table, excused_s: Floats | float = 0) -> dict[str, Owed]:
    """A request that overflowed or was dropped on purpose was owed nothing more.

    `excused_s` of each wait for a connection is left out.
    """
    is_owed = ~(measured.has("outcome", "overflowed") | measured.has("outcome", "dropped"))
    ok, has_token = measured.has("outcome", "ok"), ~np.isnan(measured["first_token"])
    result = {}
    for metric, values in latencies_so_far(measured, excused_s).items():
        known = has_token if metric == "ttft" else ok
        result[metric] = Owed(values[is_owed & known & ~np.isnan(values)], np.nan_to_num(values[is_owed & ~known]))
    return result


def latencies_so_far(table: Table, excused_s: Floats | float = 0) -> dict[str, Floats]:
    """Of any request. Where it did not come that far, the least that it can turn out to be."""
    ok, end, first = table.has("outcome", "ok"), table["end"], table["first_token"]
    connecting_from = table["sent"] - np.maximum(0, table["connect_ns"] / NS_PER_S - excused_s)
    start = np.where(table.has("outcome", "unsent"), table["due"], np.minimum(table["start"], connecting_from))
    return {
        "ttft": np.where(np.isnan(first), end, first) - start,
        "itl": np.where(ok, latencies(table)["itl"], (end - first) / np.fmax(1, table["planned_output_tokens"] - 1)),
        "e2el": np.where(ok, table["last_token"], end) - start,
    }


def at_least(owed: Owed, headline: Distribution) -> dict[Statistic, float | None]:
    """Each statistic if every unfinished request had ended at once, which is a bound on the true one."""
    values = np.concatenate(owed)
    result: dict[Statistic, float | None] = dict.fromkeys(get_args(Statistic))
    for name in result:
        if headline[name] is not None:
            result[name] = float(values.mean() if name == "mean" else np.percentile(values, int(name[1:])))
    return result


def known_p90(owed: Owed) -> float:
    return float(np.percentile(owed.known, 90))


def p90_of_all(owed: Owed) -> float:
    """An unfinished request is taken to be like the finished ones that lasted longer, so its weight goes to those.

    One that has outlasted them all counts with its time so far.
    """
    known = np.sort(owed.known)
    first_longer = known.searchsorted(owed.so_far, "right")
    has_longer = first_longer < len(known)
    shares = np.bincount(first_longer[has_longer], 1 / (len(known) - first_longer[has_longer]), len(known))
    outlasting = np.sort(owed.so_far[~has_longer])
    places = np.append(1 + shares.cumsum(), np.ones(len(outlasting))).cumsum() - 1
    return float(np.interp(0.9 * places[-1], places, np.append(known, outlasting)))


def moves_value(figure: float, other: float) -> bool:
    return abs(other - figure) > TOLERANCE * figure


def moves_rank(values: Floats, other_p90: float) -> bool:
    """Whether a P90 lies outside the P87 to P93 of these values, and by more than the tolerance of a value."""
    low, high = np.quantile(values, [0.9 - TOLERANCE, 0.9 + TOLERANCE]).tolist()
    return not (1 - TOLERANCE) * low <= other_p90 <= (1 + TOLERANCE) * high


def widened(figure: Distribution, lowest_p90: float | None, owed: Owed) -> Distribution:
    """The interval shows how precise the sample is. It is widened by what the rule of validity lets pass."""
    if figure["p90"] is None or figure["p90_ci"] is None:
        return figure
    p90, (low, high) = figure["p90"], figure["p90_ci"]
    others = [p90, lowest_p90 or p90, known_p90(owed), p90_of_all(owed)]
    return {**figure, "p90_ci": [low * min(others) / p90 if p90 else low, high + max(others) - p90]}
