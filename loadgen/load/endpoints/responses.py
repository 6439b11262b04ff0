"""OpenAI's responses."""

from collections.abc import Callable, Sequence

import orjson

from loadgen.base.model import Json, Tool
from loadgen.load.endpoints.base import (
    NOTHING,
    ChatMessage,
    Delta,
    Endpoint,
    Joint,
    StreamEvent,
    Usage,
    first_count,
    message_parts,
    text_in,
)

_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_text.delta", "response.reasoning.delta", "response.reasoning_summary_text.delta")
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_CALLS = ("function_call", "custom_tool_call")
_ENDS = ("response.completed", "response.incomplete", "response.cancelled")


class Responses(Endpoint):
    """Takes the whole conversation each time and stores nothing, which is how Codex uses it."""

    path = "/responses"
    server_applies_template = True

    def usual_fields(self, max_tokens: int) -> Json:
        return {
            "model": self.model,
            "stream": True,
            "max_output_tokens": max_tokens,
            "ignore_eos": True,
            "store": False,
        }

    def prompt_fields(self, messages: list[Json], render: Callable[[], str]) -> Json:
        return {"input": messages}

    def prompt_parts(
        self, shape: str, contents: list[list[bytes]], content_bytes: int, joints: Callable[[str], list[Joint]]
    ) -> tuple[list[bytes], int]:
        return message_parts(b'"input":', shape, contents, content_bytes)

    def tool_prompt_parts(self, tools: Sequence[Tool], messages: Sequence[ChatMessage]) -> list[bytes]:
        definitions = [
            {"type": "function", "name": name, "description": description, "parameters": orjson.Fragment(parameters)}
            for name, description, parameters in tools
        ]
        parts = [b'"tools":%s,"input":[' % orjson.dumps(definitions)]
        for role, text, calls, call_id in messages:
            if role == "tool":
                opening = b'{"type":"function_call_output","call_id":%s,"output":"' % orjson.dumps(call_id)
                parts += [opening, *text, b'"},']
            elif text or not calls:
                parts += [b'{"role":"%s","content":"' % role.encode(), *text, b'"},']
            for call in calls:
                item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
                parts.append(orjson.dumps(item) + b",")
        parts[-1] = parts[-1][:-1] + b"]"
        return parts

    @staticmethod
    def prompt_text(body: Json) -> str:
        return text_in(body.get("input"))

    @staticmethod
    def read_event(event: Json) -> StreamEvent:
        kind = event.get("type")
        if kind in _TEXT or kind in _REASONING:
            text = str(event.get("delta") or "")
            return StreamEvent([Delta(text, kind in _REASONING, False, not text, None)])
        if kind in _ARGUMENTS:
            has_text = bool(event.get("delta"))
            return StreamEvent([Delta("", False, has_text, not has_text, None)])
        if kind == "response.output_item.added" and (event.get("item") or {}).get("type") in _CALLS:
            return StreamEvent([Delta("", False, True, False, None)])  # it holds the tool's name
        response = event.get("response") or {}
        if kind in ("error", "response.failed") or event.get("error") or response.get("error"):
            return StreamEvent([], is_error=True)
        if kind in _ENDS:
            end = Delta("", False, False, False, _finish_reason(kind, response))
            return StreamEvent([end], _usage(response.get("usage") or {}))
        if kind is None:
            raise TypeError("it has no type")
        fingerprint = response.get("system_fingerprint")
        return StreamEvent([], fingerprint=fingerprint) if isinstance(fingerprint, str) else NOTHING


def _finish_reason(kind: str, response: Json) -> str:
    """The status counts for more than the event's name: some servers end every stream with `response.completed`."""
    status = str(response.get("status") or kind.removeprefix("response."))
    if status == "completed":
        return "tool_calls" if any(item.get("type") in _CALLS for item in response.get("output") or ()) else "stop"
    reason = (response.get("incomplete_details") or {}).get("reason")
    return "length" if reason in ("max_output_tokens", "max_tokens") else str(reason or status)


def _usage(usage: Json) -> Usage:
    return Usage(
        input_tokens=first_count(usage.get("input_tokens")),
        output_tokens=first_count(usage.get("output_tokens")),
        cached_tokens=first_count((usage.get("input_tokens_details") or {}).get("cached_tokens")),
        reasoning_tokens=first_count((usage.get("output_tokens_details") or {}).get("reasoning_tokens")),
        total_tokens=first_count(usage.get("total_tokens")),
    )
