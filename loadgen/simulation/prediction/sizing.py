"""The fewest workers that hold an SLO under a given load."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from loadgen.simulation.prediction.predictor import Changes, Played, Predictor
from loadgen.simulation.prediction.slices import SPLIT_PARTS, Slicer
from loadgen.simulation.prediction.slo_search import Border, SloSearch
from loadgen.simulation.prediction.steady_arrivals import Pace

BETTER_RATIO = 0.97  # of the workers that the last ratio needed


class Effort(NamedTuple):
    """What one try may cost, and how near a search gets."""

    requests: int
    least_agents: int
    precision: float


ROUGH, FINE = Effort(2000, 30, 0.2), Effort(8000, 120, 0.07)


class Sized(NamedTuple):
    """The end of a search. `workers` is None if no number of them holds the SLO."""

    workers: int | None
    prefill_workers: int
    played: Played  # with these workers, or else with the most that were tried
    strained: Played  # with fewer, if fewer were tried
    rough: SloSearch


class Sizer:
    """Small slices find the neighbourhood, and a few large ones the answer."""

    def __init__(self, predictor: Predictor, slicer: Slicer, gpus_a_worker: int) -> None:
        self._predictor, self._slicer, self._gpus_a_worker = predictor, slicer, gpus_a_worker

    def size(self, changes: Changes, start: int) -> Sized:
        """A server that has prefill workers keeps some, in the ratio that needs the fewest workers."""
        parts = SPLIT_PARTS // 2 if self._predictor.server(changes).prefill_workers else 0
        search = rough = self._search(changes, parts, ROUGH)
        border = rough.border(start, ROUGH.precision)
        if parts and border.held:
            parts, rough, border = self._best_ratio(changes, parts, rough, border)
        if border.held:
            self._slicer.set_pace(Pace.of(rough.play(border.held, 0).summary))
            search = self._search(changes, parts, FINE)
            border = search.border(math.ceil(border.crossing), FINE.precision)
        held, failed = border.held or 0, border.failed or 0
        played, strained = search.play(held or failed, 0), search.play(failed or held, 0)
        return Sized(border.held, _prefill_workers(held, parts), played, strained, rough)

    def _best_ratio(
        self, changes: Changes, parts: int, best: SloSearch, border: Border
    ) -> tuple[int, SloSearch, Border]:
        """Moves workers from one pool to the other while fewer then hold the SLO."""
        for move in 1, -1:
            while 0 < parts + move < SPLIT_PARTS and (fewer := int(border.crossing * BETTER_RATIO)) > 2:
                other = self._search(changes, parts + move, ROUGH)
                if not other.holds(fewer):
                    break
                parts, best, border = parts + move, other, other.border(fewer, ROUGH.precision)
            if parts != SPLIT_PARTS // 2:
                break
        return parts, best, border

    def _search(self, changes: Changes, prefill_parts: int, effort: Effort) -> SloSearch:
        """No more workers are tried than would give each agent its own."""
        pools = 2 if prefill_parts else 1
        most = pools * math.ceil(self._slicer.agents + 1)
        return SloSearch(partial(self._play, changes, prefill_parts, effort), -1, most, pools)

    def _play(self, changes: Changes, prefill_parts: int, effort: Effort, workers: int, variant: int) -> Played:
        def with_workers(count: int) -> Changes:
            # A small slice has more luck than the whole, so the variants of the fit share theirs.
            return changes | {"seed": 0, "workers": count, "prefill_workers": _prefill_workers(count, prefill_parts)}

        whole = self._predictor.server(with_workers(workers))
        split = f", {whole.prefill_workers} of them for prefill" if prefill_parts else ""
        self._predictor.progress(f"trying {workers} worker(s){split}" + ", for the range" * bool(variant))
        count, load = self._slicer.cut(whole, effort.requests, effort.least_agents)
        load = load._replace(plan=replace(load.plan, gpus=count * self._gpus_a_worker))
        return self._predictor.play(load, with_workers(count), variant)


def _prefill_workers(workers: int, parts: int) -> int:
    return min(max(1, round(workers * parts / SPLIT_PARTS)), workers - 1) if parts and workers else 0
