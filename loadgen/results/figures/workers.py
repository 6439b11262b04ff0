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
from loadgen.results.figures.batches import QueueSamples, Steps, room_of
from loadgen.results.figures.schema import CounterName, EngineLoad, GaugeName, GaugeRange, Room, WorkerFigures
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

    @cached_property
    def steps(self) -> Steps:
        if len(self.matrix) < 2:
            return Steps(*np.empty((3, 0)))
        seconds, count = (np.diff(np.nan_to_num(self.over_time(f"step_{part}"))) for part in ("sum", "count"))
        if self.mapping.engine != "vllm":  # The others take a sample for each token of a step.
            count = count / (acceptance_length(self.counters) or 1)
        running = self.over_time("running")
        # A gauge can miss requests that came and went. The time between tokens that passed in a second cannot.
        batch = np.fmax((running[:-1] + running[1:]) / 2, seconds / np.fmax(1e-3, np.diff(self.window.times_s)))
        batch = np.fmax(1, batch / max(1, len(self.mapping.parts.get("running", ())), self.server["ranks"] or 0))
        return Steps(batch[count > 0], seconds[count > 0], count[count > 0])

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
        window, steps, prefill_s = self.window, self.steps, self.mean_s("prefill")
        ranks = self.ranks() if window.seen else {}
        gauges: dict[str, GaugeRange | None] = {name: _gauge(self.over_time(name)) for name in GAUGE_NAMES}
        return {
            "url": window.url,
            "engine": self.mapping.engine,
            "role": self.role,
            "role_inferred": self.inferred_role is not None,
            "samples": len(window.times_s),
            "gaps": list(window.gaps),
            "restarts": 0 if window.mixed else len(window.restarts_s),
            "mixed_processes": window.mixed,
            **self._load(self.counters, gauges, unknown_too=True),
            "ttft_s": self.mean_s("ttft"),
            "prompt_s": self.mean_s("ttft") if prefill_s is None else prefill_s + (self.mean_s("queue") or 0),
            "step_s": steps.mean_s,
            "step_batch": steps.mean_batch,
            "step_slope_s": steps.slope_s(),
            "transfer_bytes_per_s": self._transfer_rate(),
            "room": self._room(),
            "rank_count": max(1, len(ranks), self.server["ranks"] or 0),
            "capacity_tokens": self.server["gpu_kv_tokens"],
            "host_capacity_tokens": self.server["host_kv_tokens"],
            "prefix_caching": self.server["prefix_caching"],
            "ranks": ranks,
        }

    def _transfer_rate(self) -> float | None:
        totals = self.totals
        moved = totals.get("moved_bytes_sum") or 2**20 * totals.get("moved_mb_sum", 0)
        return stats.ratio(moved, totals.get("transfer_sum") or totals.get("transfer_ms_sum", 0) / 1000) or None

    def _room(self) -> Room | None:
        def of_ranks(quantity: str) -> Floats:
            by_rank, total = self.mapping.by_rank(quantity, self.matrix), self.over_time(quantity)
            return np.concatenate([by_rank.get(rank, total)[1:] for rank in self.mapping.parts["waiting"]])

        if len(self.matrix) < 2 or "waiting" not in self.mapping.parts:
            return None
        counters, settings, totals = self.counters, self.server["settings"], self.totals
        prompt_tokens = stats.ratio(counters.get("prompt_tokens", 0), counters.get("requests", 0))
        limit = settings.get("scheduler.max_num_seqs") or settings.get("max_running_requests")
        if isinstance(limit, int) and settings.get("enable_dp_attention"):
            limit //= self.server["ranks"] or 1
        return room_of(
            QueueSamples(*map(of_ranks, QueueSamples._fields)),
            prompt_share=stats.ratio(prompt_tokens or 0, self.server["gpu_kv_tokens"] or 0) or 0,
            batch_limit=limit if isinstance(limit, int) else totals.get("max_running"),
            mostly_decodes=self.role != "prefill" and not self._mostly_prefills(),
        )

    def _mostly_prefills(self) -> bool:
        per_reply = stats.ratio(self.counters.get("generated_tokens", 0), self.counters.get("requests", 0)) or 1
        step_s = (self.steps.mean_s or 0) / (acceptance_length(self.counters) or 1)
        return (self.mean_s("prefill") or 0) > step_s * per_reply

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
    return stats.ratio(*timing_totals(workers, timing))


def timing_totals(workers: list[WorkerView], timing: str) -> tuple[float, float]:
    """The seconds and the samples of a histogram, which an engine may keep in milliseconds."""
    for name, unit_s in (timing, 1), (f"{timing}_ms", 1e-3):
        if counted := [worker.totals for worker in workers if f"{name}_sum" in worker.totals]:
            total, count = (sum(totals.get(f"{name}_{part}", 0) for totals in counted) for part in ("sum", "count"))
            return total * unit_s, count
    return 0, 0


def _gauge(values: Floats) -> GaugeRange | None:
    values = values[1:] if len(values) > 1 else values  # the first is from before the load
    values = values[~np.isnan(values)]
    return {"mean": float(values.mean()), "max": float(values.max())} if len(values) else None


def _sort_keys(row: Any) -> None:
    for key in sorted(row):
        row[key] = row.pop(key)
