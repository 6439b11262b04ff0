"""Monotonic time, and the timeline whose timers can be brought forward over idle gaps."""

import heapq
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

NS_PER_S = 1_000_000_000
NS_PER_MS = 1_000_000
TIMER_STEP_S = 0.001  # of uvloop's timers
GAP_BUCKETS_PER_E = 50  # so a bucket is 2% wide
ANCHOR_NS = time.time_ns() - time.monotonic_ns()
"""Added to a monotonic stamp to place it in the epoch. Taken once, so a stepped wall clock bends no latency."""


def epoch_ns() -> int:
    return time.monotonic_ns() + ANCHOR_NS


def to_ns(seconds: float) -> int:
    return round(seconds * NS_PER_S)


def gap_bucket(gap_ns: int) -> int:
    return round(math.log(max(1, gap_ns)) * GAP_BUCKETS_PER_E)


def bucket_gap_s(bucket: int) -> float:
    return math.exp(bucket / GAP_BUCKETS_PER_E) / NS_PER_S


@dataclass(slots=True)
class Timer:
    """An action that is due at a time. An idle skip brings it forward only if it is movable."""

    due_ns: int
    action: Callable[[int], None] | None  # told when it was due; None once fired or cancelled
    movable: bool

    def cancel(self) -> None:
        self.action = None


class Timeline:
    """Timers on a clock that it is given. Its owner calls `fire` when `next_due_ns` has come."""

    def __init__(self, now_ns: Callable[[], int], on_earlier: Callable[[], None] = lambda: None) -> None:
        self.now_ns = now_ns
        self._on_earlier = on_earlier
        self._heap: list[tuple[int, int, Timer]] = []
        self._count = 0
        self._sweep_at = 1024

    def at(self, due_ns: int, action: Callable[[int], None], *, movable: bool = True) -> Timer:
        timer = Timer(due_ns, action, movable)
        self._push(timer)
        return timer

    def next_due_ns(self) -> int | None:
        heap = self._heap
        while heap and not self._live(heap[0]):
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def movable(self) -> list[Timer]:
        return [entry[2] for entry in self._heap if entry[2].movable and self._live(entry)]

    def bring_forward(self, timers: Iterable[Timer], by_ns: int) -> None:
        now = self.now_ns()
        for timer in timers:
            due_ns = max(now, timer.due_ns - by_ns)
            if due_ns < timer.due_ns:
                timer.due_ns = due_ns
                self._push(timer)

    def fire(self) -> None:
        now = self.now_ns()
        while (due_ns := self.next_due_ns()) is not None and due_ns <= now:
            timer = heapq.heappop(self._heap)[2]
            action, timer.action = timer.action, None
            assert action is not None
            action(due_ns)

    def _push(self, timer: Timer) -> None:
        if len(self._heap) > self._sweep_at:  # cancelled timers must not pile up with the request count
            self._heap[:] = sorted(filter(self._live, self._heap))
            self._sweep_at = 2 * len(self._heap) + 1024
        self._count += 1
        heapq.heappush(self._heap, (timer.due_ns, self._count, timer))
        if self._heap[0][2] is timer:
            self._on_earlier()

    @staticmethod
    def _live(entry: tuple[int, int, Timer]) -> bool:
        return entry[2].action is not None and entry[0] == entry[2].due_ns
