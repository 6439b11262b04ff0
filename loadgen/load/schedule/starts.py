"""What the seed decides: where each lane's first session starts, and when sessions arrive."""

import hashlib
import itertools
import random
from collections.abc import Iterator

import numpy as np

from loadgen.base.model import Trace


def start_ms(seed: int, ratios: tuple[float, float], lane: int, trace: Trace) -> float:
    """The instant t* of a lane's first trace. It is never past the last request, so there is always a turn to send."""
    times = [turn.t * 1e3 for stream in trace.streams for turn in stream.turns]
    first, last = min(times), max(times)
    low, high = (first + ratio * (last - first) for ratio in ratios)
    digest = hashlib.sha256(f"{seed}:{trace.id}:{lane}".encode()).digest()
    instant = np.random.default_rng(int.from_bytes(digest[:8], "big")).uniform(low, high) if low < high else low
    return min(float(instant), last)


def arrival_times(rate: float, arrival: str, burst: int, seed: int) -> Iterator[float]:
    rng = random.Random(seed)
    t = 0.0
    while True:
        yield from itertools.repeat(t, burst)
        t += rng.expovariate(rate / burst) if arrival == "poisson" else burst / rate
