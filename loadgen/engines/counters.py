"""What a worker's counters mean, once each engine's habits are allowed for."""

import math

from loadgen.base.model import Drafting
from loadgen.engines.metric_names import COUNTERS, SeriesMap

RECOUNTED = 1.25  # times the prompt tokens: more lookups than this means that requests were counted again
Counts = dict[str, float]
"""Values by quantity, under the names of `metric_names.TABLE`."""


def increases(first: Counts, last: Counts) -> Counts:
    """Between two readings of a page. Gauges stay as they were at the last."""
    counted = (*COUNTERS, "live_drafts", "live_tokens", "hit_reports", "loaded_tokens")
    return {name: value - first.get(name, 0) if name in counted else value for name, value in last.items()}


def read_counters(series_map: SeriesMap, totals: Counts) -> Counts:
    """`totals` are the page's quantities, its counters as increases."""
    counters = {name: value for name, value in totals.items() if name in COUNTERS}
    if totals.get("live_drafts") and "live_tokens" in totals:  # SGLang's other counters move only as requests end
        counters["drafts"] = totals["live_drafts"]
        counters["accepted_tokens"] = totals["live_tokens"] - totals["live_drafts"]
    if "drafts" not in counters and _would_count_drafts(series_map, totals):
        counters["drafts"] = 0
    if series_map.engine == "sglang" and "prefix_queries" in counters:  # it appears with the first hit
        counters.setdefault("gpu_hits", 0)
    if "offload_hits" not in counters and {"gpu_hits", "loaded_tokens"} <= totals.keys():
        # An older ATOM counts the hits of both tiers as one, and only the volume that LMCache loaded tells them apart.
        counters["offload_hits"] = min(totals["loaded_tokens"], totals["gpu_hits"])
        counters["gpu_hits"] -= counters["offload_hits"]
    if totals.get("hit_reports") == 0:  # Dynamo's backend reports no hits
        counters.pop("gpu_hits", None)
    return counters


def _would_count_drafts(series_map: SeriesMap, totals: Counts) -> bool:
    """Whether a missing draft counter means no drafts, and not an unknown number."""
    if series_map.engine == "vllm":  # its draft counters exist whenever it speculates
        return "cache" in series_map.config
    return totals.get("verified_tokens") == 0 or "draft_tokens" in totals


def hit_tokens(engine: str | None, role: str | None, counters: Counts) -> float | None:
    """The prompt tokens that a cache of any tier gave. KV that a prefill worker sent is no hit."""
    if "gpu_hits" not in counters or (engine == "trtllm" and role == "decode"):
        return None
    recounted = counters.get("prefix_queries", 0) > RECOUNTED * counters.get("prompt_tokens", math.inf)
    if engine == "vllm" and recounted:
        return None
    if role == "decode":
        return counters["gpu_hits"]
    return counters["gpu_hits"] + counters.get("offload_hits", 0)


def acceptance_length(counters: Counts) -> float | None:
    """Tokens a verification step, the verifier's own included."""
    if not (drafts := counters.get("drafts")):
        return None
    if "accepted_tokens" in counters:
        return 1 + counters["accepted_tokens"] / drafts
    if "draft_tokens" in counters:  # TensorRT-LLM's counter appears with the first accepted token
        return 1.0
    if "generated_tokens" in counters:  # older SGLang. A reply's first token comes from its prefill, not from a step.
        return (counters["generated_tokens"] - counters.get("requests", 0)) / drafts
    return None


def drafting(series_map: SeriesMap, totals: Counts, peak_running: float) -> Drafting:
    """A worker's speculation over the time that `totals` cover."""
    counters = read_counters(series_map, totals)
    drafts, k = counters.get("drafts"), None
    if drafts and "draft_tokens" in counters:
        k = counters["draft_tokens"] / drafts
    elif totals.get("verified_tokens"):
        k = totals["verified_tokens"] - 1
    requests_per_draw = 1.0
    if series_map.engine == "sglang" and drafts:  # it draws one length for the whole batch
        requests_per_draw = max(1.0, peak_running, drafts / (counters.get("decode_steps") or drafts))
    decoded = counters.get("generated_tokens", 0) - counters.get("requests", 0)
    return Drafting(drafts, acceptance_length(counters), k, decoded, requests_per_draw)
