"""The rounds that a job has played. What to play next follows from these alone, so a job resumes by reading them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, TypedDict

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.base.reasons import Stop
from loadgen.plan import values as v
from loadgen.plan.declare import Trait, option, read_fields
from loadgen.plan.options import Plan
from loadgen.results.comparison.paired import RoundSample, figure_of
from loadgen.results.schema import Summary
from loadgen.results.verdict.fault import RunFault

FIRST_ROUND_S, SHORTEST_ROUND_S = 10.0, 3.0
LEAST_ROUNDS = 24  # No round is so long that fewer would fit the budget.
ROUND_REQUESTS, STEADY_LATENCIES = 20, 4
"""A round has this many requests. It shows queues and cache misses that build up once it lasts this many P90 E2ELs."""
SHORT_PAIRS, GROWTH = 6, 1.25
DEFAULTS: Json = {"warmup": 0, "shuffle": True}
"""Priming alone fills each lane's context, and further warm-up turns would take longer than the round."""


@dataclass(frozen=True)
class RoundOptions:
    """The options that `ab` and `tune` have beside their plan."""

    # fmt: off
    margin: float = option("rounds", 0.05, v.share, "SHARE", "a smaller change does not matter (default: 5%)",
        Trait.COMMON)
    budget: float = option("rounds", 1800.0, v.some_seconds, "TIME",
        "the most time to spend, with starts and warm-ups (default: 30m)", Trait.COMMON)
    round: float | None = option("rounds", None, v.some_seconds, "TIME",
        "how long each round measures (default: as suits the workload)")
    resume: bool = option("rounds", False, v.switch, "", "go on with the rounds in --out; --budget counts those too")
    # fmt: on


def round_options(own: Json, options: Json) -> tuple[RoundOptions, Json]:
    """Also gives the plan's options, less a `duration`, which can only mean the length of a round."""
    options = {name: value for name, value in options.items() if value is not None}
    if (duration := options.pop("duration", None)) is not None:
        if own.get("round") is not None:
            raise InputError("--round and --duration are two names for one option; --budget is the time in all")
        own = own | {"round": duration}
    return RoundOptions(**read_fields(RoundOptions, own)), DEFAULTS | options


class RoundRow(TypedDict):
    """One round, as `ab.json` and `tune.json` list it."""

    folder: str  # an ordinary run, below the job's folder
    side: str
    stage: str  # A pair's two rounds have the same stage and seed.
    seed: int
    block: int  # The rounds of one side that share a start of its server have the same number.
    duration_s: float
    cost_s: float  # with its warm-up, its last replies, and `start_s`
    start_s: float  # 0 unless a server was started for it
    exit: str | None  # how the server ended, if it did so by itself


class Outcome(NamedTuple):
    """How a round went."""

    sample: RoundSample
    fault: RunFault | None = None
    stopped: bool = False  # by that fault, and not only judged by it afterwards
    summary: Summary | None = None


class Round(NamedTuple):
    """A round that was played."""

    row: RoundRow
    outcome: Outcome

    @property
    def lost(self) -> RunFault | None:
        """Why its server is out: it exited, broke down or gave wrong answers."""
        fault = self.outcome.fault
        if self.row["exit"]:
            return RunFault("breakdown", "server_died", self.row["exit"])
        if fault is None or not (self.outcome.stopped or fault.code == "corrupt_output"):
            return None
        return fault if fault.blame == "breakdown" or fault.code == "unhealthy" else None

    @property
    def unusable(self) -> RunFault | None:
        """Why its figures say nothing about its server. Overflows are counted among the errors."""
        fault = self.outcome.fault
        if fault is None or fault.by_load or (fault.code == "context_overflow" and not self.outcome.stopped):
            return None
        return fault


class PlayedRound(NamedTuple):
    """What a testbed gives back."""

    outcome: Outcome
    cost_s: float
    start_s: float = 0.0
    exit: str | None = None


