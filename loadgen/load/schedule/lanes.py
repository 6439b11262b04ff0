"""The closed loop: lanes, their warm-up and its hand-over."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from loadgen.base.clock import Timeline, to_ns
from loadgen.base.model import Trace
from loadgen.load.schedule.cursor import SessionSource
from loadgen.load.schedule.player import UNKNOWN_TRACE, Player, TraceSource
from loadgen.load.schedule.session import Dispatch, Session, SessionSlot
from loadgen.load.schedule.starts import start_ms
from loadgen.plan.options import SYSTEM_IDLE_CAP_S, Plan

SessionOrder = Mapping[tuple[int, int], int]
"""The number of the session that a lane plays in each generation."""


def lead_cap_ns(plan: Plan) -> int:
    """The priming requests are spread over no more than this."""
    return to_ns(SYSTEM_IDLE_CAP_S / plan.speedup)


class _Primer(NamedTuple):
    lead_ns: int
    session: Session
    stream: int


class _Lane:
    def __init__(self, number: int, warm_turns: int) -> None:
        self.number, self.warm_turns = number, warm_turns
        self.generation = 0
        self.session: Session | None = None
        self.troubled = False
        self.due_ns = 0  # of its next session, while it has none


class Lanes(Player):
    """A closed loop: each lane starts its next session when the last has ended."""

    def __init__(
        self,
        plan: Plan,
        timeline: Timeline,
        traces: TraceSource,
        send: Callable[[Dispatch], None],
        quota: int | None,
        numbers: Sequence[int],
        start_of: Callable[[int, Trace], float | None] | None = None,
        order: SessionOrder | None = None,
    ) -> None:
        """Lanes take traces from the cursor, where `order` names none.

        `start_of` replaces the seeded instant; None from it plays the whole trace.
        """
        super().__init__(plan, timeline, traces, send, quota)
        self._lanes = {number: _Lane(number, plan.warmup) for number in numbers}
        self._start_of = start_of or partial(start_ms, plan.seed, plan.start)
        self._sessions, self._order = SessionSource(traces), order or {}
        self._vacant = self._unopened = len(numbers)  # the latter have not had their first trace
        self._primers: list[_Primer] = []  # those that have no timer yet
        self._unprimed = self._longest_lead_ns = 0
        self._aligned_ns: int | None = None  # the moment that stands for every lane's start instant
        self._warming = False

    def warm_up(self) -> None:
        for lane in self._lanes.values():
            self._sessions.take_numbered(lane.number, partial(self._begin, lane))

    def longest_lead_ns(self) -> int | None:
        if self._unopened and self._longest_lead_ns < lead_cap_ns(self.plan):
            return None
        return self._longest_lead_ns

    def prime(self, longest_lead_ns: int) -> None:
        self._aligned_ns = self.timeline.now_ns() + longest_lead_ns
        self._time_primers()

    def primed(self) -> bool:
        return not (self._unopened or self._unprimed or self.in_flight)

    def play_warm_turns(self) -> None:
        self._warming = True
        for lane in self._lanes.values():
            if lane.session is not None:
                lane.session.advance()

    def warmed(self) -> bool:
        if not self._warming or self.in_flight or self._vacant:
            return False
        return not any(lane.warm_turns for lane in self._lanes.values())

    def earliest_offset_ns(self) -> int | None:
        offsets = (lane.session.earliest_offset_ns() for lane in self._lanes.values() if lane.session)
        return min((offset for offset in offsets if offset is not None), default=None)

    def measure(self, shift_ns: int) -> None:
        super().measure(shift_ns)
        origin_ns = self.timeline.now_ns() - shift_ns
        for lane in self._lanes.values():
            if lane.session is not None:
                lane.session.resume(origin_ns)

    def spent(self) -> bool:
        return super().spent() or (self.measuring and not self._lanes)

    def idle_for_ns(self) -> int | None:
        due_ns = 0 if self._vacant else min((timer.due_ns for timer in self.timeline.movable()), default=None)
        return None if due_ns is None else max(0, due_ns - self.timeline.now_ns())

    def ended(self, dispatch: Dispatch, outcome: str) -> None:
        assert dispatch.session.slot.lane is not None
        self._lanes[dispatch.session.slot.lane].troubled = outcome in ("failed", "overflowed")
        super().ended(dispatch, outcome)

    def _overdue(self) -> list[Dispatch]:
        found = []
        for lane in self._lanes.values():
            if lane.session is not None:
                found += lane.session.overdue(self.stopped_ns)
            elif lane.due_ns < self.stopped_ns:
                slot = SessionSlot(-1 - lane.number, lane.number, lane.generation)
                found.append(self._opening(UNKNOWN_TRACE, slot, lane.due_ns))
        return found

    def _begin(self, lane: _Lane, number: int, trace: Trace) -> None:
        if self._stopped:
            return
        self._vacant -= 1
        at_ms = None if lane.generation else self._start_of(lane.number, trace)
        slot = SessionSlot(number, lane.number, lane.generation)
        session = lane.session = Session(trace, slot, self, partial(self._recycle, lane), at_ms)
        if self.measuring:
            session.play(lane.due_ns)
            return
        if not lane.generation:
            self._open(session)
        session.warm_up(partial(self._grant, lane))

    def _open(self, session: Session) -> None:
        for stream, lead_ns in session.leads_ns().items():
            primer = _Primer(min(lead_ns, lead_cap_ns(self.plan)), session, stream)
            self._primers.append(primer)
            self._unprimed += 1
            self._longest_lead_ns = max(self._longest_lead_ns, primer.lead_ns)
        self._time_primers()
        self._unopened -= 1
        if not self._unopened:
            self._sessions.restock()

    def _time_primers(self) -> None:
        if self._aligned_ns is None:
            return
        for primer in self._primers:
            due_ns = max(self.timeline.now_ns(), self._aligned_ns - primer.lead_ns)
            self.timeline.at(due_ns, partial(self._send_primer, primer), movable=False)
        self._primers.clear()

    def _send_primer(self, primer: _Primer, due_ns: int) -> None:
        self._unprimed -= 1
        if not self._stopped:
            primer.session.prime(primer.stream, due_ns)

    def _grant(self, lane: _Lane) -> bool:
        if self._stopped or not self._warming or not lane.warm_turns:
            return False
        lane.warm_turns -= 1
        return True

    def _recycle(self, lane: _Lane) -> None:
        lane.session = None
        lane.generation += 1
        self._vacant += 1
        lane.due_ns = self.timeline.now_ns()
        if lane.troubled:
            lane.due_ns += self.failure_pause_ns
            self.timeline.at(lane.due_ns, lambda _: self._admit(lane), movable=False)
        else:
            self._admit(lane)

    def _admit(self, lane: _Lane) -> None:
        if self.spent():
            return
        if self.measuring:
            now_ns = self.timeline.now_ns()
            self._sessions.keep_pace(now_ns, self._deadline_ns - now_ns, self._quota)
        if (number := self._order.get((lane.number, lane.generation))) is not None:
            self._sessions.take_numbered(number, partial(self._begin, lane))
        else:
            self._sessions.take(partial(self._begin, lane))
