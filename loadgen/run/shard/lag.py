"""A shard's watch on itself: how late its event loop runs, and what it costs."""

import asyncio
import resource
import sys
import time
from collections import Counter, deque
from time import monotonic_ns

from loadgen.base.clock import NS_PER_MS, NS_PER_S
from loadgen.results.folder.lines import AuditLine

TICK_NS = 20 * NS_PER_MS  # each tick is a wake-up, which costs as much as several tokens
STALL_NS = 2 * NS_PER_MS  # the loop's timers have steps of 1 ms, so less is noise
BUCKET_NS = 100_000
RECENT_STALLS = 256


class LagWatch:
    """Ticks on the event loop, and notes how late each tick is."""

    def __init__(self, anchor_ns: int) -> None:
        self._anchor_ns = anchor_ns
        self._loop = asyncio.get_running_loop()
        self._lags: Counter[int] = Counter()
        self._stalls: list[tuple[int, int]] = []
        self._recent: deque[tuple[int, int]] = deque(maxlen=RECENT_STALLS)  # each stall's end and length
        self._due_ns = monotonic_ns()
        self._tick()

    def take(self, gaps: list[tuple[int, int]]) -> AuditLine:
        """One line of the shard's audit: what happened since the last."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        lags, stalls, self._lags, self._stalls = self._lags, self._stalls, Counter(), []
        return {
            "ns": monotonic_ns() + self._anchor_ns,
            "anchor_ns": self._anchor_ns,
            "tick_ns": TICK_NS,
            "cpu_s": time.process_time(),
            "peak_bytes": peak if sys.platform == "darwin" else peak * 1024,
            "lag_us": [(bucket * BUCKET_NS // 1000, count) for bucket, count in lags.items()],
            "stalls": stalls,
            "gaps": gaps,
        }

    def stalled_ns(self, since_ns: int) -> int:
        """At the most: a stall may have begun at any moment after the tick before it. One that still lasts counts."""
        overdue_ns = monotonic_ns() - self._due_ns
        total_ns = overdue_ns + TICK_NS if overdue_ns > STALL_NS else 0
        for end_ns, lag_ns in reversed(self._recent):
            if end_ns < since_ns:
                break
            total_ns += lag_ns + TICK_NS
        return total_ns

    def close(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        now = monotonic_ns()
        lag_ns = max(0, now - self._due_ns)
        self._lags[lag_ns // BUCKET_NS] += 1
        if lag_ns > STALL_NS:
            self._recent.append((now, lag_ns))
            self._stalls.append((self._due_ns + self._anchor_ns, lag_ns))
        self._due_ns = now + TICK_NS
        self._timer: asyncio.TimerHandle = self._loop.call_later(TICK_NS / NS_PER_S, self._tick)
