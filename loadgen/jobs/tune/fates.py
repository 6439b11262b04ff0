"""Why a candidate is out, whatever its speed."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from loadgen.base.units import duration, percent
from loadgen.jobs.rounds.history import Round
from loadgen.jobs.rounds.pairs import MOST_UNUSABLE
from loadgen.plan.values import Objective
from loadgen.results.comparison.paired import figure_of
from loadgen.results.verdict.doubt import TOLERANCE
from loadgen.results.verdict.unusable_replies import STRAY_SHARE
from loadgen.run.preflight.canary import LADDER

Fate = Literal["best", "close", "behind", "not_tried", "no_start", "died", "wrong", "errors", "slo", "unusable"]
FAR_OVER = 1.5
"""An objective that is passed by this factor is broken at once. A smaller excess must show in two starts."""


class Out(NamedTuple):
    """A fate, with its cause in words."""

    fate: Fate
    reason: str


def broke_down(rounds: Sequence[Round], canary_counts: bool) -> Out | None:
    for each in rounds:
        if (lost := each.lost) is None or (lost.code == "corrupt_output" and not canary_counts):
            continue
        if lost.code == "corrupt_output":
            return Out("wrong", lost.reason)
        never_healthy = each.outcome.fault is not None and each.outcome.fault.code == "unhealthy"
        return Out("no_start" if never_healthy else "died", lost.reason)
    faults = [(each.outcome.stopped, each.unusable) for each in rounds if each.unusable]
    for stopped, fault in faults:
        if stopped or len(faults) >= max(MOST_UNUSABLE, len(rounds) / 2):
            return Out("unusable", fault.reason)
    return None


def garbles_when_idle(check: Round) -> bool:
    """Whether it cannot answer even the smallest question, as with random weights."""
    canary = check.outcome.summary["canary"] if check.outcome.summary else None
    bad = canary["smallest_bad"] if canary else None
    return bad is not None and (bad["size"], bad["in_flight"]) == (LADDER[0], 0)


def shortfalls(rounds: Sequence[Round]) -> tuple[float, float]:
    """The shares of requests that failed, and of replies that were shorter than asked."""
    short = [each.outcome.summary["tokens"]["short_share"] or 0 for each in rounds if each.outcome.summary]
    errors = figure_of("errors", [each.outcome.sample for each in rounds])[0]
    return float(np.nan_to_num(errors)), float(np.mean(short)) if short else 0.0


def does_less(own: tuple[float, float], usual: tuple[float, float]) -> Out | None:
    """A server that refuses requests or cuts replies short is quick for the wrong reason."""
    if own[0] > 2 * usual[0] + STRAY_SHARE:
        return Out("errors", f"{percent(own[0])} of its requests failed")
    if own[1] > 2 * usual[1] + TOLERANCE:
        return Out("wrong", f"{percent(own[1])} of its replies were shorter than asked")
    return None


def over_the_slo(rounds: Sequence[Round], objectives: Sequence[Objective]) -> tuple[Out, bool] | None:
    """Over these rounds together. Also gives whether that is sure enough to drop the candidate."""
    values = [(_value_s(rounds, each), each) for each in objectives]
    if not (broken := [(value_s, each) for value_s, each in values if not value_s <= each.limit_s]):
        return None
    words = ", ".join(
        f"{each.metric}.{each.statistic} is {duration(None if np.isnan(x) else x)}, over {duration(each.limit_s)}"
        for x, each in broken
    )
    starts = len({(each.row["stage"], each.row["block"]) for each in rounds})
    return Out("slo", words), starts > 1 or any(value_s > FAR_OVER * each.limit_s for value_s, each in broken)


def _value_s(rounds: Sequence[Round], objective: Objective) -> float:
    if objective.metric != "gap":
        return float(
            figure_of(f"{objective.metric}.{objective.statistic}", [each.outcome.sample for each in rounds])[0]
        )
    gaps = [dict(each.outcome.summary["chunk_gap_s"]) for each in rounds if each.outcome.summary]
    values = np.array([value for each in gaps if (value := each[objective.statistic]) is not None] or [np.nan], float)
    return float(values.max() if objective.statistic == "max" else values.mean())
