"""The events of OpenAI's two completion APIs, with each engine's own field names."""

from loadgen.base.model import Json
from loadgen.load.endpoints.base import Delta, StreamEvent, Usage, first_count


def read_choices(event: Json) -> StreamEvent:
    """Either API's form is taken on both, since gateways translate between them."""
    if event.get("error") or event.get("object") == "error":
        return StreamEvent([], is_error=True)
    usage, fingerprint = event.get("usage"), event.get("system_fingerprint")
    return StreamEvent(
        deltas=[_delta(choice) for choice in event.get("choices") or ()],
        usage=_usage(usage) if usage else None,
        fingerprint=fingerprint if isinstance(fingerprint, str) else None,
    )


def _delta(choice: Json) -> Delta:
    delta = choice.get("delta") or {}
    texts = (delta.get("content"), delta.get("reasoning_content"), delta.get("reasoning"), choice.get("text"))
    finish_reason = choice.get("finish_reason")
    return Delta(
        text=str(texts[0] or texts[1] or texts[2] or texts[3] or ""),
        is_reasoning=bool(texts[1] or texts[2]),
        has_tool_call=bool(delta.get("tool_calls") or delta.get("function_call")),
        has_empty_text="" in texts,
        finish_reason=str(finish_reason) if finish_reason else None,
    )


def _usage(usage: Json) -> Usage:
    prompt, completion = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    return Usage(
        input_tokens=first_count(usage.get("prompt_tokens")),
        output_tokens=first_count(usage.get("completion_tokens")),
        cached_tokens=first_count(
            prompt.get("cached_tokens"),
            usage.get("prompt_cache_hit_tokens"),
            usage.get("cached_tokens"),
            usage.get("cache_read_input_tokens"),
        ),
        reasoning_tokens=first_count(completion.get("reasoning_tokens"), usage.get("reasoning_tokens")),
        total_tokens=first_count(usage.get("total_tokens")),
    )
