"""The race: which candidate to play next, and when its leader meets the baseline in fresh rounds."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from loadgen.jobs.rounds.history import GROWTH, History, Round
from loadgen.jobs.rounds.pairs import Match
from loadgen.jobs.tune.fates import Out, broke_down, does_less, garbles_when_idle, over_the_slo, shortfalls
from loadgen.jobs.tune.knobs import Candidate
from loadgen.jobs.tune.model import Belief, Score, believe, shared_values
from loadgen.results.comparison.paired import LEAST_PAIRS, FigureChange, RoundSample, change_of, figure_of
from loadgen.results.folder.table import Floats

CHECK, PILOT, RACE, FINAL = "canary", "pilot", "race", "final"
MOST_PILOTS = 3
FINAL_SEEDS = 1_000_000  # The final's seeds begin this far from the race's.
FINAL_SHARE = 0.45  # of the budget. A final ends as soon as it is decided, so a plain gain takes less.
GAIN_ALPHA = 0.03
"""The nominal chance of a false gain. It is under the 5% claimed, since an interval from few pairs is approximate."""
HEAT = 3
"""This many candidates play one seed. A large field thus meets several, and one odd seed cannot decide the race."""
FIRST_TRIES_SHARE = 0.6
"""Candidates that have not been tried go first for this share of the race's time, and after that only on merit."""
HOPELESS = 0.01
"""A candidate is clearly behind once its chance of beating the leader by a quarter of the margin is this small."""


@dataclass
class Standings:
    """What the rounds so far say. A candidate is known by its position, and the baseline's is 0."""

    out: dict[int, Out]  # for good
    in_doubt: dict[int, Out]  # over the SLO so far, but perhaps by chance
    rounds: dict[int, list[Round]]  # those that count, of each candidate that has any
    belief: Belief
    leader: int | None
    chances: dict[int, float] = field(default_factory=dict)  # of each other one that is not out, to beat the leader


