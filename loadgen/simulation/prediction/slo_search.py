"""Finding where an SLO stops holding, in few tries, since each is a whole predicted run."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from loadgen.results.schema import Summary
from loadgen.results.verdict.schema import ObjectiveResult
from loadgen.simulation.prediction.predictor import LEAST_VARIANTS, MODEL_ERROR, Played, doubt_of

WORST_STRAIN = 20.0
USUAL_SLOPE = 2.5  # Near its limit, a latency grows about as this power of the load.
LARGEST_STEP = math.log(4)
DOUBT_PRECISION = 0.25


class Border(NamedTuple):
    """The nearest counts on each side of the SLO. One is None if the search reached the end of its range."""

    held: int | None
    failed: int | None
    crossing: float


def _strain(objective: ObjectiveResult) -> float:
    value_s = max(objective["value_s"] or math.inf, objective["at_least_s"] or 0)
    return value_s / objective["limit_s"] if objective["limit_s"] else math.inf


def tightest(summary: Summary) -> ObjectiveResult:
    assert summary["slo"] is not None
    return max(summary["slo"]["objectives"], key=_strain)


def strain(played: Played) -> float:
    """The tightest objective's value over its limit, so the SLO holds up to 1. An invalid run holds nothing."""
    return min(WORST_STRAIN, _strain(tightest(played.summary))) if played.summary["valid"] else WORST_STRAIN


class SloSearch:
    """Tries counts up to `most`. More agents strain the SLO more, and more workers less: `sign` is 1 or -1.

    `play` takes a count and a variant of the fit.
    """

    def __init__(self, play: Callable[[int, int], Played], sign: int, most: int, least: int = 1) -> None:
        self.play = cache(play)
        self._sign, self._least, self._most = sign, least, max(least, most)

    def border(self, start: int, precision: float, variant: int = 0) -> Border:
        count, held, failed, least_step = min(max(start, self._least), self._most), 0, 0, precision
        while True:
            excess = self._excess(count, variant)
            held, failed = (count, failed) if excess <= 0 else (held, count)
            if held and failed:
                below, above = -self._excess(held, variant), self._excess(failed, variant)
                share = below / (below + above)  # of the way, where a straight line crosses the limit
                if abs(held - failed) <= max(1, precision * max(held, failed)):
                    return Border(held, failed, held * (failed / held) ** share)
                count = round(held * (failed / held) ** min(max(share, 0.3), 0.7))
                count = min(max(count, min(held, failed) + 1), max(held, failed) - 1)
                continue
            direction = self._sign if held else -self._sign
            if count == (self._most if direction > 0 else self._least):
                return Border(held or None, failed or None, count)
            step = min(max(abs(excess) / USUAL_SLOPE, least_step), LARGEST_STEP)
            least_step *= 2
            moved = count + direction * max(1, int(abs(count * math.exp(direction * step) - count)))
            count = min(max(moved, self._least), self._most)

    def holds(self, count: int) -> bool:
        return self._excess(count, 0) <= 0

    def doubt(self, start: int) -> float:
        """The factor by which the border may be off: each of some other likely fits has its own."""
        borders = [self.border(start, DOUBT_PRECISION, variant) for variant in range(1 + LEAST_VARIANTS)]
        return doubt_of([border.crossing for border in borders], MODEL_ERROR)

    def _excess(self, count: int, variant: int) -> float:
        return math.log(strain(self.play(count, variant)))
