"""Which sessions a run plays, decided by the seed alone, so that any number of shards sends the same ones."""

import hashlib
import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from loadgen.model import Trace


class Start(NamedTuple):
    position: int  # of the trace in the corpus
    at_ms: float | None  # the instant t*; None plays the trace from its first turn


def first_sessions(
    lanes: int, size: int, load: Callable[[int], Trace], seed: int, ratios: tuple[float, float]
) -> list[Start]:
    """Lanes take traces in order. t* is never past the last request, so there is always a turn to send."""
    bounds: dict[int, tuple[str, float, float]] = {}
    starts = []
    for lane in range(lanes):
        if (position := lane % size) not in bounds:
            trace = load(position)
            times = [turn.t * 1e3 for stream in trace.streams for turn in stream.turns]
            bounds[position] = trace.id, min(times), max(times)
        name, first, last = bounds[position]
        low, high = (first + ratio * (last - first) for ratio in ratios)
        digest = hashlib.sha256(f"{seed}:{name}:{lane}".encode()).digest()
        instant = np.random.default_rng(int.from_bytes(digest[:8], "big")).uniform(low, high) if low < high else low
        starts.append(Start(position, min(float(instant), last)))
    return starts


def stride(lanes: int, size: int) -> int:
    """A lane's step through the corpus: near the lane count, and coprime with its size so as to meet every trace."""
    return next(step for step in itertools.count(lanes) if math.gcd(step, size) == 1)


def arrival_times(rate: float, arrival: str, burst: int, seed: int) -> Iterator[float]:
    rng = random.Random(seed)
    t = 0.0
    while True:
        yield from itertools.repeat(t, burst)
        t += rng.expovariate(rate / burst) if arrival == "poisson" else burst / rate
