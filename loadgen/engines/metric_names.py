"""One vocabulary over the engines' metric names, as a table.

A cell lists the names to try, in order, without the engine's prefix. `name{label=a|b}` keeps those label values, and
`one+other` adds two series. Names that are divided by each other are of one family, so that they move together.
docs/engines.md says when each moves.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from loadgen.base.model import Series
from loadgen.engines.roles import ENGINE_ROLES, WorkerRole, as_role

PREFIXES = {
    "vllm": "vllm",
    "vllm-router": "vllm",
    "sglang": "sglang",
    "trtllm": "trtllm",
    "atom": "atom",
    "llamacpp": "llamacpp",
    "dynamo": "dynamo",
    "dynamo-worker": "dynamo",
}
ROUTERS = ("dynamo", "vllm-router")
COUNTERS = (
    *("prompt_tokens", "computed_tokens", "generated_tokens", "requests", "preemptions"),
    *("prefix_queries", "gpu_hits", "offload_hits", "transferred_tokens"),
    *("drafts", "draft_tokens", "accepted_tokens", "decode_steps"),
)
SHARES = ("kv_usage", "host_kv_usage")
TABLE: dict[str, dict[str, str]] = {
    "vllm": {
        "running": "num_requests_running",
        "waiting": "num_requests_waiting",
        "deferred": "num_requests_kv_fetch_by_stage{stage=in_progress} num_requests_waiting_by_reason{reason=deferred}",
        "kv_usage": "kv_cache_usage_perc gpu_cache_usage_perc",
        "host_kv_usage": "cpu_kv_cache_usage_perc",
        # The prefix_cache counters take a request again at each step that it waits, so they come last.
        "prefix_queries": "prompt_tokens_by_source_total prefix_cache_queries_total",
        "gpu_hits": "prompt_tokens_by_source_total{source=local_cache_hit} prefix_cache_hits_total",
        "offload_hits": "prompt_tokens_cached_by_source_total{source=host|disk|external_unspecified} "
        "prompt_tokens_by_source_total{source=external_kv_transfer} external_prefix_cache_hits_total",
        "transferred_tokens": "prompt_tokens_cached_by_source_total{source=p2p}",
        "preemptions": "num_preemptions_total",
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
        "requests": "request_success_total",
        "drafts": "spec_decode_num_drafts_total",
        "draft_tokens": "spec_decode_num_draft_tokens_total",
        "accepted_tokens": "spec_decode_num_accepted_tokens_total",
    },
    "sglang": {
        "running": "num_running_reqs",
        "waiting": "num_queue_reqs+num_prefill_bootstrap_queue_reqs+num_decode_prealloc_queue_reqs"
        "+num_decode_transfer_queue_reqs",
        "deferred": "num_prefill_bootstrap_queue_reqs+num_decode_transfer_queue_reqs",
        "kv_usage": "token_usage",
        "kv_tokens": "max_total_num_tokens",
        "host_used": "hicache_host_used_tokens",
        "host_tokens": "hicache_host_total_tokens",
        "prefix_queries": "prefill_effective_tokens_total prompt_tokens_total",
        "gpu_hits": "prefill_effective_tokens_total{mode=device_hit} cached_tokens_total{cache_source=device|total|}",
        "offload_hits": "prefill_effective_tokens_total{mode=host_hit|storage_hit} "
        "cached_tokens_total{cache_source=host|storage}",
        "preemptions": "num_retracted_requests_total",
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
        "requests": "num_requests_total",
        "drafts": "spec_verify_calls_total",
        "live_drafts": "realtime_spec_verify_calls_total",
        "live_tokens": "realtime_tokens_total{mode=decode}",
        "decode_steps": "cuda_graph_passes_total{mode=decode_none|decode_cuda_graph}",
        "verified_tokens": "spec_num_draft_tokens",  # K + 1, or 0 without speculation
    },
    "trtllm": {
        "running": "num_scheduled_requests num_requests_running",
        "waiting": "num_requests_waiting",
        "kv_usage": "kv_cache_utilization",
        "host_kv_usage": "kv_cache_host_utilization",
        "iteration_s": "iteration_latency_seconds",
        "max_running": "max_batch_size_static",
        "kv_blocks": "kv_cache_max_blocks",
        "block_tokens": "kv_cache_tokens_per_block",
        "prefix_queries": "prompt_tokens_total",
        "gpu_hits": "prompt_cached_tokens_total prompt_cached_tokens_per_request_sum",  # of every tier
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
        "requests": "request_success_total",
        # The spec_decode_num counters are rank 0's alone, so they cannot be divided by these.
        "drafts": "spec_decode_drafted_tokens_total{token_position=0}",
        "draft_tokens": "spec_decode_drafted_tokens_total",
        "accepted_tokens": "spec_decode_accepted_tokens_total",
    },
    "atom": {
        "running": "scheduler_requests{state=running} requests_running",
        "waiting": "scheduler_requests{state=waiting|waiting_kv} requests_waiting",
        "deferred": "scheduler_requests{state=waiting_kv} requests_parked_kv_load",
        "kv_usage": "kv_cache_usage_ratio",
        "prefix_queries": "prefix_cache_full_tokens_total",
        "gpu_hits": "prefix_cache_cached_tokens_total",
        "offload_hits": "prefix_cache_offload_tokens_total",
        "loaded_tokens": "lmcache_loaded_tokens_total",
        "preemptions": "preemptions_total",
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
        "requests": "requests_finished_total",
        "drafts": "mtp_decode_steps_total",
        "draft_tokens": "mtp_draft_tokens_total",
        "accepted_tokens": "mtp_accepted_tokens_total",
    },
    "llamacpp": {
        "running": "requests_processing",
        "waiting": "requests_deferred",
        "computed_tokens": "prompt_tokens_total",  # leaves cached tokens out
        "generated_tokens": "tokens_predicted_total",
    },
    "dynamo": {
        "running": "frontend_active_requests frontend_inflight_requests",
        "waiting": "frontend_router_queue_pending_requests",  # queued_requests also counts those in prefill
        "prefix_queries": "frontend_input_sequence_tokens_sum",
        "gpu_hits": "frontend_cached_tokens_sum",
        "hit_reports": "frontend_cached_tokens_count",
        "prompt_tokens": "frontend_input_sequence_tokens_sum",
        "generated_tokens": "frontend_output_tokens_total",
    },
    "dynamo-worker": {
        "running": "component_inflight_requests{dynamo_endpoint=generate}",
        "kv_usage": "component_gpu_cache_usage_percent",
    },
    "vllm-router": {"waiting": "router_agent_aware_rank_queue_size"},
}
HISTOGRAMS: dict[str, dict[str, str]] = {
    "vllm": {
        "ttft": "time_to_first_token_seconds",
        "queue": "request_queue_time_seconds",  # On a decode worker it holds the transfer.
        "prefill": "request_prefill_time_seconds",
        "transfer": "nixl_xfer_time_seconds mooncake_xfer_time_seconds",
        "moved_bytes": "nixl_bytes_transferred mooncake_bytes_transferred",
        "step": "inter_token_latency_seconds",
    },
    "sglang": {
        "ttft": "time_to_first_token_seconds{is_streaming=true|}",  # its own health checks are not streamed
        "queue": "queue_time_seconds",
        "prefill": "per_stage_req_latency_seconds{stage=prefill_forward}",
        "bootstrap": "per_stage_req_latency_seconds{stage=prefill_bootstrap|decode_bootstrap}",
        "handshake_ms": "kv_transfer_bootstrap_ms",  # the part of the bootstrap that is no wait for room
        "transfer": "per_stage_req_latency_seconds{stage=prefill_transfer_kv_cache}",
        "transfer_ms": "kv_transfer_latency_ms",
        "moved_mb": "kv_transfer_total_mb",
        "step": "inter_token_latency_seconds",
    },
    "trtllm": {
        "ttft": "time_to_first_token_seconds",
        "queue": "request_queue_time_seconds",
        "prefill": "request_prefill_time_seconds",
        "transfer": "kv_transfer_latency_seconds",  # only under Dynamo
        "moved_bytes": "kv_transfer_bytes",
        "step": "time_per_output_token_seconds",
    },
    "atom": {
        "ttft": "time_to_first_token_seconds",
        "queue": "request_queue_time_seconds",
        "prefill": "ttft_forward_to_output_seconds",
        "transfer": "pd_kv_transfer_seconds",
        "step": "inter_token_latency_seconds",
    },
    "dynamo": {
        "ttft": "frontend_time_to_first_token_seconds",
        "router_ms": "router_overhead_scheduling_ms",  # once for each worker that a request goes to
        "render": "frontend_stage_duration_seconds{stage=preprocess} frontend_tokenize_seconds",
        "handover": "component_router_kv_transfer_estimated_latency_seconds",  # from prefill's end to the first token
        "step": "frontend_inter_token_latency_seconds",
    },
    "vllm-router": {"router": "router_agent_aware_queue_wait_seconds"},
}
"""In seconds, unless the name has a unit. Each gives `TABLE` two quantities, such as `queue_sum` and `queue_count`."""
for _engine, _histograms in HISTOGRAMS.items():
    for _quantity, _cell in _histograms.items():
        for _part in ("sum", "count"):
            TABLE[_engine][f"{_quantity}_{_part}"] = re.sub(r"(?<!\S)\w+", rf"\g<0>_{_part}", _cell)
RANK_LABELS = ("dp_rank", "engine")
COPY_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank", "attn_tp_rank", "attn_cp_rank", "pid")
"""Series that differ only in these labels report the same scheduler."""
ROLE_LABELS = ("engine_type", "dynamo_component")
_NAME = re.compile(rf"({'|'.join(PREFIXES.values())})[:_](.+)")
_TERM = re.compile(r"(\w+)(?:\{(\w+)=([\w|]*)\})?")
_KNOWN = {
    (PREFIXES[engine], term[1])
    for engine, row in TABLE.items()
    for cell in row.values()
    for term in _TERM.finditer(cell)
}


def is_known(name: str) -> bool:
    """Whether `TABLE` names it."""
    found = _NAME.fullmatch(name)
    return found is not None and (found[1], found[2]) in _KNOWN


def is_tracked(name: str) -> bool:
    """Whether `map_series` reads it."""
    return is_known(name) or name.endswith("_config_info")


@dataclass
class SeriesMap:
    """Which series of one page make up each quantity: quantity → rank → groups of copies."""

    engine: str | None = None
    role: WorkerRole | None = None
    config: dict[str, dict[str, str]] = field(default_factory=dict)  # the labels of each `*_config_info` series
    config_ranks: int = 0  # how many ranks state their cache's configuration
    parts: dict[str, dict[str, list[list[int]]]] = field(default_factory=dict)

    def by_rank(self, quantity: str, values: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """`values` has the series on its last axis. Copies count once; shares are averaged and the rest summed."""
        return {
            rank: combine(quantity, [np.fmax.reduce(values[..., copies], axis=-1) for copies in groups])
            for rank, groups in self.parts.get(quantity, {}).items()
        }

    def total(self, quantity: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
        ranks = list(self.by_rank(quantity, values).values())
        return combine(quantity, ranks) if ranks else np.full(values.shape[:-1], np.nan)

    def totals(self, values: NDArray[np.float64]) -> dict[str, float]:
        found = {quantity: float(self.total(quantity, values)) for quantity in self.parts}
        return {quantity: value for quantity, value in found.items() if not np.isnan(value)}


def combine(quantity: str, parts: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """NaN only where every part is: absent is not zero."""
    present = (~np.isnan(parts)).sum(axis=0)
    total = np.nansum(parts, axis=0)
    if quantity in SHARES:
        total = total / np.maximum(present, 1)
    return np.where(present > 0, total, np.nan)


def map_series(series: Sequence[Series]) -> SeriesMap:
    """Finds each quantity of `TABLE` among a page's series. The first engine and the first name to match win."""
    series_map = SeriesMap()
    by_name: dict[tuple[str, str], list[int]] = {}
    for index, (full_name, labels, _) in enumerate(series):
        if (found := _NAME.fullmatch(full_name)) is None:
            continue
        prefix, name = found.groups()
        by_name.setdefault((prefix, name), []).append(index)
        for label in ROLE_LABELS:
            series_map.role = series_map.role or as_role(labels.get(label), ENGINE_ROLES)
        if name.endswith("_config_info"):
            series_map.config[name.removesuffix("_config_info")] = labels
        if name == "cache_config_info":
            series_map.config_ranks += 1
    for engine, row in TABLE.items():
        for quantity, cell in row.items():
            for terms in cell.split():
                kept = [
                    index
                    for name, label, allowed in _TERM.findall(terms)
                    for index in by_name.get((PREFIXES[engine], name), [])
                    if not label or series[index].labels.get(label, "") in allowed.split("|")
                ]
                if kept and quantity not in series_map.parts:
                    series_map.engine = series_map.engine or engine
                    series_map.parts[quantity] = _ranks(series, kept)
    if series_map.engine in ROUTERS:  # Their labels name the workers that they route to.
        series_map.role = None if series_map.engine == "dynamo" else "frontend"
    return series_map


def _ranks(series: Sequence[Series], indices: list[int]) -> dict[str, list[list[int]]]:
    """By rank, the groups of series that are copies of each other."""
    # With priorities on, SGLang's series with an empty priority is the sum of the others.
    summed = {series[index].name for index in indices if series[index].labels.get("priority") == ""}
    indices = [i for i in indices if series[i].name not in summed or series[i].labels.get("priority") == ""]
    ranks: dict[str, dict[frozenset[tuple[str, str]], list[int]]] = {}
    for index in indices:
        labels = series[index].labels
        rank = next((labels[label] for label in RANK_LABELS if label in labels), "")
        if "worker_addr" in labels:  # the SGLang gateway's page of all its workers
            rank = f"{labels['worker_addr']}@{rank}"
        own = {name: value for name, value in labels.items() if name not in COPY_LABELS}
        identity = frozenset([("__name__", series[index].name), *own.items()])
        ranks.setdefault(rank, {}).setdefault(identity, []).append(index)
    return {rank: list(groups.values()) for rank, groups in ranks.items()}
