"""A simulated worker's pages, in each engine's names and with its habits.

`$ended_…` counts a request only once it has ended. A line that starts with `?` is left out while it is zero.
"""

from dataclasses import fields
from string import Template

from loadgen.base.clock import NS_PER_S
from loadgen.base.model import Json
from loadgen.simulation.model.engine import Engine
from loadgen.simulation.server.settings import Settings
from loadgen.simulation.server.tokens import BLOCK_TOKENS

VERSION = "simulated"
_PAGES = {
    "vllm": """vllm:num_requests_running{engine="0"} $running
vllm:num_requests_waiting{engine="0"} $waiting
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} $unadmitted
vllm:num_requests_waiting_by_reason{engine="0",reason="deferred"} $loading
vllm:kv_cache_usage_perc{engine="0"} $usage
vllm:num_preemptions_total{engine="0"} $preemptions
vllm:cache_config_info{engine="0",block_size="$block",num_gpu_blocks="$blocks",kv_cache_size_tokens="$capacity",\
enable_prefix_caching="True"} 1
vllm:prefix_cache_queries_total{engine="0"} $looked_up
vllm:prefix_cache_hits_total{engine="0"} $found
vllm:prompt_tokens_total{engine="0"} $prompt
vllm:prompt_tokens_by_source_total{engine="0",source="local_compute"} $computed
vllm:prompt_tokens_by_source_total{engine="0",source="local_cache_hit"} $from_gpu
vllm:prompt_tokens_by_source_total{engine="0",source="external_kv_transfer"} $external
vllm:generation_tokens_total{engine="0"} $generated
vllm:request_success_total{engine="0",finished_reason="length"} $requests""",
    "sglang": """sglang:num_running_reqs{dp_rank="0",tp_rank="0"} $running
sglang:num_queue_reqs{dp_rank="0",tp_rank="0"} $waiting
sglang:token_usage{dp_rank="0",tp_rank="0"} $usage
sglang:max_total_num_tokens{dp_rank="0",tp_rank="0"} $capacity
sglang:spec_num_steps{dp_rank="0",tp_rank="0"} $k
sglang:spec_num_draft_tokens{dp_rank="0",tp_rank="0"} $verified
sglang:prefill_effective_tokens_total{dp_rank="0",tp_rank="0",mode="input"} $computed
sglang:prefill_effective_tokens_total{dp_rank="0",tp_rank="0",mode="device_hit"} $from_gpu
?sglang:prefill_effective_tokens_total{dp_rank="0",tp_rank="0",mode="host_hit"} $from_host
?sglang:num_retracted_requests_total{dp_rank="0",tp_rank="0"} $preemptions
?sglang:realtime_tokens_total{dp_rank="0",tp_rank="0",mode="decode"} $decoded
?sglang:cuda_graph_passes_total{dp_rank="0",tp_rank="0",mode="decode_none"} $decode_steps
?sglang:cached_tokens_total{cache_source="device"} $ended_cached
?sglang:prompt_tokens_total{is_streaming="true"} $ended_prompt
?sglang:generation_tokens_total{is_streaming="true"} $ended_generated
?sglang:num_requests_total{is_streaming="true"} $requests""",
    "trtllm": """trtllm_num_requests_running $running
trtllm_num_requests_waiting $waiting
trtllm_kv_cache_utilization $usage
trtllm_kv_cache_max_blocks $blocks
trtllm_kv_cache_tokens_per_block $block
?trtllm_prompt_cached_tokens_total $ended_cached
trtllm_prompt_cached_tokens_per_request_sum $ended_cached
?trtllm_prompt_tokens_total $ended_prompt
?trtllm_generation_tokens_total $ended_generated
?trtllm_request_success_total{finished_reason="length"} $requests""",
    "atom": """atom:requests_running $running
atom:requests_waiting $waiting
atom:kv_cache_usage_ratio $usage
atom:prefix_cache_full_tokens_total $prompt
atom:prefix_cache_cached_tokens_total $cached
atom:prompt_tokens_total $ended_prompt
atom:generation_tokens_total $ended_generated
atom:requests_finished_total $requests
atom:preemptions_total $preemptions
atom:mtp_draft_tokens_total $drafted
atom:mtp_accepted_tokens_total $accepted""",
    "dynamo": """dynamo_frontend_inflight_requests $in_flight
dynamo_frontend_queued_requests $before_first_token
dynamo_frontend_cached_tokens_sum $ended_cached
dynamo_frontend_cached_tokens_count $requests
dynamo_frontend_input_sequence_tokens_sum $prompt
dynamo_frontend_output_tokens_total $generated""",
    "llamacpp": """llamacpp:requests_processing $running
llamacpp:requests_deferred $waiting
llamacpp:prompt_tokens_total $computed
llamacpp:tokens_predicted_total $generated""",
}
_WITH_SPECULATION = {
    "vllm": """vllm:spec_decode_num_drafts_total{engine="0"} $drafts
vllm:spec_decode_num_draft_tokens_total{engine="0"} $drafted
vllm:spec_decode_num_accepted_tokens_total{engine="0"} $accepted""",
    "sglang": """?sglang:realtime_spec_verify_calls_total{dp_rank="0",tp_rank="0"} $drafts
?sglang:spec_verify_calls_total $ended_drafts""",
    "trtllm": """?trtllm_spec_decode_drafted_tokens_total{token_position="0"} $ended_drafts
?trtllm_spec_decode_drafted_tokens_total{token_position="1"} $ended_later_drafted
?trtllm_spec_decode_accepted_tokens_total{token_position="0"} $ended_accepted""",
    "atom": """atom:mtp_decode_steps_total{accepted_tokens="0"} $drafts""",
}
_WITH_HOST_TIER = {
    "vllm": 'vllm:kv_offload_config_info{engine="0",cpu_kv_cache_size_tokens="$host_capacity"} 1',
    "sglang": 'sglang:hicache_host_total_tokens{dp_rank="0",tp_rank="0"} $host_capacity',
}
_WITH_NIXL = """vllm:nixl_xfer_time_seconds_sum{engine="0"} $transfer_sum
vllm:nixl_xfer_time_seconds_count{engine="0"} $transfers
vllm:nixl_num_failed_transfers_total{engine="0"} 0
vllm:nixl_num_kv_expired_reqs_total{engine="0"} 0"""
_HISTOGRAMS = {
    "vllm": {
        "ttft": 'vllm:time_to_first_token_seconds{engine="0"}',
        "queue": 'vllm:request_queue_time_seconds{engine="0"}',
        "prefill": 'vllm:request_prefill_time_seconds{engine="0"}',
        "step": 'vllm:inter_token_latency_seconds{engine="0"}',
    },
    "sglang": {
        "ttft": 'sglang:time_to_first_token_seconds{is_streaming="true"}',
        "queue": 'sglang:queue_time_seconds{dp_rank="0",tp_rank="0"}',
        "prefill": 'sglang:per_stage_req_latency_seconds{dp_rank="0",tp_rank="0",stage="prefill_forward"}',
        "step": "sglang:inter_token_latency_seconds",
    },
    "trtllm": {
        "ttft": "trtllm_time_to_first_token_seconds",
        "queue": "trtllm_request_queue_time_seconds",
        "prefill": "trtllm_request_prefill_time_seconds",
        "step": "trtllm_time_per_output_token_seconds",
    },
}
"""Only their sums and counts are served."""


