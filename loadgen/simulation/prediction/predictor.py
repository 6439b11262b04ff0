"""Predicted runs of one workload on one fitted server, and their ranges."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from loadgen.load.schedule.lanes import SessionOrder
from loadgen.plan.options import Plan
from loadgen.results.run import Run
from loadgen.results.schema import Summary
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.prediction.schema import Capacity, PredictedFigure, PredictedName
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus

LEAST_MARGIN, HIT_MARGIN = 0.2, 0.03  # about the worst error that has been measured at other loads
MOST_AGENTS, PRECISION, RANGE_PRECISION = 4096, 0.05, 0.15


def figures_of(summary: Summary) -> dict[PredictedName, float | None]:
    return {
        "ttft_p90_s": summary["ttft_s"]["p90"],
        "itl_p90_s": summary["itl_s"]["p90"],
        "e2el_p90_s": summary["e2el_s"]["p90"],
        "output_tokens_per_s": summary["throughput"]["output_tokens_per_s"],
        "total_tokens_per_s": summary["throughput"]["total_tokens_per_s"],
        "cache_hit": summary["cache"]["actual_hit"],
    }


class Predictor:
    """Plays a plan at any concurrency. The first of its servers is the best fit, and the others are as plausible."""

    def __init__(
        self,
        plan: Plan,
        corpus: Corpus,
        order: SessionOrder | None,
        servers: list[Settings],
        own_errors: dict[str, dict[str, float | None]],
    ) -> None:
        self._plan, self._order, self._servers, self._fitted_to = plan, order, servers, list(own_errors)
        self._corpus = replace(corpus, read=cache(corpus.read))
        self._margins = {
            metric: max(LEAST_MARGIN, *(abs(errors[metric] or 0) for errors in own_errors.values()))
            for metric in ("ttft", "itl", "e2el")
        }
        self._summaries: dict[tuple[int, int], Summary] = {}

    def write(self, conc: int, out: Path, server: int = 0) -> None:
        plan = replace(self._plan, conc=conc, out=str(out))
        order = self._order if conc == self._plan.conc else None
        rehearse(plan, self._corpus, self._servers[server], out, order, self._fitted_to)

    def ranges(self, run: Run, measured: Summary | None) -> dict[PredictedName, PredictedFigure]:
        """What the servers span, widened by the model's own error."""
        others = (self._summary(run.plan["conc"], server) for server in range(1, len(self._servers)))
        best, *variants = map(figures_of, [run.summary, *others])
        truth = figures_of(measured) if measured else {}
        figures = {}
        for name, value in best.items():
            figure = figures[name] = PredictedFigure(value=value, low=None, high=None, measured=None, error=None)
            if value is None:
                continue
            values = [value, *(other for each in variants if (other := each[name]) is not None)]
            real = figure["measured"] = truth.get(name)
            if name == "cache_hit":
                figure["low"], figure["high"] = max(0, min(values) - HIT_MARGIN), min(1, max(values) + HIT_MARGIN)
                figure["error"] = None if real is None else value - real
            else:
                margin = 1 + self._margins.get(name.partition("_")[0], LEAST_MARGIN)
                figure["low"], figure["high"] = min(values) / margin, max(values) * margin
                figure["error"] = value / real - 1 if real else None
        return figures

    def capacity(self, tell: Callable[[int], None]) -> Capacity:
        """Its range is from where the SLO holds on every server to where it holds on any, with the model's error."""
        servers, start = range(len(self._servers)), self._plan.conc

        def holds(conc: int, server: int, direction: int) -> bool:
            tell(conc)
            slo = self._summary(conc, server)["slo"]
            assert slo is not None
            for each in slo["objectives"]:
                margin = 1 + self._margins.get(each["name"].partition(".")[0], LEAST_MARGIN)
                value_s = max(each["value_s"] or float("inf"), each["at_least_s"] or 0)
                if value_s * margin**direction > each["limit_s"]:
                    return False
            return True

        agents = _highest(start, lambda conc: holds(conc, 0, 0), PRECISION)
        low = _highest(start, lambda conc: all(holds(conc, server, 1) for server in servers), RANGE_PRECISION)
        high = _highest(start, lambda conc: any(holds(conc, server, -1) for server in servers), RANGE_PRECISION)
        low, high = min(low, agents), max(high, agents)
        beyond = min(MOST_AGENTS, 2 * agents + 1, high + max(1, round(high * RANGE_PRECISION)))
        return {
            "agents": agents,
            "low": low,
            "high": high,
            "at_search_limit": agents == MOST_AGENTS,
            "worth_measuring": sorted({low, agents, beyond} - {0}),
        }

    def _summary(self, conc: int, server: int) -> Summary:
        if (conc, server) not in self._summaries:
            with tempfile.TemporaryDirectory(prefix="loadgen-") as folder:
                self.write(conc, Path(folder), server)
                self._summaries[conc, server] = Run(Path(folder)).summary
        return self._summaries[conc, server]


def _highest(start: int, holds: Callable[[int], bool], precision: float) -> int:
    """Doubles until it fails, then halves the gap."""
    passed, failed = 0, min(start, MOST_AGENTS)
    while holds(failed):
        passed, failed = failed, min(2 * failed, MOST_AGENTS)
        if passed == MOST_AGENTS:
            return passed
    while failed - passed > max(1, precision * passed):
        middle = (passed + failed) // 2
        passed, failed = (middle, failed) if holds(middle) else (passed, middle)
    return passed
