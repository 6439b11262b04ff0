"""The aggregate's `server_metrics`, by InferenceX's definitions, from the series that the export holds.

They are not always the summary's: here every worker's counters are added up, whatever its role.
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from loadgen.base.model import Json
from loadgen.results.schema import Summary

ROLES = {"prefill": "prefill", "backend": "decode", "decode": "decode", "frontend": "router", "router": "router"}
DIRECTIONS = ("gpu_to_cpu", "cpu_to_gpu")
VLLM_USAGE = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")
PERCENT_ABOVE = 1.5  # a gauge may run to 1 or to 100


@dataclass(frozen=True)
class Exported:
    """The `metrics` of `server_metrics_export.json`. A figure is None if no series gives it."""

    families: Json

    def has(self, *prefixes: str) -> bool:
        return any(name.startswith(prefixes) for name in self.families)

    def series(self, *names: str) -> list[Json]:
        return [each for name in names if name in self.families for each in self.families[name]["series"]]

    def total(self, *names: str) -> float | None:
        amounts = [_amount(each) for each in self.series(*names)]
        return sum(amounts) if amounts else None

    def totals_by(self, name: str, label: str) -> dict[str, float]:
        totals: dict[str, float] = {}
        for each in self.series(name):
            if (value := each["labels"].get(label)) is not None:
                totals[value] = totals.get(value, 0) + _amount(each)
        return totals

    def peak(self, *names: str) -> float | None:
        return max(self._gauges("max", names), default=None)

    def mean(self, *names: str) -> float | None:
        means = self._gauges("avg", names)
        return fmean(means) if means else None

    def _gauges(self, statistic: str, names: tuple[str, ...]) -> list[float]:
        return [each["stats"][statistic] for each in self.series(*names) if statistic in each["stats"]]


@dataclass
class Figures:
    """What an engine's metrics say. Rates are shares of prompt tokens."""

    prompt: float | None = None
    generated: float | None = None
    gpu_rate: float | None = None
    host_rate: float | None = None
    overall_rate: float | None = None
    hits: float | None = None
    queries: float | None = None
    host_hits: float | None = None
    host_queries: float | None = None
    gpu_usage: float | None = None
    host_usage: float | None = None
    host_used_tokens: float | None = None
    host_total_tokens: float | None = None
    cached_by_source: dict[str, float] | None = None
    prompt_by_source: Json | None = None
    offload: Json | None = None
    sources: list[Json] | None = None


def server_metrics(families: Json, summary: Summary, framework: str) -> Json:
    metrics = Exported(families)
    adapter = next((name for name, (prefixes, _) in ENGINES.items() if metrics.has(*prefixes)), "none")
    engine = ENGINES[adapter][1](metrics) if adapter in ENGINES else Figures()
    if adapter == "trtllm":  # its counters do not say which tier a hit came from, or which workers prefill
        engine.overall_rate = summary["engines"]["totals"]["hit_rate"]
    behind_dynamo = metrics.has("dynamo_") or (families and framework.lower().startswith("dynamo"))
    if behind_dynamo and adapter in ("vllm", "none"):
        adapter = "dynamo-vllm"
    frontend = _dynamo(metrics)
    prompt = _first(frontend["frontend_input_tokens"], engine.prompt, summary["tokens"]["input_total"])
    generated = _first(
        metrics.total("dynamo_frontend_output_tokens"), engine.generated, summary["tokens"]["output_total"]
    )
    dynamo_usage = _fraction(metrics.peak("dynamo_component_gpu_cache_usage_percent"))
    return {
        "present": bool(families),
        "adapter": adapter,
        "metric_count": len(families),
        "cache": {
            "gpu_cache_hit_rate": engine.gpu_rate,
            "cpu_cache_hit_rate": engine.host_rate,
            "external_cache_hit_rate": engine.host_rate,
            "overall_cache_hit_rate": engine.overall_rate,
            "prefix_cache_hits": engine.hits,
            "prefix_cache_queries": engine.queries,
            "external_prefix_cache_hits": engine.host_hits,
            "external_prefix_cache_queries": engine.host_queries,
            "cached_tokens_by_source": engine.cached_by_source or {},
            **frontend,
        },
        "kv_cache": {
            "gpu_usage_pct": _first(engine.gpu_usage, dynamo_usage),
            "gpu_total_tokens": _pool_tokens(summary),
            "cpu_usage_pct": engine.host_usage,
            "cpu_used_tokens": engine.host_used_tokens,
            "cpu_total_tokens": engine.host_total_tokens,
        },
        "kv_offload": engine.offload or _offload(metrics),
        "tokens": {
            "prompt_total": None if prompt is None else round(prompt),
            "generation_total": None if generated is None else round(generated),
            "requests_completed": summary["requests"]["ok"],
            "prompt_by_source": engine.prompt_by_source or _by_source({}, None, None, None),
        },
        "sources": engine.sources or [],
    }