def metrics_path(dialect: str) -> str:
    return "/prometheus/metrics" if dialect == "trtllm" else "/metrics"


def flush_path(dialect: str) -> str | None:
    return {"vllm": "/reset_prefix_cache", "sglang": "/flush_cache"}.get(dialect)


def self_description(settings: Settings) -> dict[str, Json]:
    """The documents in which the engine describes itself, by path."""
    version = {"/version": {"version": VERSION}}
    if settings.dialect == "vllm":
        scheduler = {
            "max_num_seqs": settings.max_batch,
            "max_num_batched_tokens": settings.chunk_tokens,
            "long_prefill_token_threshold": settings.long_prefill_tokens,
        }
        return {**version, "/server_info": {"vllm_config": {"scheduler_config": scheduler}}}
    if settings.dialect != "sglang":
        return version
    info: Json = {"version": VERSION, "model_path": settings.model, "max_total_num_tokens": settings.cache_tokens}
    info |= {"dp_size": 1, "max_running_requests": settings.max_batch, "max_req_input_len": settings.max_context}
    info["chunked_prefill_size"] = settings.chunk_tokens
    if settings.k:
        info |= {"speculative_algorithm": "EAGLE", "speculative_num_draft_tokens": settings.k + 1}
    return {"/server_info": info}


