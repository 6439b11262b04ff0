"""The open loop: sessions that start at given times."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from loadgen.base.clock import Timeline, to_ns
from loadgen.base.model import Trace
from loadgen.load.schedule.player import UNKNOWN_TRACE, Player, TraceSource
from loadgen.load.schedule.session import Dispatch, Session, SessionSlot
from loadgen.plan.options import Plan

PREFETCH_ARRIVALS = 32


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
        self._sessions: dict[int, Session] = {}  # by number
        self._admitted: dict[int, tuple[int, int]] = {}  # those whose trace has not come: when due, and how long held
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
        return super().spent() or (self.measuring and not self._ahead and not self._sessions and not self._admitted)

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
            self._admitted[number] = due_ns, max(0, self._freed_ns - due_ns)
            self.traces.get(number % self.traces.size, partial(self._begin, number))
            del held  # kept until now, so that the source still had the trace
            self._look_ahead()

    def _begin(self, number: int, trace: Trace) -> None:
        due_ns, held_ns = self._admitted.pop(number)
        session = self._sessions[number] = Session(
            trace, SessionSlot(number, None, 0), self, partial(self._leave, number)
        )
        session.held_ns = held_ns
        session.play(due_ns)

    def _leave(self, number: int) -> None:
        if not self._free:
            self._freed_ns = self.timeline.now_ns()
        self._free += 1
        del self._sessions[number]
        self._admit()

    def _overdue(self) -> Iterator[Dispatch]:
        found = [dispatch for session in self._sessions.values() for dispatch in session.overdue(self.stopped_ns)]
        for number, (due_ns, held_ns) in self._admitted.items():
            found.append(self._opening(UNKNOWN_TRACE, SessionSlot(number, None, 0), due_ns, held_ns))
        return itertools.chain(found, self._backlog(self._free, min(self._freed_ns, self.stopped_ns)))

    def _backlog(self, free: int, freed_ns: int) -> Iterator[Dispatch]:
        """The arrivals that were not admitted. The first `free` had a place, and the cap held the others to the end."""
        later: Iterator[tuple[int, float, list[Trace]]] = ((number, t, []) for number, t in self._arrivals)
        for place, (number, t, loaded) in enumerate(itertools.chain(self._ahead, later)):
            due_ns = self._origin_ns + to_ns(t)
            if due_ns >= self.stopped_ns:
                return
            held_ns = max(0, (freed_ns if place < free else self.stopped_ns) - due_ns)
            yield self._opening(loaded[0] if loaded else UNKNOWN_TRACE, SessionSlot(number, None, 0), due_ns, held_ns)
