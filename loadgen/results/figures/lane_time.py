"""Where each second of the lanes went."""

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.results.figures import stats
from loadgen.results.figures.schema import LaneTime
from loadgen.results.folder.table import Floats, Table

FROZEN_AFTER_S = 1.0
"""A request that never succeeded was frozen if it was silent for this long, and for longer than the P90 TTFT."""
Spans = tuple[Floats, Floats]
"""A start and an end for each request."""


def frozen_since(measured: Table, ok: Table) -> Floats:
    """When each request fell silent for good; its end, if it was not frozen."""
    usual_s = stats.describe(ok["first_token"] - ok["sent"])["p90"] or 0
    last_sign = np.fmax(measured["sent"], measured["last_token"])
    silent = measured["end"] - last_sign > max(usual_s, FROZEN_AFTER_S)
    return np.where(silent & ~measured.has("outcome", "ok"), last_sign, measured["end"])


def lane_time(measured: Table, ok: Table, read_late_s: Floats, lanes: int, window_s: float) -> LaneTime:
    """`read_late_s` is how long each reply's end may have lain unread.

    A lane with several streams can be in several states at once. Each second goes to the first, in this order.
    """
    due, sent, end = measured["due"], measured["sent"], measured["end"]
    connecting_from = sent - measured["connect_ns"] / NS_PER_S
    read_from = np.maximum(sent, end - read_late_s)
    active_until = np.minimum(frozen_since(measured, ok), read_from)
    states: list[list[Spans]] = [
        [(sent, active_until)],
        [(active_until, read_from)],
        [(connecting_from, sent)],
        [(due, connecting_from), (read_from, end)],
        [(due - measured["blocked_ns"] / NS_PER_S, due)],
    ]
    so_far: list[Spans] = []
    covered = [0.0]
    for spans in states:
        so_far += spans
        covered.append(_covered_s(so_far, np.nan_to_num(measured["lane"]), window_s))
    total_s = lanes * window_s
    in_flight, frozen, connecting, lost, waiting, thinking = np.maximum(0, np.diff([*covered, total_s])).tolist()
    return {
        "total_s": total_s,
        "in_flight_s": in_flight,
        "frozen_s": frozen,
        "connecting_s": connecting,
        "lost_s": lost,
        "waiting_s": waiting,
        "thinking_s": thinking,
    }


def _covered_s(spans: list[Spans], lane: Floats, window_s: float) -> float:
    """The length of their union within the window, summed over lanes. The lanes' windows are laid end to end."""
    starts = np.concatenate([start.clip(0, window_s) + lane * window_s for start, _ in spans])
    ends = np.concatenate([end.clip(0, window_s) + lane * window_s for _, end in spans])
    starts, ends = starts[ends > starts], ends[ends > starts]
    order = starts.argsort()
    starts, reached = starts[order], np.maximum.accumulate(ends[order])
    return float((reached - np.maximum(starts, np.append(0, reached)[:-1])).sum())