def metrics_page(settings: Settings, engine: Engine, started_s: float) -> str:
    template = [_PAGES[settings.dialect], f"process_start_time_seconds {started_s}"]
    if settings.k and settings.dialect in _WITH_SPECULATION:
        template.append(_WITH_SPECULATION[settings.dialect])
    if settings.host_tokens and settings.dialect in _WITH_HOST_TIER:
        template.append(_WITH_HOST_TIER[settings.dialect])
    if settings.prefill_workers:
        template.append(_WITH_NIXL)
    for timing, histogram in _HISTOGRAMS.get(settings.dialect, {}).items():
        name, brace, labels = histogram.partition("{")
        template += [f"{name}_{part}{brace}{labels} ${timing}_{part}" for part in ("sum", "count")]
    lines = ["# Simulated figures."]
    for line in Template("\n".join(template)).substitute(_values(settings, engine)).splitlines():
        if not (line.startswith("?") and line.endswith(" 0")):
            name = line.removeprefix("?").replace("{", " ").split()[0]
            kind = "counter" if name.endswith(("_total", "_sum", "_count")) else "gauge"
            lines += [f"# TYPE {name} {kind}", line.removeprefix("?")]
    return "\n".join([*lines, ""])


def _values(settings: Settings, engine: Engine) -> dict[str, float]:
    counters, k = engine.counters, settings.k or 0
    waiting = len(engine.waiting) + len(engine.loading)
    return {each.name: getattr(counters, each.name) for each in fields(counters)} | {
        "running": len(engine.running),
        "waiting": waiting,
        "unadmitted": len(engine.waiting),
        "loading": len(engine.loading),
        "in_flight": engine.load,
        "before_first_token": waiting + sum(not request.generated for request in engine.running),
        "usage": min(1.0, engine.cache.held_tokens / settings.cache_tokens),
        "host_capacity": settings.host_tokens,
        "capacity": settings.cache_tokens,
        "block": BLOCK_TOKENS,
        "blocks": settings.cache_tokens // BLOCK_TOKENS,
        "computed": counters.prompt - counters.cached - counters.transferred,
        "from_gpu": counters.cached - counters.from_host,
        "external": counters.from_host + counters.transferred,
        "ttft_sum": (counters.frontend_ns + counters.queue_ns + counters.prefill_ns) / NS_PER_S,
        "queue_sum": counters.queue_ns / NS_PER_S,
        "prefill_sum": counters.prefill_ns / NS_PER_S,
        **dict.fromkeys(("ttft_count", "queue_count", "prefill_count"), counters.replies),
        "step_sum": counters.gaps_ns / NS_PER_S,
        # Only vLLM takes one sample for a step, however many tokens it gave.
        "step_count": counters.gaps.total() if settings.dialect == "vllm" else counters.decoded,
        "transfer_sum": counters.transfer_ns / NS_PER_S,
        "k": k,
        "verified": k + 1 if k else 0,
        "drafted": counters.drafts * k,
        "ended_later_drafted": counters.ended_drafts * max(0, k - 1),
    }
