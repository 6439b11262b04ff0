"""The one cursor from which all lanes take their later sessions, and a shard's draws from it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from loadgen.base.clock import NS_PER_MS
from loadgen.base.model import Trace
from loadgen.load.schedule.player import TraceSource

PACE_NS = 250 * NS_PER_MS
FAST_SESSIONS = 16  # within PACE_NS; from this pace on, a round trip for each session would cost throughput
LEAST_AHEAD, MOST_AHEAD, TURNS_AHEAD = 8, 256, 2000


class Cursor:
    """Numbers the sessions of a run. Session `n` plays the trace at `n` modulo the size of the corpus."""

    def __init__(self, lanes: int) -> None:
        self.next = lanes  # each lane's first session has the lane's number

    def draw(self, count: int) -> range:
        self.next += count
        return range(self.next - count, self.next)


@dataclass(slots=True)
class _Drawn:
    number: int
    trace: Trace | None = None
    taker: Callable[[int, Trace], None] | None = None


class SessionSource:
    """Gives one shard's vacant lanes their next sessions, in the cursor's order.

    A shard that shares the cursor draws when a lane falls vacant, since a session drawn ahead may never be played.
    It keeps a stock only while its sessions are very short, and uses that up before the end.
    """

    def __init__(self, source: TraceSource) -> None:
        self._source = source
        self._stock: deque[_Drawn] = deque()
        self._takers: deque[Callable[[int, Trace], None]] = deque()
        self._asked = 0  # drawn, but not yet answered
        self._taken_ns: deque[int] = deque()
        self._reserve = 0
        self._traces = self._turns = 0

    def take_numbered(self, number: int, taker: Callable[[int, Trace], None]) -> None:
        self._load(_Drawn(number, taker=taker))

    def take(self, taker: Callable[[int, Trace], None]) -> None:
        """Call `taker` with the next session's number and trace, now or once they have come."""
        self._takers.append(taker)
        self._serve()
        self.restock()

    def keep_pace(self, now_ns: int, left_ns: int, quota: int | None) -> None:
        """Note that a measured session has ended, with this much time and this many requests left to the run."""
        self._taken_ns.append(now_ns)
        while self._taken_ns[0] < now_ns - PACE_NS:
            self._taken_ns.popleft()
        pace = len(self._taken_ns)
        self._reserve = 0 if pace < FAST_SESSIONS else min(pace, pace * left_ns // (2 * PACE_NS))
        if quota is not None:
            self._reserve = min(self._reserve, quota // 2)

    def restock(self) -> None:
        reserve = max(self._reserve, self._lookahead())
        spare = len(self._stock) + self._asked - len(self._takers)
        if spare < reserve - reserve // 4:
            self._asked += reserve - spare
            self._source.draw(reserve - spare, self._receive)

    def _lookahead(self) -> int:
        """A shard that has the cursor to itself keeps the next traces at hand: more of them, the shorter they are."""
        if not (self._source.owns_cursor and self._turns):
            return 0
        return min(max(LEAST_AHEAD, TURNS_AHEAD * self._traces // self._turns), MOST_AHEAD, self._source.size)

    def _receive(self, numbers: range) -> None:
        self._asked -= len(numbers)
        for drawn in map(_Drawn, numbers):
            self._stock.append(drawn)
            self._load(drawn)
        self._serve()

    def _serve(self) -> None:
        while self._takers and self._stock:
            drawn = self._stock.popleft()
            drawn.taker = self._takers.popleft()
            if drawn.trace is not None:
                drawn.taker(drawn.number, drawn.trace)

    def _load(self, drawn: _Drawn) -> None:
        self._source.get(drawn.number % self._source.size, partial(self._loaded, drawn))

    def _loaded(self, drawn: _Drawn, trace: Trace) -> None:
        drawn.trace = trace
        self._traces += 1
        self._turns += sum(len(stream.turns) for stream in trace.streams)
        if drawn.taker is not None:
            drawn.taker(drawn.number, trace)
