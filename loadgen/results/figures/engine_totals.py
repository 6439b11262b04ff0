"""The workers taken together: their totals, their balance, and their counts beside the client's."""

from collections.abc import Sequence

import numpy as np

from loadgen.results.figures import stats
from loadgen.results.figures.schema import (
    CounterName,
    CrossCheck,
    EngineCounters,
    EngineFigures,
    EngineLoad,
    EngineTotals,
    Imbalance,
    WorkerFigures,
)
from loadgen.results.figures.workers import COUNTER_NAMES, WorkerView
from loadgen.results.folder.table import Table

AGREEMENT = 0.02
PREFILL_COUNTERS = ("prompt_tokens", "computed_tokens", "prefix_queries", "gpu_hits", "offload_hits")


def summarize(workers: list[WorkerView], during: Table) -> EngineFigures:
    """`during` is every request that was sent in the measured window."""
    _infer_roles(workers, during)
    rows = [worker.summary() for worker in workers]
    totals = _totals(workers)
    why = "no scraped page has this counter" if any(w.window.seen for w in workers) else "no metrics page was scraped"
    return {
        "workers": rows,
        "totals": totals,
        "missing": {name: why for name, value in totals.items() if value is None},
        "roles": _sums_by_role(workers),
        "imbalance": _imbalance(rows),
        "cross_check": _cross_check(totals, during),
    }


def _infer_roles(workers: list[WorkerView], during: Table) -> None:
    """Where nobody gave them. Prefill and decode workers both count each prompt, and prefill gives one token."""
    unknown = [
        w for w in workers if w.role is None and w.counters.get("prompt_tokens") and w.mapping.engine != "dynamo"
    ]
    prefill = [w for w in unknown if w.counters.get("generated_tokens", np.inf) <= len(during)]
    decode = [w for w in unknown if w not in prefill]
    sent = np.nansum(np.fmax(during["input_tokens"], during["planned_input_tokens"]))
    both_count = all(sum(w.counters["prompt_tokens"] for w in side) > 0.75 * sent for side in (prefill, decode))
    if both_count and sent:
        for worker in unknown:
            worker.inferred_role = "prefill" if worker in prefill else "decode"
    elif any(worker.role == "prefill" for worker in workers):  # Dynamo names only that role
        for worker in workers:
            if worker.role is None and worker.mapping.engine not in (None, "dynamo"):
                worker.inferred_role = "decode"


def _counting(workers: list[WorkerView], counter: CounterName) -> list[WorkerView]:
    """Those whose counts may be added. A frontend repeats its workers, and prefill and decode repeat each other."""
    having = [worker for worker in workers if counter in worker.counters]
    behind = [worker for worker in having if worker.role != "frontend" and worker.mapping.engine != "dynamo"] or having
    role = "prefill" if counter in PREFILL_COUNTERS else "decode"
    if counter != "preemptions" and any(worker.role == role for worker in behind):
        return [worker for worker in behind if worker.role in (role, None)]
    return behind


def _totals(workers: list[WorkerView]) -> EngineTotals:
    counters: EngineCounters = {}
    for name in COUNTER_NAMES:
        counting = _counting(workers, name)
        counters[name] = sum(worker.counters[name] for worker in counting) if counting else None
    return {**counters, "hit_rate": _hit_rate(_counting(workers, "gpu_hits"))}


def _hit_rate(workers: list[WorkerView]) -> float | None:
    hits = [worker.hit_tokens() for worker in workers]
    # A decode worker's own hits say nothing of what prefill had to compute.
    if None in hits or all(worker.role == "decode" for worker in workers):
        return None
    queries = sum(worker.counters.get("prefix_queries", 0) for worker in workers)
    return stats.ratio(sum(filter(None, hits)), queries)


def _sums_by_role(workers: list[WorkerView]) -> dict[str, dict[str, float]]:
    roles: dict[str, dict[str, float]] = {}
    for worker in workers:
        if worker.role and worker.counters:
            sums = roles.setdefault(worker.role, {})
            for name, value in worker.counters.items():
                sums[name] = sums.get(name, 0) + value
    return roles


def _imbalance(rows: list[WorkerFigures]) -> Imbalance:
    """That of the least even role."""
    of_workers, of_ranks = [], []
    for role in {row["role"] for row in rows} - {"frontend"}:
        peers = [row for row in rows if row["role"] == role]
        ranks = [rank for row in peers for rank in row["ranks"].values()]
        of_workers.append(_busiest_over_mean(peers, role))
        if len(ranks) > len(peers):
            of_ranks.append(_busiest_over_mean(ranks, role))
    return {"workers": max(filter(None, of_workers), default=None), "ranks": max(filter(None, of_ranks), default=None)}


def _busiest_over_mean(units: Sequence[EngineLoad], role: str | None) -> float | None:
    """By the first measure of load that two of them show."""
    generated = [count for unit in units if (count := unit.get("generated_tokens")) is not None]
    prompts = [count for unit in units if (count := unit.get("prompt_tokens")) is not None]
    running = [gauge["mean"] for unit in units if (gauge := unit.get("running")) is not None]
    measures = [prompts, running] if role == "prefill" else [generated, prompts, running]
    for loads in measures:
        total = sum(loads)
        if len(loads) > 1 and total:
            return max(loads) * len(loads) / total
    return None


def _cross_check(totals: EngineTotals, during: Table) -> dict[str, CrossCheck]:
    """The engines may have counted any part of a request that did not end well."""
    checks = {}
    ok = during.has("outcome", "ok")
    computed = during["input_tokens"] - np.nan_to_num(during["cached_tokens"])
    for name, engines, reported, planned in (
        ("prompt_tokens", totals["prompt_tokens"], during["input_tokens"], during["planned_input_tokens"]),
        ("computed_tokens", totals["computed_tokens"], computed, during["planned_input_tokens"]),
        ("generated_tokens", totals["generated_tokens"], during["output_tokens"], during["planned_output_tokens"]),
    ):
        if engines is None:
            continue
        planned = np.nan_to_num(planned, nan=np.nan_to_num(reported).max(initial=0))  # an imported run has no plan
        client, unfinished = float(np.nansum(reported[ok])), float(np.nansum(planned[~ok]))
        slack = AGREEMENT * client + len(during)
        checks[name] = CrossCheck(engines=engines, client=client, unfinished_at_most=unfinished, verdict="agree")
        if engines > client + unfinished + slack:
            checks[name]["verdict"] = "more"
        elif engines < client - slack:
            checks[name]["verdict"] = "fewer"
    return checks
