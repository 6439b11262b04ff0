"""Whether more of B's requests than of A's ended badly, by more than noise."""

import math
from typing import NamedTuple

import numpy as np

from loadgen.base.model import Outcome
from loadgen.results.comparison.schema import ComparisonVerdict, OutcomeRow
from loadgen.results.figures import stats
from loadgen.results.folder.table import Floats

BAD_OUTCOMES: tuple[Outcome, ...] = ("failed", "overflowed", "cancelled", "unsent")
Outcomes = dict[Outcome, Floats]
"""By outcome, the session of each measured request of a run. An outcome that its tool does not record has no key."""


class _Share(NamedTuple):
    """One outcome's part of a side's requests."""

    value: float
    requests: int
    design_effect: float


def outcome_rows(a: list[Outcomes], b: list[Outcomes], floor: float) -> list[OutcomeRow]:
    """Each side is a run or its repeats. A share must also change by `floor` of itself to be better or worse."""
    recorded = [outcome for outcome in a[0] if all(outcome in run for run in (*a, *b))]
    if not all(any(len(run[outcome]) for run in side for outcome in recorded) for side in (a, b)):
        return []
    return [
        _row(outcome, _share(a, outcome, recorded), _share(b, outcome, recorded), floor)
        for outcome in BAD_OUTCOMES
        if outcome in recorded and any(len(run[outcome]) for run in (*a, *b))
    ]


def _share(side: list[Outcomes], outcome: Outcome, recorded: list[Outcome]) -> _Share:
    """Errors come in bunches, so the variance is taken over sessions, or over repeats if that is larger."""
    marks, sessions, repeats = [], [], []
    for repeat, run in enumerate(side):
        for each in recorded:
            marks.append(np.full(len(run[each]), each == outcome))
            sessions.append(run[each] * len(side) + repeat)  # no two repeats share a number
            repeats.append(np.full(len(run[each]), float(repeat)))
    marked = np.concatenate(marks)
    groupings = (np.unique(np.concatenate(names), return_inverse=True)[1] for names in (sessions, repeats))
    effect = max(1.0, *(stats.design_effect(marked, groups) for groups in groupings))
    return _Share(float(marked.mean()), len(marked), effect)


def _row(outcome: Outcome, a: _Share, b: _Share, floor: float) -> OutcomeRow:
    """Newcombe's interval. A side without errors cannot show how they bunch, so both take the larger effect."""
    effect = max(a.design_effect, b.design_effect)
    (low_a, high_a), (low_b, high_b) = (stats.share_interval(side.value, side.requests / effect) for side in (a, b))
    difference = b.value - a.value
    low = difference - math.hypot(b.value - low_b, high_a - a.value)
    high = difference + math.hypot(high_b - b.value, a.value - low_a)
    verdict: ComparisonVerdict = "worse" if difference > 0 else "better"
    if low <= 0 <= high or abs(difference) <= floor * a.value:
        verdict = "within noise"
    return OutcomeRow(
        outcome=outcome, a=a.value, b=b.value, difference=difference, interval=[low, high], verdict=verdict
    )
