"""The figures of each source of a mix. They are the run's own formulas, applied to that source's requests alone."""

import copy
from collections.abc import Callable
from dataclasses import replace

from loadgen.results.evidence import Evidence
from loadgen.results.figures.workers import WorkerView
from loadgen.results.folder.read import RunFolder
from loadgen.results.schema import SourceFigures

Measure = Callable[[RunFolder, list[WorkerView]], Evidence]


def by_source(run: Evidence, measure: Measure, valid: bool) -> list[SourceFigures]:
    """A source that the run never came to is listed too, with no requests."""
    traces = run.folder.setup.traces
    return [_of_source(name, run, measure, valid) for name in (traces.sources if traces else ())]


def _of_source(name: str, run: Evidence, measure: Measure, valid: bool) -> SourceFigures:
    folder, table = copy.copy(run.folder), run.folder.table
    objectives = tuple(each for each in folder.plan.slo if each.metric != "gap" or each.statistic == "max")
    folder.table, folder.plan = table.where(table.has("source", name)), replace(folder.plan, slo=objectives)
    figures = measure(folder, []).figures
    rates, slo = figures["throughput"], figures["slo"]

    def over_whole_run(rate: float | None) -> float | None:
        own_s, whole_s = rates["duration_s"], run.figures["throughput"]["duration_s"]
        return rate * own_s / whole_s if rate is not None and own_s and whole_s else None

    if slo is not None:
        slo["passed"] &= valid
        slo["goodput"]["requests_per_s"] = over_whole_run(slo["goodput"]["requests_per_s"])
        slo["goodput"]["output_tokens_per_s"] = over_whole_run(slo["goodput"]["output_tokens_per_s"])
    return {
        "name": name,
        "ttft_s": figures["ttft_s"],
        "itl_s": figures["itl_s"],
        "e2el_s": figures["e2el_s"],
        "full_response_itl_s": figures["full_response_itl_s"],
        "longest_gap_s": figures["chunk_gap_s"]["max"],
        "interactivity": figures["interactivity"],
        "e2e_interactivity": figures["e2e_interactivity"],
        "requests": figures["requests"],
        "errors": figures["errors"],
        "requests_per_s": over_whole_run(rates["requests_per_s"]),
        "throughput": {
            "input_tokens_per_s": over_whole_run(rates["input_tokens_per_s"]),
            "output_tokens_per_s": over_whole_run(rates["output_tokens_per_s"]),
            "total_tokens_per_s": over_whole_run(rates["total_tokens_per_s"]),
        },
        "tokens": figures["tokens"],
        "ideal_hit": figures["cache"]["ideal_hit"],
        "actual_hit": figures["cache"]["actual_hit"] if run.figures["cache"]["source"] == "usage" else None,
        "slo": slo,
    }
