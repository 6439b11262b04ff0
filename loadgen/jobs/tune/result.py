"""What a race has found, as `tune.json` holds it."""

import math
from typing import TypedDict

import numpy as np

from loadgen.base.model import Json
from loadgen.jobs.ab.decide import figure_name
from loadgen.jobs.rounds.history import RoundRow
from loadgen.jobs.tune.fates import Fate, Out
from loadgen.jobs.tune.race import HOPELESS, Race, Standings
from loadgen.results.comparison.paired import FigureChange, changes, figure_of, loss_of
from loadgen.results.figures.stats import Z


class CandidateRow(TypedDict):
    """One candidate, and what became of it."""

    name: str
    knobs: dict[str, str]
    conc: int
    command: str
    fate: Fate
    reason: str
    rounds: int
    value: float | None  # of the goal, over its rounds. The race flatters its leader, so this is no claim.
    against_baseline: float | None  # the race's estimate of the change in the goal


class KnobEffect(TypedDict):
    """A value against its knob's first, on average over the other knobs, as the race estimates it."""

    knob: str
    value: str
    change: float
    interval: list[float]


class TuneFindings(TypedDict):
    """The head of `tune.json`."""

    best: dict[str, str] | None  # each knob's value; None if no candidate works
    conc: int | None
    command: str | None
    keep_baseline: bool
    reason: str
    goal: str
    gain: FigureChange | None  # of the finalist against the baseline, from the fresh rounds alone
    figures: list[FigureChange]  # every figure of those rounds
    candidates: list[CandidateRow]
    effects: list[KnobEffect]
    spent_s: float
    cut_short: bool  # It is still running, or a signal or the job's time limit ended it.
    simulated: bool
    warnings: list[str]


class TuneResult(TuneFindings):
    """`tune.json`."""

    format: int
    folder: str
    knobs: dict[str, list[str]]
    concs: list[int]
    plan: Json
    rounds: list[RoundRow]


def findings(race: Race) -> TuneFindings:
    history, standings = race.history, race.standings()
    match, finalist = race.final(standings), race.finalist(standings)
    pairs = match.pairs() if match and finalist is not None else []
    gain = race.gain(match) if match and pairs else None
    figures = (
        {row["name"]: row for row in [*changes(pairs, history.options.margin, bool(match and match.is_spent())), gain]}
        if gain
        else {}
    )
    best, reason = _winner(race, standings, gain)
    rows = [_row(race, standings, at, best, finalist) for at in range(len(race.candidates))]
    warnings = []
    if untried := sum(row["fate"] == "not_tried" for row in rows):
        warnings.append(f"{untried} of {len(rows)} candidates were not tried; --resume with more --budget goes on")
    if race.canary and standings.rounds and not race.canary_counts():
        warnings.append("every candidate garbles its answers when idle, as random weights do, so none was held to them")
    if not history.finished:
        why = f" ({stop.reason})" if (stop := history.testbed.stopped) else ""
        reason = f"the search has not ended{why}, and --resume goes on; so far, {reason}"
    return TuneFindings(
        best=None if best is None else rows[best]["knobs"],
        conc=None if best is None else rows[best]["conc"],
        command=None if best is None else rows[best]["command"],
        keep_baseline=best is not None and rows[best]["knobs"] == rows[0]["knobs"],
        reason=reason,
        goal=race.goal,
        gain=gain,
        figures=list(figures.values()),
        candidates=rows,
        effects=_effects(race, standings),
        spent_s=history.spent_s,
        cut_short=not history.finished,
        simulated=any(each.outcome.summary["simulated"] for each in history.rounds if each.outcome.summary),
        warnings=warnings,
    )


def _winner(race: Race, standings: Standings, gain: FigureChange | None) -> tuple[int | None, str]:
    baseline, finalist, name = race.baseline(standings), race.finalist(standings), figure_name(race.goal)
    leader = standings.leader if finalist is None else finalist
    if leader is None:
        return None, "no candidate was seen to work and to hold the SLO"
    if race.candidates[leader].knobs == race.candidates[0].knobs:
        return leader, "keep the baseline: it led the race"
    if baseline is None or baseline in standings.out or baseline in standings.in_doubt:
        cause = {**standings.in_doubt, **standings.out}.get(baseline or 0, Out("not_tried", "it has no round"))
        return leader, f"it led the race, and the baseline is out: {cause.reason}"
    conc, held = race.candidates[leader].plan.conc, race.candidates[baseline].plan.conc
    if gain is None or gain["interval"] is None:
        return (
            baseline,
            f"keep the baseline: {race.candidates[leader].name} led, but the budget left no time to confirm it",
        )
    if conc > held and baseline + 1 in standings.out:
        return leader, f"it holds {conc} agents in fresh rounds, and the baseline {held}"
    least = gain["interval"][race.goal != "throughput"]
    words = f"{name} by {gain['change']:+.1%} in fresh rounds"
    if loss_of({**gain, "change": least}) < 0:
        return leader, f"it changes {words}, and by at least {least:+.1%} with 95% confidence"
    advice = "; --resume with more --budget may prove it" * (gain["verdict"] == "undecided" and loss_of(gain) < 0)
    return baseline, f"keep the baseline: the race's leader changed {words}, which is no proven gain{advice}"


def _row(race: Race, standings: Standings, at: int, best: int | None, finalist: int | None) -> CandidateRow:
    candidate, rounds = race.candidates[at], standings.rounds.get(at, [])
    value = figure_of(race.goal, [each.outcome.sample for each in rounds])[0] if rounds else math.nan
    if at == best:
        fate = Out("best", "")
    elif found := standings.out.get(at) or standings.in_doubt.get(at):
        fate = found
    elif not rounds:
        fate = Out("not_tried", "it looked hopeless" if standings.chances[at] <= HOPELESS else "the budget was spent")
    elif at in (finalist, standings.leader):
        fate = Out("close", "its lead was not confirmed")
    elif standings.chances[at] > HOPELESS:
        fate = Out("close", "the race could not tell it from the leader")
    else:
        fate = Out("behind", "")
    return CandidateRow(
        name=candidate.name,
        knobs=candidate.knobs,
        conc=candidate.plan.conc,
        command=candidate.plan.saved()["serve"],
        fate=fate.fate,
        reason=fate.reason,
        rounds=len(rounds),
        value=None if math.isnan(value) else float(value),
        against_baseline=_change(race, standings.belief.against(at, 0).mean)
        if rounds and 0 in standings.rounds
        else None,
    )


def _effects(race: Race, standings: Standings) -> list[KnobEffect]:
    """A value that never got through a round has none."""
    effects = []
    for knob, first in race.candidates[0].knobs.items():
        values = np.array([each.knobs[knob] for each in race.candidates])
        seen = dict.fromkeys(race.candidates[at].knobs[knob] for at in sorted(standings.rounds))
        for value in [value for value in seen if value != first and first in seen]:
            found = standings.belief.difference(((values == value) * 1.0 - (values == first)) / (values == first).sum())
            ends = sorted(_change(race, found.mean + sign * Z * found.stdev) for sign in (-1, 1))
            effects.append(KnobEffect(knob=knob, value=value, change=_change(race, found.mean), interval=ends))
    return effects


def _change(race: Race, score: float) -> float:
    return math.expm1(-score if race.goal == "throughput" else score)
