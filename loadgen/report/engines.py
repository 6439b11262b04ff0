"""The engines' side of a run, in one vocabulary: per worker, per rank, per role, and beside the client's counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loadgen.engines.vocabulary import COUNTERS, GAUGES, Mapping, acceptance_length, map_series
from loadgen.model import Json
from loadgen.report import stats
from loadgen.report.samples import Window
from loadgen.rundir.table import Floats, Table

SHOWN_GAUGES = ("running", "waiting", "kv_usage", "host_kv_usage")
AGREEMENT = 0.02


@dataclass
class WorkerView:
    window: Window

    @cached_property
    def mapping(self) -> Mapping:
        return map_series([self.window.series[index] for index in self.window.tracked])

    @cached_property
    def matrix(self) -> Floats:
        return self.window.matrix

    @property
    def role(self) -> str | None:
        return self.window.role or self.mapping.role

    def over_time(self, quantity: str) -> Floats:
        if quantity == "host_kv_usage" and "host_used" in self.mapping.parts:
            capacity = self.over_time("host_tokens")
            return self.over_time("host_used") / np.where(capacity > 0, capacity, np.nan)
        return self.mapping.total(quantity, self.matrix)

    @cached_property
    def counters(self) -> dict[str, float]:
        totals = self.mapping.totals(self.matrix[-1]) if len(self.matrix) > 1 else {}
        return {name: value for name, value in totals.items() if name in COUNTERS}

    def hit_tokens(self) -> float | None:
        if "gpu_hits" not in self.counters:
            return None
        offloaded = (
            0 if self.mapping.engine == "atom" or self.role == "decode" else self.counters.get("offload_hits", 0)
        )
        return self.counters["gpu_hits"] + offloaded

    def capacity_tokens(self) -> float | None:
        """Of one rank."""
        ranks = {name: list(self.mapping.by_rank(name, self.matrix[-1]).values()) for name in GAUGES}
        if ranks["kv_tokens"]:
            return _known(ranks["kv_tokens"][0])
        if ranks["kv_blocks"] and ranks["block_tokens"]:
            return _known(ranks["kv_blocks"][0] * ranks["block_tokens"][0])
        return self.mapping.capacity_tokens

    def ranks(self) -> Json:
        ranks: Json = {}
        for quantity in self.mapping.parts.keys() & {*COUNTERS, *SHOWN_GAUGES}:
            for rank, values in self.mapping.by_rank(quantity, self.matrix).items():
                figure = _known(values[-1]) if quantity in COUNTERS else _gauge(values)
                ranks.setdefault(rank, {})[quantity] = figure
        return {rank: dict(sorted(figures.items())) for rank, figures in sorted(ranks.items()) if rank}

    def summary(self) -> Json:
        window, hits = self.window, self.hit_tokens()
        return {
            "url": window.url,
            "engine": self.mapping.engine,
            "role": self.role,
            "samples": len(window.times_s),
            "gaps": [{"from_s": start, "to_s": end, "cause": cause} for start, end, cause in window.gaps],
            "restarts": window.restarts,
            **{name: self.counters.get(name) for name in COUNTERS},
            **{name: _gauge(self.over_time(name)) for name in SHOWN_GAUGES},
            "hit_rate": None if hits is None else stats.ratio(hits, self.counters.get("prefix_queries", 0)),
            "acceptance_length": acceptance_length(self.counters),
            "capacity_tokens": self.capacity_tokens() if window.seen else None,
            "ranks": self.ranks() if window.seen else {},
        }


def _known(value: Floats) -> float | None:
    return None if np.isnan(value) else float(value)


def _gauge(values: Floats) -> Json | None:
    values = values[1:] if len(values) > 1 else values  # the first is from before the load
    values = values[~np.isnan(values)]
    return {"mean": float(values.mean()), "max": float(values.max())} if len(values) else None


def _counting(workers: list[WorkerView], quantity: str) -> list[WorkerView]:
    """Those whose counts may be added. A frontend repeats its workers, and prefill and decode repeat each other."""
    having = [worker for worker in workers if quantity in worker.counters]
    behind = [worker for worker in having if worker.role != "frontend" and worker.mapping.engine != "dynamo"] or having
    role = (
        "prefill"
        if quantity in ("prompt_tokens", "computed_tokens", "prefix_queries", "gpu_hits", "offload_hits")
        else "decode"
    )
    repeated = quantity != "preemptions" and any(worker.role == role for worker in behind)
    return [worker for worker in behind if worker.role in (role, None)] if repeated else behind


def summarize(workers: list[WorkerView], during: Table) -> Json:
    """`during` is every request that was sent in the measured window."""
    rows = [worker.summary() for worker in workers]
    totals: Json = {}
    for quantity in COUNTERS:
        counting = _counting(workers, quantity)
        totals[quantity] = sum(worker.counters[quantity] for worker in counting) if counting else None
    hitting = _counting(workers, "gpu_hits")
    hits = sum(worker.hit_tokens() or 0 for worker in hitting)
    totals["hit_rate"] = stats.ratio(hits, totals["prefix_queries"] or 0) if hitting else None
    roles: dict[str, dict[str, float]] = {}
    for worker in workers:
        for name, value in worker.counters.items() if worker.role else ():
            sums = roles.setdefault(str(worker.role), {})
            sums[name] = sums.get(name, 0) + value
    why = "no scraped page has this counter" if any(w.window.seen for w in workers) else "no metrics page was scraped"
    return {
        "workers": rows,
        "totals": totals,
        "missing": {name: why for name, value in totals.items() if value is None},
        "roles": roles,
        "imbalance": _imbalance(rows),
        "cross_check": _cross_check(totals, during),
    }


def _imbalance(rows: list[Json]) -> Json:
    """The busiest one's load over the mean, among those of one role: 1 is even."""
    result: Json = {"workers": None, "ranks": None}
    for role in {row["role"] for row in rows} - {"frontend"}:
        peers = [row for row in rows if row["role"] == role]
        ranks = [rank for row in peers for rank in row["ranks"].values()]
        for level, units in ("workers", peers), ("ranks", ranks if len(ranks) > len(peers) else []):
            for name in ("generated_tokens", "prompt_tokens", "running")[role == "prefill" :]:
                loads = [
                    unit[name]["mean"] if name == "running" else unit[name]
                    for unit in units
                    if unit.get(name) is not None
                ]
                if len(loads) > 1 and sum(loads):
                    result[level] = max(result[level] or 0, max(loads) * len(loads) / sum(loads))
                    break
    return result


def _cross_check(totals: Json, during: Table) -> Json:
    """The engines may have counted any part of a request that did not end well."""
    result = {}
    unfinished = ~during.has("outcome", "ok")
    computed = during["input_tokens"] - np.nan_to_num(during["cached_tokens"])
    for name, reported, planned in (
        ("prompt_tokens", during["input_tokens"], during["planned_input_tokens"]),
        ("computed_tokens", computed, during["planned_input_tokens"]),
        ("generated_tokens", during["output_tokens"], during["planned_output_tokens"]),
    ):
        if totals[name] is not None:
            client, doubt = float(np.nansum(reported[~unfinished])), float(np.nansum(planned[unfinished]))
            slack = AGREEMENT * client + len(during)
            verdict = (
                "more"
                if totals[name] > client + doubt + slack
                else "fewer"
                if totals[name] < client - slack
                else "agree"
            )
            result[name] = {"engines": totals[name], "client": client, "unfinished_at_most": doubt, "verdict": verdict}
    return result
