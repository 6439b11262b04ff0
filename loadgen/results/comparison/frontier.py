"""The Pareto frontier of throughput against latency, by InferenceX's rule."""

import itertools
import math
from collections.abc import Sequence

ENOUGH_POINTS = 5
Pair = tuple[float | None, float | None]


def frontier(points: Sequence[Pair]) -> list[int]:
    """The positions of the points that are kept, by rising x. Lower x and higher y are better.

    A point is kept if its y beats all before it, or equals the best at a larger x. Duplicates count once.
    """
    usable = [(x, -y, i) for i, (x, y) in enumerate(points) if x and y and 0 < x < math.inf and 0 < y < math.inf]
    kept: list[tuple[float, float, int]] = []
    for point in sorted(usable):
        if not kept or point[1] < kept[-1][1] or (point[1] == kept[-1][1] and point[0] > kept[-1][0]):
            kept.append(point)
    return [index for *_, index in kept]


def gap_fillers(on_frontier: Sequence[int], tried: Sequence[int]) -> list[int]:
    """Concurrencies that would bring the frontier to five points: past its ends if they are open, else between."""
    have, suggested = set(on_frontier), list[int]()
    while have and len(have) < ENOUGH_POINTS:
        known = sorted({*tried, *have})
        gaps = [(b / a, round(math.sqrt(a * b))) for a, b in itertools.pairwise(known) if a in have or b in have]
        if known[-1] in have:
            gaps.append((2.0, known[-1] * 2))
        if known[0] in have:
            gaps.append((1.99, known[0] // 2))  # just under 2, so that going up is tried first
        if not (new := [gap for gap in gaps if gap[1] and gap[1] not in known]):
            break
        suggested.append(max(new)[1])
        have.add(suggested[-1])
    return sorted(suggested)
