"""What lanes and arrivals have in common: when sending is allowed, and what was left unsent when it stopped."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from loadgen.base.clock import Timeline, to_ns
from loadgen.base.model import Stream, Trace, Turn
from loadgen.load.schedule.session import Dispatch, Session, SessionSlot
from loadgen.plan.options import Plan

MAX_UNSENT = 100_000
"""The most turns that one shard records as unsent. An open loop's backlog has no other bound."""
UNKNOWN_TRACE = Trace("", 64, (Stream("", (Turn((), 0.0, None, 0, 0, ()),)),))
"""Stands in the record of a session that fell due before its trace had come."""


class TraceSource(Protocol):
    """The corpus by position, and the run's cursor over it."""

    size: int
    owns_cursor: bool  # no other shard draws from it, so drawing ahead changes no order

    def draw(self, count: int, then: Callable[[range], None]) -> None:
        """Call `then` with the cursor's next session numbers, now or once they have come."""

    def get(self, position: int, then: Callable[[Trace], None]) -> None:
        """Call `then` now, or once the trace has been parsed."""


class Player:
    """One shard's sessions. Whoever sends a dispatch reports its end to `ended`."""

    def __init__(
        self, plan: Plan, timeline: Timeline, traces: TraceSource, send: Callable[[Dispatch], None], quota: int | None
    ) -> None:
        self.plan, self.timeline, self.traces = plan, timeline, traces
        self.speedup, self.idle_cap_ns = plan.speedup, to_ns(plan.idle_cap / plan.speedup)
        self.failure_pause_ns = to_ns(plan.failure_pause)
        self.in_flight = 0
        self.measuring = False
        self._send = send
        self._quota = quota
        self._deadline_ns = 0
        self._stopped = False
        self.stopped_ns = 0  # when sending stopped, once it has
        self.unsent: Iterator[Dispatch] = iter(())  # the measured turns that were due by then and never left

    def may_send(self) -> bool:
        return not self._stopped and self._quota != 0 and self.timeline.now_ns() < self._deadline_ns

    def send(self, dispatch: Dispatch) -> None:
        self.in_flight += 1
        if self._quota and not dispatch.warmup:
            self._quota -= 1
        self._send(dispatch)

    def ended(self, dispatch: Dispatch, outcome: str) -> None:
        self.in_flight -= 1
        dispatch.session.ended(dispatch, outcome == "failed", outcome == "overflowed")

    def stop(self) -> None:
        if self._stopped:
            return
        self._stopped = True
        if self.measuring:
            self.stopped_ns = min(self.timeline.now_ns(), self._deadline_ns)
            most = MAX_UNSENT if self._quota is None else min(MAX_UNSENT, self._quota)
            self.unsent = itertools.islice(self._overdue(), most)

    def _overdue(self) -> Iterable[Dispatch]:
        """The turns that were due before `stopped_ns` and have not left."""
        raise NotImplementedError

    def _opening(self, trace: Trace, slot: SessionSlot, due_ns: int, held_ns: int = 0) -> Dispatch:
        """The first turn of a session that never began."""
        session = Session(trace, slot, self, lambda: None)
        session.held_ns = held_ns
        return Dispatch(session, 0, 0, list(trace.streams[0].turns[0].added), due_ns, False, 0)

    def warm_up(self) -> None:
        """Begin. Only lanes have a warm-up."""

    def longest_lead_ns(self) -> int | None:
        """The longest that a priming request precedes its lane's start instant; None while that is unknown."""
        return 0

    def prime(self, longest_lead_ns: int) -> None:
        """Send each priming request so that all lanes' start instants would fall `longest_lead_ns` from now."""

    def primed(self) -> bool:
        return True

    def play_warm_turns(self) -> None:
        """Go on, now that every shard's priming requests have returned."""

    def warmed(self) -> bool:
        return True

    def earliest_offset_ns(self) -> int | None:
        return None

    def measure(self, shift_ns: int) -> None:
        self.measuring = True
        self._deadline_ns = self.timeline.now_ns() + to_ns(self.plan.duration)

    def spent(self) -> bool:
        """Nothing more will be sent."""
        return self._stopped or (self.measuring and not self.may_send())

    def idle_for_ns(self) -> int | None:
        """With nothing in flight, how soon a turn is due; None if none is, or if waits may not be skipped."""
        return None
