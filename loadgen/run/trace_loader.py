"""Traces on demand. The coordinator parses them, so that a shard's timing loop only unpickles."""

import asyncio
import contextlib
import pickle
import queue
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence

from loadgen.base.errors import InputError
from loadgen.base.files import MB
from loadgen.run.process.priority import yield_cpu
from loadgen.workload.corpus import Corpus
from loadgen.workload.sessions.text import Count

KEPT_BYTES = 64 * MB
CHECKED_BYTES, CHECKED_TRACES = 4 * MB, 64


class TraceLoader:
    """Parses traces in a thread, and keeps the most recent ones pickled."""

    def __init__(self, corpus: Corpus, count: Count) -> None:
        self.corpus = corpus
        self.on_broken: Callable[[int, InputError], None] = lambda *_: None
        """Told of a trace that cannot be read. The next one is given in its place."""
        self.order: Sequence[int] = range(len(corpus))
        """For each position that a run asks for, the index of its trace."""
        self._count = count
        self._loop = asyncio.get_running_loop()
        self._kept: OrderedDict[int, bytes] = OrderedDict()
        self._size = 0
        self._wanted: deque[tuple[int, Callable[[bytes], None]]] = deque()
        self._ahead: deque[int] = deque()  # parsed only while nothing is wanted
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False ends the thread
        self._lock = threading.Lock()
        threading.Thread(target=self._serve, daemon=True).start()

    def check(self) -> None:
        """Parse as many traces as take a moment, so that most bad input is refused before any load."""
        corpus, size = self.corpus, 0
        if corpus.format != "weka":  # the other formats were parsed whole when they were opened
            return
        for index, position in enumerate(corpus.positions[:CHECKED_TRACES]):
            self._packed(index)
            if (size := size + corpus.spans[position].size) > CHECKED_BYTES:
                return

    def fetch(self, position: int, then: Callable[[bytes], None]) -> None:
        self._wanted.append((self.order[position], then))
        self._wake.put(True)

    def parsed(self, position: int) -> bytes | None:
        """The trace, if it can be had without a wait."""
        return self._kept.get(self.order[position])

    def prefetch(self, positions: Iterable[int]) -> None:
        """Parse these in spare time, in place of those named before."""
        self._ahead = deque(self.order[position] for position in positions if self.order[position] not in self._kept)
        if self._ahead:
            self._wake.put(True)

    def close(self) -> None:
        self._ahead = deque()
        self._wake.put(False)

    def _packed(self, position: int) -> bytes:
        with self._lock:
            if position not in self._kept:
                self._kept[position] = pickle.dumps(self.corpus.load(position, self._count), pickle.HIGHEST_PROTOCOL)
                self._size += len(self._kept[position])
            self._kept.move_to_end(position)
            while self._size > KEPT_BYTES and len(self._kept) > 1:
                self._size -= len(self._kept.popitem(last=False)[1])
            return self._kept[position]

    def _serve(self) -> None:
        yield_cpu()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while self._wake.get():
                while self._parse_one():
                    pass

    def _parse_one(self) -> bool:
        ahead = self._ahead
        if self._wanted:
            self._answer(*self._wanted.popleft())
        elif ahead:
            with contextlib.suppress(InputError):  # it is told if a lane reaches it
                self._packed(ahead.popleft())
        else:
            return False
        return True

    def _answer(self, position: int, then: Callable[[bytes], None]) -> None:
        for tried in (index % len(self.corpus) for index in range(position, position + len(self.corpus))):
            try:
                self._loop.call_soon_threadsafe(then, self._packed(tried))
                return
            except InputError as error:
                self._loop.call_soon_threadsafe(self.on_broken, tried, error)
