"""A shard's sessions and traces, asked of the coordinator, so that the timing loop only unpickles."""

import pickle
import weakref
from collections import deque
from collections.abc import Callable

from loadgen.base.model import Trace
from loadgen.load.schedule.cursor import Cursor
from loadgen.run.shard.assignment import Assignment
from loadgen.run.shard.messages import SessionsDrawn, SessionsWanted, TraceWanted

KEPT_TRACES = 64


class TraceCache:
    """The traces that a shard is playing or has just played. Lanes that play one trace share it."""

    def __init__(self, assignment: Assignment, ask: Callable[[TraceWanted | SessionsWanted], None]) -> None:
        self.size = assignment.corpus_size
        self.owns_cursor = assignment.share.shards == 1
        self._ask = ask
        self._own_cursor = Cursor(assignment.plan.conc)
        self._drawing: deque[Callable[[range], None]] = deque()
        self._held: weakref.WeakValueDictionary[int, Trace] = weakref.WeakValueDictionary()
        self._recent: deque[Trace] = deque(maxlen=KEPT_TRACES)
        self._waiting: dict[int, list[Callable[[Trace], None]]] = {}

    def draw(self, count: int, then: Callable[[range], None]) -> None:
        if self.owns_cursor:
            then(self._own_cursor.draw(count))
        else:
            self._drawing.append(then)
            self._ask(SessionsWanted(count))

    def get(self, position: int, then: Callable[[Trace], None]) -> None:
        if (trace := self._held.get(position)) is not None:
            then(trace)
        elif position in self._waiting:
            self._waiting[position].append(then)
        else:
            self._waiting[position] = [then]
            self._ask(TraceWanted(position))

    def receive(self, position: int, packed: bytes) -> None:
        if waiting := self._waiting.pop(position, None):
            trace = self._unpack(position, packed)
            for then in waiting:
                then(trace)

    def receive_drawn(self, drawn: SessionsDrawn) -> None:
        if drawn.packed is not None:
            self._unpack(drawn.numbers[0] % self.size, drawn.packed)
        self._drawing.popleft()(drawn.numbers)

    def _unpack(self, position: int, packed: bytes) -> Trace:
        trace: Trace | None = self._held.get(position)
        if trace is None:
            trace = self._held[position] = pickle.loads(packed)
            self._recent.append(trace)
        return trace
