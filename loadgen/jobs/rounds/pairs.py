"""Playing two servers in pairs of rounds, in the order A B B A, with a new seed for each pair."""

from collections.abc import Callable
from dataclasses import dataclass

from loadgen.jobs.rounds.history import History, Round
from loadgen.plan.options import Plan
from loadgen.results.comparison.paired import Pair
from loadgen.results.verdict.fault import RunFault

MOST_UNUSABLE = 3  # pairs, once they are also most of the pairs


@dataclass(frozen=True)
class Match:
    """The pairs of two sides, within a job's history.

    Where a server must be started, a block is one start of each: the first side plays several seeds, and then the
    second plays the same ones.
    """

    history: History
    plans: dict[str, Plan]  # by side, the baseline first
    stage: str
    first_seed: int

    def rounds(self) -> list[list[Round]]:
        return [self.history.of(side, self.stage) for side in self.plans]

    def pairs(self) -> list[Pair]:
        """A pair is left out whole if either round says nothing about its server."""
        both = zip(*self.rounds(), strict=False)
        usable = [(a, b) for a, b in both if not (a.unusable or b.unusable or a.lost or b.lost)]
        samples = [(a.outcome.sample, b.outcome.sample, a.row["block"]) for a, b in usable]
        return [Pair(a.shared_with(b), b.shared_with(a), block) for a, b, block in samples]

    def is_spent(self) -> bool:
        """Whether the budget has room for no more pairs."""
        return self._next() is None

    def losses(self) -> dict[str, RunFault]:
        return {each.row["side"]: each.lost for side in self.rounds() for each in side if each.lost}

    def trouble(self) -> str | None:
        """Why more rounds would be in vain: a fault of the set-up or the client has stopped one, or keeps coming."""
        faulty = [each for side in self.rounds() for each in side if each.unusable and not each.lost]
        left_out = len({each.row["seed"] for each in faulty})
        for each in faulty:
            if each.outcome.stopped or left_out >= max(MOST_UNUSABLE, len(self.pairs())):
                return f"{each.row['folder']}: {each.unusable and each.unusable.reason}"
        return None

    async def play(self, is_decided: Callable[[], bool]) -> None:
        """Until that, a loss, trouble, or the end of the budget."""
        while not (self.trouble() or is_decided()) and (step := self._next()) is not None:
            side, block = step
            seed = self.first_seed + len(self.history.of(side, self.stage))
            if await self.history.play(self.plans[side], side, self.stage, seed, block) is None:
                return

    def _next(self) -> tuple[str, int] | None:
        history, (a, b), (of_a, of_b) = self.history, self.plans, self.rounds()
        if losses := self.losses():
            # The other side must show that it can bear this load, or the comparison has no winner.
            others = [side for side in self.plans if side not in losses and not history.of(side, self.stage)]
            return (others[0], history.rounds[-1].row["block"]) if others else None
        if not (of_a or of_b):
            return a, len(history.rounds)
        last = [each.row for each in history.rounds if each.row["stage"] == self.stage][-1]
        start_s, round_s = history.start_s(), history.round_s()
        if len(of_a) == len(of_b):
            starts = sum(plan.serve is not None for plan in self.plans.values())
            return (last["side"], last["block"] + 1) if history.left_s >= starts * start_s + 2 * round_s else None
        leading, trailing = (a, b) if len(of_a) > len(of_b) else (b, a)
        lead = abs(len(of_a) - len(of_b))
        # A start is used for as long as it took, as far as the budget lets each side be started twice.
        worth_s = min(start_s, history.options.budget / 4 - start_s - round_s)
        goes_on = last["side"] == leading and lead * round_s < worth_s
        return leading if goes_on and history.left_s >= start_s + (lead + 2) * round_s else trailing, last["block"]
