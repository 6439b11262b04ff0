"""A shard's side of the run control: the orders that it obeys and the status that it gives."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.base.clock import to_ns
from loadgen.base.model import Failure, Reply
from loadgen.load.schedule.player import Player
from loadgen.load.schedule.session import Dispatch

UNSENT_BATCH = 1000  # between batches the shard reports, so that a long backlog is not taken for silence
UNSENT = Failure("unsent", "it was due, but had not left when sending stopped")


@dataclass
class Status:
    """How things stand in one shard."""

    orders_seen: int = 0
    in_flight: int = 0
    lead_ns: int | None = None  # the longest lead of its priming requests, once known
    primed: bool = False
    warmed: bool = False
    offset_ns: int | None = None  # once warmed: how soon its first stream would resume
    idle_for_ns: int | None = None
    measuring: bool = False
    spent: bool = False  # it will send nothing more
    finished: bool = False
    warmup_outcomes: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)  # of the measured phase
    fatal: str | None = None  # a root turn failed in warm-up


class Prime(NamedTuple):
    """Send the priming requests. Those with this lead, the longest in any shard, go at once."""

    lead_ns: int


class PlayWarmTurns(NamedTuple):
    """Every priming request has returned, so the lanes play their warm-up turns."""


class Measure(NamedTuple):
    """End the warm-up. Every stream resumes this much before its recorded offset."""

    shift_ns: int


class SkipIdle(NamedTuple):
    """Nothing is in flight anywhere, so every wait is shortened by this."""

    by_ns: int


class StopSending(NamedTuple):
    """Send no more, and cancel what is still in flight after the grace period."""

    grace_ns: int


Order = Prime | PlayWarmTurns | Measure | SkipIdle | StopSending


class ShardControl:
    """A shard's side: obeys orders, keeps the duration and the grace period, and states how things stand."""

    def __init__(
        self, player: Player, cancel_all: Callable[[], None], on_unsent: Callable[[Dispatch, Reply], None]
    ) -> None:
        """`on_unsent` hears of each turn that fell due and never left, once no reply is left to be timed."""
        self.player = player
        self._cancel_all, self._on_unsent = cancel_all, on_unsent
        self._status = Status()

    def obey(self, order: Order) -> None:
        player, timeline = self.player, self.player.timeline
        self._status.orders_seen += 1
        match order:
            case Prime(lead_ns):
                player.prime(lead_ns)
            case PlayWarmTurns():
                player.play_warm_turns()
            case Measure(shift_ns):
                player.measure(shift_ns)
                ends_ns = timeline.now_ns() + to_ns(player.plan.duration)
                timeline.at(ends_ns, lambda _: self._stop(to_ns(player.plan.grace)), movable=False)
            case StopSending(grace_ns):
                self._stop(grace_ns)
            case SkipIdle(by_ns) if not player.in_flight:
                timeline.bring_forward(timeline.movable(), by_ns)

    def count(self, warmup: bool, root: bool, outcome: str, message: str) -> None:
        if not warmup:
            self._status.outcomes[outcome] += 1
            return
        self._status.warmup_outcomes[outcome] += 1
        if root and outcome == "failed":
            self._status.fatal = self._status.fatal or message

    def status(self) -> Status:
        status, player = self._status, self.player
        idle = not player.in_flight
        status.in_flight = player.in_flight
        status.measuring, status.spent = player.measuring, player.spent()
        status.finished = idle and status.spent and self._account_for_unsent()
        if not status.primed:
            status.lead_ns, status.primed = player.longest_lead_ns(), player.primed()
        if not status.warmed and player.warmed():
            status.warmed, status.offset_ns = True, player.earliest_offset_ns()
        status.idle_for_ns = player.idle_for_ns() if idle and player.measuring else None
        return status

    def _account_for_unsent(self) -> bool:
        """Tell of the next batch, and say whether it was the last."""
        player = self.player
        player.stop()
        batch = list(itertools.islice(player.unsent, UNSENT_BATCH))
        for dispatch in batch:
            self._status.outcomes["unsent"] += 1
            self._on_unsent(dispatch, Reply(sent_ns=player.stopped_ns, end_ns=player.stopped_ns, error=UNSENT))
        if len(batch) < UNSENT_BATCH:
            return True
        player.timeline.at(player.timeline.now_ns(), lambda _: None, movable=False)  # a status follows every timer
        return False

    def _stop(self, grace_ns: int) -> None:
        self.player.stop()
        timeline = self.player.timeline
        timeline.at(timeline.now_ns() + grace_ns, lambda _: self._cancel_all(), movable=False)
