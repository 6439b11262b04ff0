"""A shard's watch on itself: how late its event loop runs, and what it costs."""

import asyncio
import resource
import sys
import time
from collections import Counter
from time import monotonic_ns

from loadgen.clock import NS_PER_MS, NS_PER_S
from loadgen.model import Json

TICK_NS = 20 * NS_PER_MS  # each tick is a wake-up, which costs as much as several tokens
STALL_NS = 2 * NS_PER_MS  # the loop's timers have steps of 1 ms, so less is noise
BUCKET_NS = 100_000


class LagWatch:
    """Ticks on the event loop, and notes how late each tick is."""

    def __init__(self, anchor_ns: int) -> None:
        self._anchor_ns = anchor_ns
        self._loop = asyncio.get_running_loop()
        self._lags: Counter[int] = Counter()
        self._stalls: list[tuple[int, int]] = []
        self._due_ns = monotonic_ns()
        self._tick()

    def take(self) -> Json:
        """One line of the shard's audit: what happened since the last."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        lags, stalls, self._lags, self._stalls = self._lags, self._stalls, Counter(), []
        return {
            "ns": monotonic_ns() + self._anchor_ns,
            "anchor_ns": self._anchor_ns,
            "tick_ns": TICK_NS,
            "cpu_s": time.process_time(),
            "peak_bytes": peak if sys.platform == "darwin" else peak * 1024,
            "lag_us": [[bucket * BUCKET_NS // 1000, count] for bucket, count in lags.items()],
            "stalls": stalls,
        }

    def close(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        now = monotonic_ns()
        lag_ns = max(0, now - self._due_ns)
        self._lags[lag_ns // BUCKET_NS] += 1
        if lag_ns > STALL_NS:
            self._stalls.append((self._due_ns + self._anchor_ns, lag_ns))
        self._due_ns = now + TICK_NS
        self._timer: asyncio.TimerHandle = self._loop.call_later(TICK_NS / NS_PER_S, self._tick)
