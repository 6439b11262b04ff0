"""Admitting sessions: on lanes, or at arrival times. Also the warm-up and its hand-over."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from loadgen.clock import Timeline, to_ns
from loadgen.model import Trace
from loadgen.plan import Plan
from loadgen.schedule.session import FAILURE_PAUSE_NS, Dispatch, Seat, Session
from loadgen.schedule.starts import arrival_times, start_ms, stride

PREFETCH_TURNS = 3
PREFETCH_ARRIVALS = 32


class TraceSource(Protocol):
    """The corpus, by position."""

    size: int

    def get(self, position: int, then: Callable[[Trace], None]) -> None:
        """Call `then` now, or once the trace has been parsed."""


class Player:
    """One shard's sessions. Whoever sends a dispatch reports its end to `ended`."""

    def __init__(
        self, plan: Plan, timeline: Timeline, traces: TraceSource, send: Callable[[Dispatch], None], quota: int | None
    ) -> None:
        self.plan, self.timeline, self.traces = plan, timeline, traces
        self.speedup, self.idle_cap_ns = plan.speedup, to_ns(plan.idle_cap / plan.speedup)
        self.in_flight = 0
        self.measuring = False
        self._send = send
        self._quota = quota
        self._deadline_ns = 0
        self._stopped = False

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
        self._stopped = True

    def warm_up(self) -> None:
        """Begin. Only lanes have a warm-up."""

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


class _Lane:
    def __init__(self, number: int, warm_turns: int) -> None:
        self.number, self.warm_turns = number, warm_turns
        self.generation = 0
        self.session: Session | None = None
        self.upcoming: Trace | None = None  # only held, so that the source keeps it
        self.asked = False
        self.troubled = False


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
        if lane.troubled:
            self.timeline.at(self.timeline.now_ns() + FAILURE_PAUSE_NS, partial(self._admit, lane), movable=False)
        elif not self.spent():
            self._admit(lane, self.timeline.now_ns())


class Arrivals(Player):
    """An open loop: sessions start when they are due, or as soon after as the cap allows."""

    def __init__(
        self,
        plan: Plan,
        timeline: Timeline,
        traces: TraceSource,
        send: Callable[[Dispatch], None],
        quota: int | None,
        arrivals: Iterator[tuple[int, float]],
        cap: int,
    ) -> None:
        super().__init__(plan, timeline, traces, send, quota)
        self._arrivals, self._free = arrivals, cap
        self._ahead: deque[tuple[int, float, list[Trace]]] = deque()
        self._sessions = 0
        self._origin_ns = 0
        self._waiting = False
        self._freed_ns = 0

    def warm_up(self) -> None:
        self._look_ahead()

    def warmed(self) -> bool:
        return all(loaded for _, _, loaded in self._ahead)

    def measure(self, shift_ns: int) -> None:
        super().measure(shift_ns)
        self._origin_ns = self.timeline.now_ns()
        self._admit()

    def spent(self) -> bool:
        return super().spent() or (self.measuring and not self._ahead and not self._sessions)

    def _look_ahead(self) -> None:
        while len(self._ahead) < PREFETCH_ARRIVALS and (arrival := next(self._arrivals, None)):
            loaded: list[Trace] = []
            self._ahead.append((*arrival, loaded))
            self.traces.get(arrival[0] % self.traces.size, loaded.append)

    def _wake(self, _: int) -> None:
        self._waiting = False
        self._admit()

    def _admit(self) -> None:
        while self._ahead and self._free and not self._waiting and self.may_send():
            number, t, _ = self._ahead[0]
            due_ns = self._origin_ns + to_ns(t)
            if due_ns > self.timeline.now_ns():
                self._waiting = True
                self.timeline.at(due_ns, self._wake, movable=False)
                return
            held = self._ahead.popleft()
            self._free -= 1
            self._sessions += 1
            self.traces.get(number % self.traces.size, partial(self._begin, number, due_ns, self._freed_ns))
            del held  # kept until now, so that the source still had the trace
            self._look_ahead()

    def _begin(self, number: int, due_ns: int, freed_ns: int, trace: Trace) -> None:
        session = Session(trace, Seat(number, None, 0), self, self._leave)
        session.held_ns = max(0, freed_ns - due_ns)
        session.play(due_ns)

    def _leave(self) -> None:
        if not self._free:
            self._freed_ns = self.timeline.now_ns()
        self._free += 1
        self._sessions -= 1
        self._admit()


class Share(NamedTuple):
    """Which of a run's lanes or arrivals are one shard's: every `shards`th, from number `shard`."""

    shard: int = 0
    shards: int = 1

    def of(self, total: int) -> range:
        return range(self.shard, total, self.shards)


def player_for(
    plan: Plan,
    share: Share,
    recorded_times: list[float] | None,
    timeline: Timeline,
    traces: TraceSource,
    send: Callable[[Dispatch], None],
) -> Player:
    """Arrivals if the plan has a rate or the corpus is an arrival log; else lanes."""
    lanes, quota = share.of(plan.conc), None
    if plan.rate is not None:
        times = arrival_times(plan.rate, plan.arrival, plan.burst, plan.seed)
    elif recorded_times is not None:
        times = (t / plan.speedup for t in recorded_times)
    else:
        if plan.requests is not None:
            rounds, rest = divmod(plan.requests, plan.conc)
            quota = rounds * len(lanes) + len(share.of(rest))
        return Lanes(plan, timeline, traces, send, quota, lanes)
    if plan.requests is not None:
        quota = len(share.of(plan.requests))
    arrivals = itertools.islice(enumerate(times), share.shard, None, share.shards)
    return Arrivals(plan, timeline, traces, send, quota, arrivals, len(lanes))
