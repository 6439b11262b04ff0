"""A run against the objectives of `--slo`."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from loadgen.plan.values import Objective
from loadgen.results.figures import stats
from loadgen.results.figures.gaps import longest_gaps
from loadgen.results.figures.latency import Latencies, distribution_of
from loadgen.results.figures.schema import Statistic
from loadgen.results.folder.table import Table
from loadgen.results.schema import RunFigures
from loadgen.results.verdict.doubt import latencies_so_far
from loadgen.results.verdict.schema import ObjectiveResult, ServiceLevel


def service_level(
    objectives: Sequence[Objective], measured: Table, ok: Table, latencies: Latencies, figures: RunFigures
) -> ServiceLevel:
    """An objective must hold at the least too. Goodput counts the requests that each kept every limit."""
    good = np.ones(len(ok), bool)
    unfinished = measured.where(measured.has("outcome", "cancelled") | measured.has("outcome", "unsent"))
    so_far = latencies_so_far(unfinished)
    missed = np.zeros(len(unfinished), bool)
    results: list[ObjectiveResult] = []
    for objective in objectives:
        metric, statistic, limit_s = objective.metric, cast(Statistic, objective.statistic), objective.limit_s
        if metric != "gap":
            figure = distribution_of(figures, metric)
            value_s, least_s = figure[statistic], figure["at_least"][statistic]
            good &= ~(latencies[metric] > limit_s)
            missed |= so_far[metric] > limit_s
        elif objective.statistic == "max":
            value_s = least_s = figures["chunk_gap_s"]["max"]
            good &= ~(longest_gaps(ok)[1] > limit_s)
            missed |= longest_gaps(unfinished)[1] > limit_s
        else:  # a percentile of gaps sets no limit for any one request
            value_s = least_s = figures["chunk_gap_s"][statistic]
        passed = value_s is not None and max(value_s, least_s or 0) <= limit_s
        name = f"{metric}.{statistic}"
        results.append({"name": name, "limit_s": limit_s, "value_s": value_s, "at_least_s": least_s, "passed": passed})
    span_s, requests = figures["throughput"]["duration_s"] or 0, figures["requests"]
    return {
        "passed": all(result["passed"] for result in results),
        "objectives": results,
        "goodput": {
            "share": stats.ratio(good.sum(), requests["ok"] + requests["failed"] + missed.sum()),
            "requests_per_s": stats.ratio(good.sum(), span_s),
            "output_tokens_per_s": stats.ratio(np.nansum(ok["output_tokens"][good]), span_s),
        },
    }