class Testbed(Protocol):
    """How a job reaches its servers, real or virtual."""

    @property
    def stopped(self) -> Stop | None: ...

    async def play(self, plan: Plan, folder: str, fresh: bool) -> PlayedRound:
        """With `fresh`, a server that we start is started anew."""


@dataclass
class History:
    """Plays rounds on a testbed, and keeps them."""

    testbed: Testbed
    options: RoundOptions
    rounds: list[Round] = field(default_factory=list)
    steady: bool = False  # Rounds have their steady length from the start.
    finished: bool = False  # The job has come to its own end.
    on_round: Callable[[], object] = lambda: None

    @property
    def spent_s(self) -> float:
        return sum(each.row["cost_s"] for each in self.rounds)

    @property
    def left_s(self) -> float:
        return self.options.budget - self.spent_s

    def start_s(self) -> float:
        """What a start of a server usually takes."""
        starts = [each.row["start_s"] for each in self.rounds if each.row["start_s"] and not each.lost]
        return float(np.median(starts)) if starts else 0.0

    def round_s(self) -> float:
        """What the next round may take, with its warm-up and its last replies."""
        extras = [row["cost_s"] - row["start_s"] - row["duration_s"] for row in (each.row for each in self._measured())]
        return self.duration_s() + max(0.0, float(np.percentile(extras or [0], 90)))

    def duration_s(self) -> float:
        """How long the next round should measure.

        Short pairs show a plain difference soonest, so the first few last one P90 E2EL. If that has not settled it,
        they grow to their steady length.
        """
        if self.options.round:
            return self.options.round
        longest_s = max(SHORTEST_ROUND_S, self.options.budget / LEAST_ROUNDS)
        if not (samples := [each.outcome.sample for each in self._measured()]):
            return min(FIRST_ROUND_S, longest_s)
        # P90 E2EL grows with the round until that is long enough, so only the longer rounds are asked.
        half_s = max(each.seconds for each in samples) / 2
        samples = [each for each in samples if each.seconds >= half_s]
        per_request_s = sum(each.seconds for each in samples) / max(1, sum(each.requests for each in samples))
        pairs = len({each.row["seed"] for each in self.rounds})
        latencies = STEADY_LATENCIES if self.steady else min(STEADY_LATENCIES, GROWTH ** max(0, pairs - SHORT_PAIRS))
        e2el_s = float(np.nan_to_num(figure_of("e2el.p90", samples)[0]))
        return math.ceil(min(longest_s, max(SHORTEST_ROUND_S, ROUND_REQUESTS * per_request_s, latencies * e2el_s)))

    def of(self, side: str, stage: str) -> list[Round]:
        return [each for each in self.rounds if (each.row["side"], each.row["stage"]) == (side, stage)]

    async def play(self, plan: Plan, side: str, stage: str, seed: int, block: int) -> Round | None:
        """It lasts as long as any earlier round on its seed. None if the job was stopped meanwhile."""
        same = [
            each.row["duration_s"] for each in self.rounds if (each.row["stage"], each.row["seed"]) == (stage, seed)
        ]
        duration_s, last = same[0] if same else self.duration_s(), self.rounds[-1].row if self.rounds else None
        fresh = last is None or (last["side"], last["block"]) != (side, block)
        folder = f"rounds/{len(self.rounds) + 1:03}_{side}"
        played = await self.testbed.play(replace(plan, seed=seed, duration=duration_s), folder, fresh)
        if self.testbed.stopped:
            return None
        row = RoundRow(
            folder=folder,
            side=side,
            stage=stage,
            seed=seed,
            block=block,
            duration_s=duration_s,
            cost_s=played.cost_s,
            start_s=played.start_s,
            exit=played.exit,
        )
        self.rounds.append(Round(row, played.outcome))
        self.on_round()
        return self.rounds[-1]

    def _measured(self) -> Sequence[Round]:
        return [each for each in self.rounds if each.outcome.sample.seconds and not each.outcome.stopped]
