"""What one worker's metrics page showed, in one vocabulary for all engines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from loadgen.base.model import Drafting
from loadgen.engines import identity
from loadgen.engines.counters import Counts, acceptance_length, drafting, hit_tokens, read_counters
from loadgen.engines.discovery import Worker
from loadgen.engines.identity import Server
from loadgen.engines.metric_names import SeriesMap, map_series
from loadgen.results.figures import stats
from loadgen.results.figures.schema import CounterName, EngineLoad, GaugeName, GaugeRange, WorkerFigures
from loadgen.results.figures.windows import Window
from loadgen.results.folder.table import Floats

COUNTER_NAMES: tuple[CounterName, ...] = get_args(CounterName)
GAUGE_NAMES: tuple[GaugeName, ...] = get_args(GaugeName)


@dataclass(eq=False)
class WorkerView:
    """One worker's samples over the measured window, read as engine-neutral quantities."""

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
        seen = identity.from_metrics(Worker(self.window.url).base, self.window.role, self.mapping, self.totals)
        stated = self.described
        if not stated:
            return seen
        return Server(
            url=seen["url"],
            engine=stated.get("engine") or seen["engine"],
            version=stated.get("version") or seen["version"],
            role=stated.get("role") or seen["role"],
            model=stated.get("model") or seen["model"],
            tokenizer=stated.get("tokenizer") or seen["tokenizer"],
            ranks=stated.get("ranks") or seen["ranks"],
            gpu_kv_tokens=stated.get("gpu_kv_tokens") or seen["gpu_kv_tokens"],
            host_kv_tokens=stated.get("host_kv_tokens") or seen["host_kv_tokens"],
            max_input_tokens=stated.get("max_input_tokens") or seen["max_input_tokens"],
            prefix_caching=stated["prefix_caching"],
            speculation=stated.get("speculation") or seen["speculation"],
            settings=stated.get("settings") or seen["settings"],
        )

    def over_time(self, quantity: str) -> Floats:
        if quantity == "host_kv_usage" and "host_used" in self.mapping.parts:
            capacity = self.over_time("host_tokens")
            return self.over_time("host_used") / np.where(capacity > 0, capacity, np.nan)
        return self.mapping.total(quantity, self.matrix)

    def mean_s(self, timing: str) -> float | None:
        """Of one of the engine's histograms, over the window."""
        return mean_timing_s([self], timing)

    def hit_tokens(self) -> float | None:
        return hit_tokens(self.mapping.engine, self.role, self.counters)

    def drafting(self) -> Drafting:
        if not self.counters:
            return Drafting(None, None, None, 0, 1)
        return drafting(self.mapping, self.totals, float(np.nan_to_num(self.over_time("running")).max()))

    def ranks(self) -> dict[str, EngineLoad]:
        """A rank has only the counters and gauges that the page gives for it, in alphabetical order."""
        totals: dict[str, Counts] = {}
        gauges: dict[str, dict[str, GaugeRange | None]] = {}
        for quantity in self.mapping.parts:
            for rank, values in self.mapping.by_rank(quantity, self.matrix).items():
                if quantity in GAUGE_NAMES:
                    gauges.setdefault(rank, {})[quantity] = _gauge(values)
                elif not np.isnan(values[-1]):
                    totals.setdefault(rank, {})[quantity] = float(values[-1])
        ranks = {}
        for rank in sorted({*totals, *gauges} - {""}):
            counters = read_counters(self.mapping, totals.get(rank, {}))
            counters = {name: value for name, value in counters.items() if name in self.counters}
            ranks[rank] = self._load(counters, gauges.get(rank, {}), unknown_too=False)
            _sort_keys(ranks[rank])
        return ranks

    def summary(self) -> WorkerFigures:
        window = self.window
        gauges: dict[str, GaugeRange | None] = {name: _gauge(self.over_time(name)) for name in GAUGE_NAMES}
        return {
            "url": window.url,
            "engine": self.mapping.engine,
            "role": self.role,
            "role_inferred": self.inferred_role is not None,
            "samples": len(window.times_s),
            "gaps": list(window.gaps),
            "restarts": 0 if window.mixed else window.restarts,
            "mixed_processes": window.mixed,
            **self._load(self.counters, gauges, unknown_too=True),
            "ttft_s": self.mean_s("ttft"),
            "step_s": self.mean_s("step"),
            "capacity_tokens": self.server["gpu_kv_tokens"],
            "host_capacity_tokens": self.server["host_kv_tokens"],
            "prefix_caching": self.server["prefix_caching"],
            "ranks": self.ranks() if window.seen else {},
        }

    def _load(self, counters: Counts, gauges: dict[str, GaugeRange | None], unknown_too: bool) -> EngineLoad:
        load: EngineLoad = {}
        for counter in COUNTER_NAMES:
            if unknown_too or counter in counters:
                load[counter] = counters.get(counter)
        for gauge in GAUGE_NAMES:
            if gauge in gauges:
                load[gauge] = gauges[gauge]
        hits = hit_tokens(self.mapping.engine, self.role, counters)
        load["hit_rate"] = None if hits is None else stats.ratio(hits, counters.get("prefix_queries", 0))
        load["acceptance_length"] = acceptance_length(counters)
        return load


def mean_timing_s(workers: list[WorkerView], timing: str) -> float | None:
    """Over the requests of all these workers."""
    counted = [worker.totals for worker in workers if worker.counters and f"{timing}_sum" in worker.totals]
    return stats.ratio(*(sum(totals.get(f"{timing}_{part}", 0) for totals in counted) for part in ("sum", "count")))


def _gauge(values: Floats) -> GaugeRange | None:
    values = values[1:] if len(values) > 1 else values  # the first is from before the load
    values = values[~np.isnan(values)]
    return {"mean": float(values.mean()), "max": float(values.max())} if len(values) else None


def _sort_keys(row: Any) -> None:
    for key in sorted(row):
        row[key] = row.pop(key)