def _vllm(metrics: Exported) -> Figures:
    found = Figures(
        prompt=metrics.total("vllm:prompt_tokens"),
        generated=metrics.total("vllm:generation_tokens"),
        hits=metrics.total("vllm:prefix_cache_hits"),
        queries=metrics.total("vllm:prefix_cache_queries"),
        host_hits=metrics.total("vllm:external_prefix_cache_hits"),
        host_queries=metrics.total("vllm:external_prefix_cache_queries"),
        gpu_usage=_fraction(metrics.peak(*VLLM_USAGE)),
        host_usage=_fraction(metrics.peak("vllm:cpu_kv_cache_usage_perc")),
        sources=_vllm_sources(metrics),
    )
    found.gpu_rate, found.host_rate = _ratio(found.hits, found.queries), _ratio(found.host_hits, found.host_queries)
    by_source = metrics.totals_by("vllm:prompt_tokens_by_source", "source")
    if not by_source:
        found.overall_rate = found.gpu_rate
        return found
    gpu, host, whole = by_source.get("local_cache_hit"), by_source.get("external_kv_transfer"), sum(by_source.values())
    found.gpu_rate = _first(_ratio(gpu, whole), found.gpu_rate)
    found.host_rate = _first(_ratio(host, whole), found.host_rate)
    found.overall_rate = _ratio((gpu or 0) + (host or 0), whole)
    found.prompt_by_source = _by_source(by_source, gpu, host, by_source.get("local_compute"))
    return found


def _vllm_sources(metrics: Exported) -> list[Json]:
    """One for each rank of each worker."""
    counters = ("prompt_tokens", "generation_tokens", "prefix_cache_hits", "prefix_cache_queries")
    ranks: dict[str, Json] = {}
    for name in (*(f"vllm:{counter}" for counter in counters), *VLLM_USAGE):
        for each in metrics.series(name):
            labels = each["labels"]
            role = ROLES.get(labels.get("dynamo_component") or labels.get("component"), "combined")
            places = [f"{label}={labels[label]}" for label in ("worker_id", "dp_rank", "engine") if label in labels]
            families = ranks.setdefault("|".join([role, each["endpoint_url"], *places]), {})
            families.setdefault(name, {"series": []})["series"].append(each)
    sources = []
    for rank in sorted(ranks):
        own = Exported(ranks[rank])
        prompt, generated, hits, queries = (own.total(f"vllm:{counter}") for counter in counters)
        sources.append(
            {
                "id": rank,
                "role": rank.partition("|")[0],
                "prompt_tokens": prompt,
                "generation_tokens": generated,
                "prefix_cache_hit_rate": _ratio(hits, queries),
                "gpu_kv_cache_usage_pct": _fraction(own.peak(*VLLM_USAGE)),
            }
        )
    return sources


def _sglang(metrics: Exported) -> Figures:
    prompt, cached = metrics.total("sglang:prompt_tokens"), metrics.totals_by("sglang:cached_tokens", "cache_source")
    computed = metrics.totals_by("sglang:realtime_tokens", "mode").get("prefill_compute")
    used, size = (metrics.peak(f"sglang:hicache_host_{which}_tokens") for which in ("used", "total"))
    counted_rate = _ratio(sum(cached.values()), prompt) if cached else None
    return Figures(
        prompt=prompt,
        generated=metrics.total("sglang:generation_tokens"),
        gpu_rate=_ratio(cached.get("device"), prompt),
        host_rate=_ratio(cached.get("host"), prompt),
        overall_rate=_first(counted_rate, _fraction(metrics.mean("sglang:cache_hit_rate"))),
        gpu_usage=_fraction(metrics.peak("sglang:token_usage")),
        host_usage=_ratio(used, size),
        host_used_tokens=used,
        host_total_tokens=size,
        cached_by_source=cached,
        prompt_by_source=_by_source(cached, cached.get("device"), cached.get("host"), computed),
    )