@dataclass
class Race:
    """Every decision follows from the history, so a resumed race goes on as if it had never stopped."""

    history: History
    candidates: list[Candidate]
    goal: str  # a latency's statistic to lower, or throughput to raise
    canary: bool = True
    _scored: dict[str, Score] = field(default_factory=dict)  # by the folder of the round

    def __post_init__(self) -> None:
        self.history.steady = True  # The effects of a cache's size and of a queue's order take time to show.

    async def run(self) -> None:
        while not self.history.testbed.stopped:
            standings = self.standings()
            if self.finalist(standings) is None and (step := self._next(standings)) is not None:
                await self._play(*step)
                continue
            if (match := self.final(standings)) is None:
                break
            before = len(self.history.rounds)
            await match.play(partial(self._is_settled, match))
            if len(self.history.rounds) == before or self.finalist(self.standings()) is not None:
                break
        self.history.finished = not self.history.testbed.stopped

    def standings(self) -> Standings:
        by_side: dict[str, list[Round]] = {}
        for each in self.history.rounds:
            by_side.setdefault(each.row["side"], []).append(each)
        played = {at: by_side[each.name] for at, each in enumerate(self.candidates) if each.name in by_side}
        canary_counts = self.canary_counts()
        out = {at: found for at, own in played.items() if (found := broke_down(own, canary_counts))}
        counted = {at: [each for each in own if _counts(each)] for at, own in played.items()}
        counted = {at: own for at, own in counted.items() if own}
        in_doubt = self._judge(counted, out)
        belief = believe(self._shared, self._scores(counted))
        holding = [at for at in counted if at not in out and at not in in_doubt]
        leader = min(holding, key=lambda at: (-self._conc(at), belief.means[at]), default=None)
        standings = Standings(out, in_doubt, counted, belief, leader)
        others = (at for at in range(len(self.candidates)) if at not in out and at != leader)
        standings.chances = {at: self._chance(standings, at) for at in others}
        return standings

    def canary_counts(self) -> bool:
        """Where every candidate garbles its answers even when idle, that is the model, and none is held to them."""
        checks = [each for each in self.history.rounds if each.row["stage"] == CHECK and each.outcome.sample.requests]
        return not all(map(garbles_when_idle, checks))

    def baseline(self, standings: Standings) -> int | None:
        """The baseline's flags, at the highest concurrency at which they held. None if they cannot be played."""
        own = [at for at in standings.rounds if self.candidates[at].knobs == self.candidates[0].knobs]
        playable = [at for at in own if at not in standings.out or standings.out[at].fate == "slo"]
        holding = [at for at in playable if at not in standings.out and at not in standings.in_doubt]
        return max(holding, default=min(playable, default=None))

    def finalist(self, standings: Standings) -> int | None:
        """The one whose final has begun, unless it is out."""
        stages = {each.row["stage"] for each in self.history.rounds}
        begun = (at for at, each in enumerate(self.candidates) if f"{FINAL} {each.name}" in stages)
        return next((at for at in begun if at not in standings.out), None)

    def final(self, standings: Standings) -> Match | None:
        """None if there is nothing to confirm."""
        winner, baseline = self.finalist(standings), self.baseline(standings)
        winner = standings.leader if winner is None else winner
        if winner is None or baseline is None or self.candidates[winner].knobs == self.candidates[0].knobs:
            return None
        sides = (self.candidates[baseline], self.candidates[winner])
        plans = {each.name: replace(each.plan, canary=False) for each in sides}
        return Match(self.history, plans, f"{FINAL} {sides[1].name}", sides[0].plan.seed + FINAL_SEEDS)

    def gain(self, match: Match) -> FigureChange | None:
        """Only a gain is ever claimed, so the whole chance of a mistake goes to that end of the interval."""
        pairs, margin = match.pairs(), self.history.options.margin
        return change_of(self.goal, pairs, margin, 2 * GAIN_ALPHA, match.is_spent()) if pairs else None

    def _is_settled(self, match: Match) -> bool:
        return (gain := self.gain(match)) is not None and gain["verdict"] != "undecided"

    def _judge(self, counted: dict[int, list[Round]], out: dict[int, Out]) -> dict[int, Out]:
        """Adds to `out` those that do less than the others or break the SLO, and gives those that may break it."""
        lacks = {at: shortfalls(own) for at, own in counted.items() if at not in out}
        usual = (min(each[0] for each in lacks.values()), min(each[1] for each in lacks.values())) if lacks else (0, 0)
        in_doubt = {}
        for at in lacks:
            objectives = self.candidates[at].plan.slo
            # A finalist must hold the SLO in its fresh rounds alone, since the race has flattered it.
            fresh = [each for each in counted[at] if each.row["stage"] == f"{FINAL} {self.candidates[at].name}"]
            over = over_the_slo(fresh if len(fresh) >= LEAST_PAIRS else counted[at], objectives)
            if found := does_less(lacks[at], usual) or (over[0] if over and over[1] else None):
                out[at] = found
            elif over:
                in_doubt[at] = over[0]
        for at, each in enumerate(self.candidates):  # The same flags come by rising concurrency.
            if at - 1 in out and at not in counted and at not in out and each.knobs == self.candidates[at - 1].knobs:
                out[at] = Out(out[at - 1].fate, f"not tried, since its flags are out at --conc {self._conc(at - 1)}")
        return in_doubt

    def _scores(self, counted: dict[int, list[Round]]) -> list[Score]:
        """Each against the first round on its seed, over the turns that both played."""
        positions = {self.candidates[at].name: at for at in counted}
        firsts: dict[int, RoundSample] = {}
        for played in self.history.rounds:
            row, sample = played.row, played.outcome.sample
            if row["stage"] == RACE and _counts(played):
                first = firsts.setdefault(row["seed"], sample)
                if row["folder"] not in self._scored:
                    own, usual = (
                        figure_of(self.goal, [a.shared_with(b)])[0] for a, b in ((sample, first), (first, sample))
                    )
                    score = (
                        math.log(own / usual) * (-1 if self.goal == "throughput" else 1)
                        if own > 0 < usual
                        else math.nan
                    )
                    self._scored[row["folder"]] = Score(positions[row["side"]], row["seed"], row["block"], score)
        return [each for each in self._scored.values() if not math.isnan(each.value)]

    def _chance(self, standings: Standings, at: int) -> float:
        """More agents beat any gain, so a higher concurrency is sure to be worth a try, and a lower one never is."""
        leader = standings.leader
        if leader is None or self._conc(at) != self._conc(leader):
            return float(leader is None or self._conc(at) > self._conc(leader))
        return standings.belief.against(at, leader).cdf(-self.history.options.margin / 4)

    def _next(self, standings: Standings) -> tuple[int, int] | None:
        """A candidate, and the block of its round."""
        history = self.history
        if not history.rounds:
            return 0, 0
        start_s, round_s = history.start_s(), history.round_s()
        race_s = (1 - FINAL_SHARE) * history.options.budget
        # With no leader there is no final to save time for.
        left_s = history.left_s if standings.leader is None else race_s - history.spent_s
        last = history.rounds[-1].row
        at = next(at for at, each in enumerate(self.candidates) if each.name == last["side"])
        in_block = sum(each.row["block"] == last["block"] for each in history.of(last["side"], RACE))
        hopeful = at == standings.leader or standings.chances.get(at, 0) > HOPELESS
        # A start is used for about as long as it took.
        worth_more = not in_block or (hopeful and in_block * round_s < start_s and left_s >= round_s)
        if worth_more and at not in standings.out and last["stage"] in (CHECK, PILOT, RACE):
            return at, last["block"]
        if left_s < start_s + (1 + self.canary) * round_s or (chosen := self._choose(standings, race_s)) is None:
            return None
        return chosen, len(history.rounds)

    def _choose(self, standings: Standings, race_s: float) -> int | None:
        chances, leader = standings.chances, standings.leader
        untried = [at for at in chances if at not in standings.rounds and self._is_ripe(standings, at)]
        if own := [at for at in untried if self.candidates[at].knobs == self.candidates[0].knobs]:
            return own[0]
        if untried and self.history.spent_s < FIRST_TRIES_SHARE * race_s:
            return max(untried, key=lambda at: (chances[at], -at))
        hopefuls = [at for at in chances if chances[at] > HOPELESS and (at in standings.rounds or at in untried)]
        if (challenger := max(hopefuls, key=lambda at: (chances[at], -at), default=None)) is None or leader is None:
            return challenger
        less_known = len(standings.rounds[leader]) < len(standings.rounds.get(challenger, ()))
        return leader if less_known and self._conc(leader) == self._conc(challenger) else challenger

    def _is_ripe(self, standings: Standings, at: int) -> bool:
        """Flags are first tried at the leader's concurrency, and then at each higher one in turn."""
        held = 0 if standings.leader is None else self._conc(standings.leader)
        is_lowest = not at or self.candidates[at - 1].knobs != self.candidates[at].knobs
        return self._conc(at) == held or (
            self._conc(at) > held and (at - 1 in standings.rounds or (is_lowest and not held))
        )

    async def _play(self, at: int, block: int) -> Round | None:
        """The canary has a round of its own, since its long prompts would move the figures."""
        candidate, history = self.candidates[at], self.history
        stage = RACE
        if self.canary and not history.of(candidate.name, CHECK):
            stage = CHECK
        elif self._needs_pilot():
            stage = PILOT
        taken = {each.row["seed"] for each in history.of(candidate.name, stage)}
        if stage == RACE:
            players = Counter(each.row["seed"] for each in history.rounds if each.row["stage"] == RACE)
            taken |= {seed for seed, count in players.items() if count >= HEAT}
        seed = next(seed for seed in itertools.count(candidate.plan.seed) if seed not in taken)
        return await history.play(replace(candidate.plan, canary=stage == CHECK), candidate.name, stage, seed, block)

    def _needs_pilot(self) -> bool:
        """Every candidate plays the first seed for as long as the first did, so that length is found beforehand."""
        stages = [each.row["stage"] for each in self.history.rounds]
        if self.history.options.round or RACE in stages or stages.count(PILOT) >= MOST_PILOTS:
            return False
        return self.history.duration_s() > GROWTH * max(
            (each.row["duration_s"] for each in self.history.rounds), default=0
        )

    def _conc(self, at: int) -> int:
        return self.candidates[at].plan.conc

    @cached_property
    def _shared(self) -> Floats:
        return shared_values([(*each.knobs.values(), each.plan.conc) for each in self.candidates])


def _counts(played: Round) -> bool:
    return played.row["stage"] not in (CHECK, PILOT) and not (played.unusable or played.lost)
