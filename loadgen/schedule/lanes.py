"""The closed loop: lanes, their warm-up and its hand-over."""

from collections.abc import Callable, Sequence
from functools import partial

from loadgen.clock import Timeline
from loadgen.model import Trace
from loadgen.plan import Plan
from loadgen.schedule.player import UNKNOWN_TRACE, Player, TraceSource
from loadgen.schedule.session import FAILURE_PAUSE_NS, Dispatch, Seat, Session
from loadgen.schedule.starts import start_ms, stride

PREFETCH_TURNS = 3


class _Lane:
    def __init__(self, number: int, warm_turns: int) -> None:
        self.number, self.warm_turns = number, warm_turns
        self.generation = 0
        self.session: Session | None = None
        self.upcoming: Trace | None = None  # only held, so that the source keeps it
        self.asked = False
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
    ) -> None:
        """Lanes take traces in order. `start_of` replaces the seeded instant; None from it plays the whole trace."""
        super().__init__(plan, timeline, traces, send, quota)
        self._lanes = {number: _Lane(number, plan.warmup) for number in numbers}
        self._start_of = start_of or partial(start_ms, plan.seed, plan.start)
        self._stride = stride(plan.conc, traces.size)
        self._vacant = len(numbers)

    def warm_up(self) -> None:
        for lane in self._lanes.values():
            self._admit(lane, self.timeline.now_ns())

    def warmed(self) -> bool:
        return not (self.in_flight or self._vacant or any(lane.warm_turns for lane in self._lanes.values()))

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

    def send(self, dispatch: Dispatch) -> None:
        super().send(dispatch)
        assert dispatch.session.seat.lane is not None
        lane = self._lanes[dispatch.session.seat.lane]
        if dispatch.session.unsent <= PREFETCH_TURNS and not lane.asked:
            lane.asked = True
            self.traces.get(self._position(lane, lane.generation + 1), partial(setattr, lane, "upcoming"))

    def ended(self, dispatch: Dispatch, outcome: str) -> None:
        assert dispatch.session.seat.lane is not None
        self._lanes[dispatch.session.seat.lane].troubled = outcome in ("failed", "overflowed")
        super().ended(dispatch, outcome)

    def _overdue(self) -> list[Dispatch]:
        found = []
        for lane in self._lanes.values():
            if lane.session is not None:
                found += lane.session.overdue(self.stopped_ns)
            elif lane.due_ns < self.stopped_ns:
                seat = Seat(lane.generation * self.plan.conc + lane.number, lane.number, lane.generation)
                found.append(self._opening(UNKNOWN_TRACE, seat, lane.due_ns))
        return found

    def _position(self, lane: _Lane, generation: int) -> int:
        return (lane.number + generation * self._stride) % self.traces.size

    def _admit(self, lane: _Lane, due_ns: int) -> None:
        self.traces.get(self._position(lane, lane.generation), partial(self._begin, lane, due_ns))

    def _begin(self, lane: _Lane, due_ns: int, trace: Trace) -> None:
        if self._stopped:
            return
        self._vacant -= 1
        seat = Seat(lane.generation * self.plan.conc + lane.number, lane.number, lane.generation)
        at_ms = None if lane.generation else self._start_of(lane.number, trace)
        lane.session = Session(trace, seat, self, partial(self._recycle, lane), at_ms)
        lane.upcoming, lane.asked = None, False
        if self.measuring:
            lane.session.play(due_ns)
        else:
            lane.session.warm_up(partial(self._grant, lane), due_ns)

    def _grant(self, lane: _Lane) -> bool:
        if self._stopped or not lane.warm_turns:
            return False
        lane.warm_turns -= 1
        return True

    def _recycle(self, lane: _Lane) -> None:
        lane.session = None
        lane.generation += 1
        self._vacant += 1
        lane.due_ns = self.timeline.now_ns()
        if lane.troubled:
            lane.due_ns += FAILURE_PAUSE_NS
            self.timeline.at(lane.due_ns, partial(self._admit, lane), movable=False)
        elif not self.spent():
            self._admit(lane, lane.due_ns)
