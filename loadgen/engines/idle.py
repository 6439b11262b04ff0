"""How many requests a worker still holds, also where its gauges outlive them."""

from loadgen.engines.counters import Counts
from loadgen.engines.discovery import PageReading

STILL_S, STILL_ITERATIONS = 4.0, 3


class LoadWatch:
    """TensorRT-LLM sets its gauges after an iteration. Idle, it shows its last batch on a page that stands still."""

    def __init__(self) -> None:
        self._changed: dict[str, tuple[Counts, float]] = {}

    def load(self, url: str, page: PageReading, now_s: float) -> float:
        totals = page.totals
        if url not in self._changed or self._changed[url][0] != totals:
            self._changed[url] = totals, now_s
        patience_s = max(STILL_S, STILL_ITERATIONS * totals.get("iteration_s", 0))
        if page.series_map.engine == "trtllm" and now_s - self._changed[url][1] >= patience_s:
            return 0
        return totals.get("running", 0) + totals.get("waiting", 0)
