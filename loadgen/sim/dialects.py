"""A simulated worker's metrics page, in each engine's names."""

from string import Template

from loadgen.sim.engine import Engine
from loadgen.sim.tokens import BLOCK_TOKENS

_PAGES = {
    "vllm": """vllm:num_requests_running{engine="0"} $running
vllm:num_requests_waiting{engine="0"} $waiting
vllm:kv_cache_usage_perc{engine="0"} $usage
vllm:cache_config_info{engine="0",block_size="$block",num_gpu_blocks="$blocks"} 1
vllm:prefix_cache_queries_total{engine="0"} $prompt
vllm:prefix_cache_hits_total{engine="0"} $cached
vllm:prompt_tokens_total{engine="0"} $prompt
vllm:generation_tokens_total{engine="0"} $generated
vllm:spec_decode_num_drafts_total{engine="0"} $drafts
vllm:spec_decode_num_draft_tokens_total{engine="0"} $drafted
vllm:spec_decode_num_accepted_tokens_total{engine="0"} $accepted""",
    "sglang": """sglang:num_running_reqs{dp_rank="0",tp_rank="0"} $running
sglang:num_queue_reqs{dp_rank="0",tp_rank="0"} $waiting
sglang:token_usage{dp_rank="0",tp_rank="0"} $usage
sglang:max_total_num_tokens{dp_rank="0",tp_rank="0"} $capacity
sglang:cached_tokens_total{cache_source="device"} $cached
sglang:prompt_tokens_total{is_streaming="true"} $prompt
sglang:generation_tokens_total{is_streaming="true"} $generated
sglang:num_requests_total{is_streaming="true"} $requests
sglang:spec_verify_calls_total $drafts""",
    "trtllm": """trtllm_num_requests_running $running
trtllm_num_requests_waiting $waiting
trtllm_kv_cache_utilization $usage
trtllm_kv_cache_max_blocks $blocks
trtllm_kv_cache_tokens_per_block $block
trtllm_prompt_cached_tokens_total $cached
trtllm_prompt_tokens_total $prompt
trtllm_generation_tokens_total $generated
trtllm_spec_decode_drafted_tokens_total{token_position="0"} $drafts
trtllm_spec_decode_num_draft_tokens_total $drafted
trtllm_spec_decode_num_accepted_tokens_total $accepted""",
    "atom": """atom:requests_running $running
atom:requests_waiting $waiting
atom:kv_cache_usage_ratio $usage
atom:prefix_cache_full_tokens_total $prompt
atom:prefix_cache_cached_tokens_total $cached
atom:prompt_tokens_total $prompt
atom:generation_tokens_total $generated
atom:mtp_decode_steps_total $drafts
atom:mtp_draft_tokens_total $drafted
atom:mtp_accepted_tokens_total $accepted""",
    "dynamo": """dynamo_frontend_inflight_requests $running
dynamo_frontend_queued_requests $waiting
dynamo_frontend_cached_tokens_sum $cached
dynamo_frontend_input_sequence_tokens_sum $prompt
dynamo_frontend_output_tokens_total $generated""",
    "llamacpp": """llamacpp:requests_processing $running
llamacpp:requests_deferred $waiting
llamacpp:prompt_tokens_total $computed
llamacpp:tokens_predicted_total $generated""",
}
_SPECULATIVE = ("$drafts", "$drafted", "$accepted")


def metrics_path(dialect: str) -> str:
    return "/prometheus/metrics" if dialect == "trtllm" else "/metrics"


def metrics_page(engine: Engine) -> str:
    settings, counts = engine.settings, engine.counters
    values = {name: counts[name] for name in ("prompt", "cached", "generated", "requests", "drafts", "accepted")}
    lines = []
    for line in [*_PAGES[settings.dialect].splitlines(), f"process_start_time_seconds {engine.started}"]:
        name = line.replace("{", " ").split()[0]
        if settings.k or not line.endswith(_SPECULATIVE):
            lines += [f"# TYPE {name} {'counter' if name.endswith(('_total', '_sum')) else 'gauge'}", line]
    return Template("\n".join(["# Simulated figures.", *lines, ""])).substitute(
        values,
        running=len(engine.running),
        waiting=len(engine.waiting),
        usage=min(1.0, engine.held_tokens / settings.cache_tokens),
        capacity=settings.cache_tokens,
        block=BLOCK_TOKENS,
        blocks=settings.cache_tokens // BLOCK_TOKENS,
        computed=counts["prompt"] - counts["cached"],
        drafted=counts["drafts"] * (settings.k or 0),
    )
