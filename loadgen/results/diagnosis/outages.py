"""Workers that died or restarted under load, and what each time cost."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loadgen.results.diagnosis.schema import Outage
from loadgen.results.figures.cache import missed_tokens
from loadgen.results.figures.latency import latencies
from loadgen.results.figures.windows import Window
from loadgen.results.figures.workers import WorkerView
from loadgen.results.folder.table import Floats, Mask, Table

DEAD_FOR_S = 2.0
STRETCH, LEAST_STRETCH = 20, 5  # requests in a row, by which latency is judged
SLOW, SLOW_FLOOR_S, MOST_SLOW = 1.25, {"ttft": 0.02, "itl": 0.001}, 0.25
"""Latency is back when at most a quarter of a stretch is this many times the P90 from before, and so much more."""


class _Silence(NamedTuple):
    last_seen_s: float
    noticed_s: float
    back_s: float  # infinite if it never answered again
    restarted: bool
    length_s: float


def outages(workers: list[WorkerView], measured: Table, counts_cached: bool) -> list[Outage]:
    """A worker that only failed to serve its metrics for a while, and lost no request, has not died."""
    silences = [(worker, each) for worker in workers for each in _silences(worker.window)]
    if not silences:
        return []
    table = measured.where(measured["sent"].argsort())
    failed, ok = table.has("outcome", "failed"), table.has("outcome", "ok")
    unclaimed, missed = ~ok, np.where(ok, missed_tokens(table), 0)
    found: list[Outage] = []
    for worker, silence in sorted(silences, key=lambda each: each[1].noticed_s):
        exposed = (table["end"] >= silence.last_seen_s) & (table["sent"] <= silence.back_s)
        at_s = max(0, table["end"][failed & exposed].min(initial=silence.noticed_s))
        # A worker that hangs fails nothing. Its replies stand still until the run ends.
        frozen = table.has("outcome", "cancelled") & (np.fmax(table["sent"], table["last_token"]) < at_s)
        lost = exposed & (failed | (frozen & (table["end"] > at_s + DEAD_FOR_S)))
        signs = [silence.length_s >= DEAD_FOR_S, math.isinf(silence.back_s), bool(lost.any())]
        if not silence.restarted and (sum(signs) < 2 or not (worker.window.seen or lost.any())):
            continue
        first_s = found[0]["at_s"] if found else at_s
        again = _prefilled_again(table, missed, first_s, at_s, silence.back_s)
        found.append(
            {
                "url": worker.server["url"],
                "role": worker.role,
                "at_s": float(at_s),
                "back_s": None if math.isinf(silence.back_s) else silence.back_s,
                "restarted": silence.restarted,
                "lost_requests": int((lost & unclaimed).sum()),
                "recovery_s": _recovery_s(table, lost, first_s, at_s, silence.back_s),
                "prefilled_again_tokens": again if counts_cached else None,
            }
        )
        unclaimed &= ~lost
    return found


def _silences(window: Window) -> Iterator[_Silence]:
    times_s, restarts_s = np.array(window.times_s), [] if window.mixed else window.restarts_s
    # A restart can also fall between two scrapes.
    spans = dict.fromkeys(restarts_s, (math.inf, 0.0))
    for gap in window.gaps:
        back_s = float(times_s[times_s > gap["to_s"]].min(initial=math.inf))
        spans[back_s] = gap["from_s"], gap["to_s"] - gap["from_s"]
    for back_s, (noticed_s, length_s) in spans.items():
        last_seen_s = float(times_s[times_s < back_s].max(initial=-math.inf))
        if math.isfinite(last_seen_s) or not window.seen:  # else it joined late
            yield _Silence(last_seen_s, min(noticed_s, back_s), back_s, back_s in restarts_s, length_s)


def _recovery_s(table: Table, lost: Mask, healthy_until_s: float, at_s: float, back_s: float) -> float | None:
    ok = table.has("outcome", "ok")
    before, slow = ok & (table["end"] < healthy_until_s), ~ok
    if before.sum() < LEAST_STRETCH:
        return None
    for metric, floor_s in SLOW_FLOOR_S.items():
        values = latencies(table)[metric]
        if not np.isnan(values[before]).all():
            slow |= values > SLOW * np.nanpercentile(values[before], 90) + floor_s
    judged = ok | table.has("outcome", "failed")
    sent_s, slow = table["sent"][judged], slow[judged]
    rows, slow_so_far = np.arange(len(slow)), np.append(0, slow.cumsum())
    ends = np.minimum(rows + STRETCH, len(slow))
    calm = (ends - rows >= LEAST_STRETCH) & (slow_so_far[ends] - slow_so_far[rows] <= MOST_SLOW * (ends - rows))
    from_s = table["sent"][lost].max(initial=at_s)
    returned = sent_s.searchsorted(back_s)
    if returned + LEAST_STRETCH <= len(slow) and not calm[returned]:  # It came back cold, and was slow again.
        from_s = max(from_s, back_s)
    # Slow requests at the head of a calm stretch are still the outage's.
    clear = slow_so_far[np.minimum(rows + LEAST_STRETCH, len(slow))] == slow_so_far[rows]
    back = sent_s[calm & clear & (sent_s > from_s)]
    return float(back[0] - at_s) if len(back) else None


def _prefilled_again(table: Table, missed: Floats, healthy_until_s: float, at_s: float, back_s: float) -> int:
    """Until each stream has had a reply since the worker's return, less what was missed as a rule before.

    The misses that are counted here are taken out of `missed`, so that no later outage counts them too.
    """
    ok = table.has("outcome", "ok")
    size, before = np.nan_to_num(table["input_tokens"]), ok & (table["end"] < healthy_until_s)
    usual_share = missed[before].sum() / max(1, size[before].sum())
    settled_s = at_s if math.isinf(back_s) else back_s
    touched = ok & (table["first_token"] >= at_s) & (table["sent"] < settled_s)
    later = np.flatnonzero(ok & (table["sent"] >= settled_s))
    stream = table["session"] * len(table.labels["stream"]) + table["stream"]
    touched[later[np.unique(stream[later], return_index=True)[1]]] = True
    tokens = missed[touched].sum() - usual_share * size[touched].sum()
    missed[touched] = 0
    return max(0, round(float(tokens)))
