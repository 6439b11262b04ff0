"""A run against the objectives of `--slo`."""

import numpy as np

from loadgen.figures import stats
from loadgen.figures.latency import Latencies, distribution_of
from loadgen.figures.schema import ObjectiveResult, RunFigures, ServiceLevel, Statistic
from loadgen.model import Json
from loadgen.rundir.table import Table


def service_level(objectives: list[Json], ok: Table, latencies: Latencies, figures: RunFigures) -> ServiceLevel:
    """An objective passes on its statistic. Goodput counts the requests that each kept every limit."""
    good = np.ones(len(ok), bool)
    results: list[ObjectiveResult] = []
    for objective in objectives:
        metric, limit_s = objective["metric"], objective["limit_s"]
        statistic: Statistic = objective["statistic"]
        value_s = distribution_of(figures, metric)[statistic]
        good &= ~(latencies[metric] > limit_s)
        passed = value_s is not None and value_s <= limit_s
        results.append({"name": f"{metric}.{statistic}", "limit_s": limit_s, "value_s": value_s, "passed": passed})
    span_s, requests = figures["throughput"]["duration_s"] or 0, figures["requests"]
    return {
        "passed": all(result["passed"] for result in results),
        "objectives": results,
        "goodput": {
            "share": stats.ratio(good.sum(), requests["ok"] + requests["failed"]),
            "requests_per_s": stats.ratio(good.sum(), span_s),
            "output_tokens_per_s": stats.ratio(np.nansum(ok["output_tokens"][good]), span_s),
        },
    }
