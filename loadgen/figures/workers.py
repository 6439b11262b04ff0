"""The engines' side of a run, in one vocabulary: per worker, per rank, per role, and beside the client's counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from loadgen.engines import identity
from loadgen.engines.counters import Counts, acceptance_length, drafting, hit_tokens, read_counters
from loadgen.engines.discovery import Worker
from loadgen.engines.identity import Server
from loadgen.engines.metric_names import COUNTERS, SeriesMap, map_series
from loadgen.figures import stats
from loadgen.figures.windows import Window
from loadgen.model import Drafting, Json
from loadgen.rundir.table import Floats, Table

SHOWN_GAUGES = ("running", "waiting", "kv_usage", "host_kv_usage")
AGREEMENT = 0.02


@dataclass(eq=False)
class WorkerView:
    window: Window
    described: Server | None = None  # by itself, before the run
    inferred_role: str | None = None

    @cached_property
    def mapping(self) -> SeriesMap:
        return map_series([self.window.series[index] for index in self.window.tracked])

    @cached_property
    def matrix(self) -> Floats:
        return self.window.matrix * np.nan if self.window.mixed else self.window.matrix

    @property
    def role(self) -> str | None:
        return self.window.role or self.server["role"] or self.inferred_role

    @cached_property
    def totals(self) -> Counts:
        """Counters as increases over the window, and gauges as they last stood."""
        return self.mapping.totals(self.matrix[-1]) if len(self.matrix) else {}

    @cached_property
    def counters(self) -> Counts:
        return read_counters(self.mapping, self.totals) if len(self.matrix) > 1 and self.totals else {}

    @cached_property
    def server(self) -> Server:
        """Its own description, completed by what its metrics showed during the run."""
        server = identity.from_metrics(Worker(self.window.url).base, self.window.role, self.mapping, self.totals)
        stated = {name: value for name, value in (self.described or {}).items() if value}
        return cast(Server, server | stated | {"prefix_caching": (self.described or server)["prefix_caching"]})

    def over_time(self, quantity: str) -> Floats:
        if quantity == "host_kv_usage" and "host_used" in self.mapping.parts:
            capacity = self.over_time("host_tokens")
            return self.over_time("host_used") / np.where(capacity > 0, capacity, np.nan)
        return self.mapping.total(quantity, self.matrix)

    def hit_tokens(self) -> float | None:
        return hit_tokens(self.mapping.engine, self.role, self.counters)

    def drafting(self) -> Drafting:
        if not self.counters:
            return Drafting(None, None, None, 0, 1)
        return drafting(self.mapping, self.totals, float(np.nan_to_num(self.over_time("running")).max()))

    def ranks(self) -> Json:
        totals: dict[str, Counts] = {}
        gauges: dict[str, Json] = {}
        for quantity in self.mapping.parts:
            for rank, values in self.mapping.by_rank(quantity, self.matrix).items():
                if quantity in SHOWN_GAUGES:
                    gauges.setdefault(rank, {})[quantity] = _gauge(values)
                elif not np.isnan(values[-1]):
                    totals.setdefault(rank, {})[quantity] = float(values[-1])
        ranks: Json = {}
        for rank in sorted({*totals, *gauges} - {""}):
            counters = read_counters(self.mapping, totals.get(rank, {}))
            counters = {name: value for name, value in counters.items() if name in self.counters}
            ranks[rank] = dict(sorted((counters | gauges.get(rank, {}) | self._rates(counters)).items()))
        return ranks

    def summary(self) -> Json:
        window = self.window
        return {
            "url": window.url,
            "engine": self.mapping.engine,
            "role": self.role,
            "role_inferred": self.inferred_role is not None,
            "samples": len(window.times_s),
            "gaps": [{"from_s": start, "to_s": end, "cause": cause} for start, end, cause in window.gaps],
            "restarts": 0 if window.mixed else window.restarts,
            "mixed_processes": window.mixed,
            **{name: self.counters.get(name) for name in COUNTERS},
            **{name: _gauge(self.over_time(name)) for name in SHOWN_GAUGES},
            **self._rates(self.counters),
            "capacity_tokens": self.server["gpu_kv_tokens"],
            "host_capacity_tokens": self.server["host_kv_tokens"],
            "prefix_caching": self.server["prefix_caching"],
            "ranks": self.ranks() if window.seen else {},
        }

    def _rates(self, counters: Counts) -> Json:
        hits = hit_tokens(self.mapping.engine, self.role, counters)
        return {
            "hit_rate": None if hits is None else stats.ratio(hits, counters.get("prefix_queries", 0)),
            "acceptance_length": acceptance_length(counters),
        }


def infer_roles(workers: list[WorkerView], during: Table) -> None:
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
        for worker in unknown:
            worker.inferred_role = "decode"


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
    infer_roles(workers, during)
    rows = [worker.summary() for worker in workers]
    totals: Json = {}
    for quantity in COUNTERS:
        counting = _counting(workers, quantity)
        totals[quantity] = sum(worker.counters[quantity] for worker in counting) if counting else None
    hitting = _counting(workers, "gpu_hits")
    hits = [worker.hit_tokens() for worker in hitting]
    queries = sum(worker.counters.get("prefix_queries", 0) for worker in hitting)
    # A decode worker's own hits say nothing of what prefill had to compute.
    unknown = None in hits or all(worker.role == "decode" for worker in hitting)
    totals["hit_rate"] = None if unknown else stats.ratio(sum(filter(None, hits)), queries)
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
