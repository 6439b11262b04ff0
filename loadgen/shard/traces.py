"""A shard's traces, asked of the coordinator, so that the timing loop only unpickles."""

import pickle
import weakref
from collections import deque
from collections.abc import Callable

from loadgen.model import Trace

KEPT_TRACES = 64


class TraceCache:
    """The traces that a shard is playing or has just played. Lanes that play one trace share it."""

    def __init__(self, size: int, ask: Callable[[int], None]) -> None:
        self.size = size
        self._ask = ask
        self._held: weakref.WeakValueDictionary[int, Trace] = weakref.WeakValueDictionary()
        self._recent: deque[Trace] = deque(maxlen=KEPT_TRACES)
        self._waiting: dict[int, list[Callable[[Trace], None]]] = {}

    def get(self, position: int, then: Callable[[Trace], None]) -> None:
        if (trace := self._held.get(position)) is not None:
            then(trace)
        elif position in self._waiting:
            self._waiting[position].append(then)
        else:
            self._waiting[position] = [then]
            self._ask(position)

    def receive(self, position: int, packed: bytes) -> None:
        if waiting := self._waiting.pop(position, None):
            trace = self._held[position] = pickle.loads(packed)
            self._recent.append(trace)
            for then in waiting:
                then(trace)
