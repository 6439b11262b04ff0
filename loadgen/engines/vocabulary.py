"""One vocabulary over the engines' metric names, as a table.

A cell lists the names to try, in order, without the engine's prefix. `name{label=a|b}` keeps those label values.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from loadgen.model import Series

PREFIXES = {
    "vllm": "vllm",
    "sglang": "sglang",
    "trtllm": "trtllm",
    "atom": "atom",
    "llamacpp": "llamacpp",
    "dynamo": "dynamo_frontend",
    "dynamo-worker": "dynamo_component",
}
COUNTERS = (
    *("prompt_tokens", "computed_tokens", "generated_tokens", "requests", "preemptions"),
    *("prefix_queries", "gpu_hits", "offload_hits", "drafts", "draft_tokens", "accepted_tokens"),
)
SHARES = ("kv_usage", "host_kv_usage")
GAUGES = ("running", "waiting", *SHARES, "kv_tokens", "kv_blocks", "block_tokens", "host_used", "host_tokens")
TABLE: dict[str, dict[str, str]] = {
    "vllm": {
        "running": "num_requests_running",
        "waiting": "num_requests_waiting",
        "kv_usage": "kv_cache_usage_perc gpu_cache_usage_perc",
        "host_kv_usage": "cpu_kv_cache_usage_perc",
        "prefix_queries": "prefix_cache_queries_total",
        "gpu_hits": "prefix_cache_hits_total prompt_tokens_by_source_total{source=local_cache_hit}",
        "offload_hits": "external_prefix_cache_hits_total prompt_tokens_by_source_total{source=external_kv_transfer}",
        "preemptions": "num_preemptions_total",
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
        "drafts": "spec_decode_num_drafts_total",
        "draft_tokens": "spec_decode_num_draft_tokens_total",
        "accepted_tokens": "spec_decode_num_accepted_tokens_total",
    },
    "sglang": {
        "running": "num_running_reqs",
        "waiting": "num_queue_reqs",
        "kv_usage": "token_usage",
        "kv_tokens": "max_total_num_tokens",
        "host_used": "hicache_host_used_tokens",
        "host_tokens": "hicache_host_total_tokens",
        "prefix_queries": "prompt_tokens_total",
        "gpu_hits": "cached_tokens_total{cache_source=device} cached_tokens_total{cache_source=total|}",
        "offload_hits": "cached_tokens_total{cache_source=host|storage}",
        "preemptions": "num_retracted_requests_total",
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
        "requests": "num_requests_total",
        "drafts": "spec_verify_calls_total",
    },
    "trtllm": {
        "running": "num_requests_running",
        "waiting": "num_requests_waiting",
        "kv_usage": "kv_cache_utilization",
        "host_kv_usage": "kv_cache_host_utilization",
        "kv_blocks": "kv_cache_max_blocks",
        "block_tokens": "kv_cache_tokens_per_block",
        "prefix_queries": "prompt_tokens_total",
        "gpu_hits": "prompt_cached_tokens_total",  # of every tier
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
        "drafts": "spec_decode_drafted_tokens_total{token_position=0}",
        "draft_tokens": "spec_decode_num_draft_tokens_total",
        "accepted_tokens": "spec_decode_num_accepted_tokens_total spec_decode_accepted_tokens_total",
    },
    "atom": {
        "running": "requests_running",
        "waiting": "requests_waiting",
        "kv_usage": "kv_cache_usage_ratio",
        "prefix_queries": "prefix_cache_full_tokens_total",
        "gpu_hits": "prefix_cache_cached_tokens_total",  # may already hold the offload hits
        "offload_hits": "lmcache_loaded_tokens_total",
        "preemptions": "preemptions_total",
        "prompt_tokens": "prompt_tokens_total",
        "generated_tokens": "generation_tokens_total",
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
        "running": "active_requests inflight_requests",
        "waiting": "queued_requests",
        "prefix_queries": "input_sequence_tokens_sum",
        "gpu_hits": "cached_tokens_sum",
        "prompt_tokens": "input_sequence_tokens_sum",
        "generated_tokens": "output_tokens_total",
    },
    "dynamo-worker": {
        "running": "inflight_requests{dynamo_endpoint=generate}",
        "kv_usage": "gpu_cache_usage_percent",
    },
}
RANK_LABELS = ("dp_rank", "engine")
COPY_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank", "attn_tp_rank", "attn_cp_rank")
"""Series that differ only in these labels report the same scheduler."""
ROLE_LABELS = ("engine_type", "dynamo_component")
_NAME = re.compile(rf"({'|'.join(PREFIXES.values())})[:_](.+)")
_CELL = re.compile(r"(\w+)(?:\{(\w+)=([\w|]*)\})?")
_KNOWN = {(PREFIXES[e], m[1]) for e, row in TABLE.items() for cell in row.values() for m in _CELL.finditer(cell)}


def is_known(name: str) -> bool:
    found = _NAME.fullmatch(name)
    return found is not None and (found[1], found[2]) in _KNOWN


@dataclass
class Mapping:
    """Which series of one page make up each quantity: quantity → rank → groups of copies."""

    engine: str | None = None
    role: str | None = None
    capacity_tokens: float | None = None  # of one rank, where a label states it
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
    total = np.nansum(parts, axis=0) / (np.maximum(present, 1) if quantity in SHARES else 1)
    return np.where(present > 0, total, np.nan)


def map_series(series: Sequence[Series]) -> Mapping:
    mapping = Mapping()
    by_name: dict[tuple[str, str], list[int]] = {}
    for index, (name, labels, _) in enumerate(series):
        if found := _NAME.fullmatch(name):
            by_name.setdefault((found[1], found[2]), []).append(index)
            roles = (labels.get(label) for label in ROLE_LABELS)
            mapping.role = mapping.role or next((role for role in roles if role in ("prefill", "decode")), None)
            sizes = labels.get("num_gpu_blocks", ""), labels.get("block_size", "")
            if found[2] == "cache_config_info" and all(map(str.isdecimal, sizes)):
                mapping.capacity_tokens = float(sizes[0]) * float(sizes[1])
    for engine, row in TABLE.items():
        for quantity, cell in row.items():
            for name, label, allowed in _CELL.findall(cell):
                found_series = by_name.get((PREFIXES[engine], name), [])
                kept = [i for i in found_series if not label or series[i].labels.get(label, "") in allowed.split("|")]
                if kept and quantity not in mapping.parts:
                    mapping.engine = mapping.engine or engine
                    mapping.parts[quantity] = _ranks(series, kept)
    return mapping


def _ranks(series: Sequence[Series], indices: list[int]) -> dict[str, list[list[int]]]:
    totals = [index for index in indices if series[index].labels.get("priority") == ""]  # SGLang's sum over priorities
    ranks: dict[str, dict[frozenset[tuple[str, str]], list[int]]] = {}
    for index in totals or indices:
        labels = series[index].labels
        rank = next((labels[label] for label in RANK_LABELS if label in labels), "")
        if "worker_addr" in labels:  # the SGLang gateway's page of all its workers
            rank = f"{labels['worker_addr']}@{rank}"
        identity = frozenset(pair for pair in labels.items() if pair[0] not in COPY_LABELS)
        ranks.setdefault(rank, {}).setdefault(identity, []).append(index)
    return {rank: list(groups.values()) for rank, groups in ranks.items()}


def acceptance_length(counters: dict[str, float]) -> float | None:
    """Tokens a verification step, the verifier's own included, from changes in the counters."""
    if not (drafts := counters.get("drafts")):
        return None
    if "accepted_tokens" in counters:
        return 1 + counters["accepted_tokens"] / drafts
    if "generated_tokens" in counters:  # SGLang. A reply's first token comes from its prefill, not from a step.
        return (counters["generated_tokens"] - counters.get("requests", 0)) / drafts
    return None