def _atom(metrics: Exported) -> Figures:
    def total(name: str) -> float | None:
        return metrics.total(f"atom:{name}", f"atom_{name}")

    hits, queries = total("prefix_cache_cached_tokens"), total("prefix_cache_full_tokens")
    loaded = total("lmcache_loaded_tokens")  # they are among the hits
    return Figures(
        prompt=total("prompt_tokens"),
        generated=total("generation_tokens"),
        gpu_rate=_ratio(hits, queries),
        host_rate=_ratio(loaded, queries),
        overall_rate=_ratio(hits, queries),
        hits=hits,
        queries=queries,
        host_hits=loaded,
        host_queries=queries,
        gpu_usage=_fraction(metrics.peak("atom:kv_cache_usage_ratio", "atom_kv_cache_usage_ratio")),
    )


def _trtllm(metrics: Exported) -> Figures:
    moved = {
        "bytes_gpu_to_cpu": metrics.total("trtllm_kv_cache_offload_bytes"),
        "bytes_cpu_to_gpu": metrics.total("trtllm_kv_cache_onboard_bytes"),
    }
    return Figures(
        generated=metrics.total("trtllm_generation_tokens"),
        gpu_usage=_fraction(metrics.peak("trtllm_kv_cache_utilization")),
        host_usage=_fraction(metrics.peak("trtllm_kv_cache_host_utilization")),
        offload=_offload(metrics) | moved,
    )


def _tokenspeed(metrics: Exported) -> Figures:
    return Figures(gpu_usage=metrics.peak("tokenspeed:kv_cache_usage_perc"))


ENGINES: dict[str, tuple[tuple[str, ...], Callable[[Exported], Figures]]] = {
    "tokenspeed": (("tokenspeed:",), _tokenspeed),
    "trtllm": (("trtllm_",), _trtllm),
    "atom": (("atom:", "atom_"), _atom),
    "sglang": (("sglang:",), _sglang),
    "vllm": (("vllm:",), _vllm),
}


def _dynamo(metrics: Exported) -> dict[str, float | None]:
    cached, prompt = (metrics.total(f"dynamo_frontend_{name}_tokens") for name in ("cached", "input_sequence"))
    return {
        "frontend_cache_hit_rate": _ratio(cached, prompt),
        "router_kv_hit_rate": _fraction(metrics.mean("dynamo_component_router_kv_hit_rate")),
        "router_shared_cache_hit_rate": _fraction(metrics.mean("dynamo_component_router_shared_cache_hit_rate")),
        "frontend_cached_tokens": cached,
        "frontend_input_tokens": prompt,
    }


def _offload(metrics: Exported) -> Json:
    traffic: Json = {}
    for way in DIRECTIONS:
        moved, seconds = (metrics.total(f"vllm:kv_offload_{amount}_{way}") for amount in ("bytes", "time"))
        traffic |= {f"bytes_{way}": moved, f"time_{way}": seconds}
        traffic[f"bandwidth_{way}_bytes_per_second"] = _ratio(moved, seconds)
    return traffic


def _pool_tokens(summary: Summary) -> int | None:
    """From the workers' own metrics. InferenceX reads it in the server's log, which is not the client's."""
    workers = summary["engines"]["workers"]
    return sum(int(each["capacity_tokens"] or 0) * max(1, len(each["ranks"])) for each in workers) or None


def _by_source(raw: dict[str, float], gpu: float | None, host: float | None, computed: float | None) -> Json:
    return {"gpu_cache_hit": gpu, "cpu_or_external_cache_hit": host, "computed": computed, "raw": raw}


def _amount(series: Json) -> float:
    """A counter's increase, a histogram's sum, or a gauge's peak."""
    stats = series["stats"]
    return float(next((stats[name] for name in ("total", "sum", "max") if name in stats), 0))


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _fraction(gauge: float | None) -> float | None:
    return gauge / 100 if gauge is not None and gauge > PERCENT_ABOVE else gauge


def _first(*candidates: float | None) -> float | None:
    return next((each for each in candidates if each is not None), None)
