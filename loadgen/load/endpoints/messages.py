"""Anthropic's messages."""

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
    UsageUpdate,
    first_count,
    message_parts,
    text_in,
)

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class Messages(Endpoint):
    """Takes the system text apart from the messages, and leaves cached tokens out of `input_tokens`."""

    path = "/messages"
    server_applies_template = True

    def usual_fields(self, max_tokens: int) -> Json:
        return {"model": self.model, "stream": True, "max_tokens": max_tokens, "ignore_eos": True}

    def fields(self, max_tokens: int, **overrides: object) -> Json:
        """vLLM does not read `ignore_eos` here, but it does read `min_tokens`."""
        fields = super().fields(max_tokens, **overrides)
        if fields.get("ignore_eos") and "max_tokens" in fields and "min_tokens" not in self.extra:
            fields["min_tokens"] = fields["max_tokens"]
        return fields

    def prompt_fields(self, messages: list[Json], render: Callable[[], str]) -> Json:
        if messages[0]["role"] == "system":
            return {"system": messages[0]["content"], "messages": messages[1:]}
        return {"messages": messages}

    def prompt_parts(
        self, shape: str, contents: list[list[bytes]], content_bytes: int, joints: Callable[[str], list[Joint]]
    ) -> tuple[list[bytes], int]:
        if shape[0] != "s":
            return message_parts(b'"messages":', shape, contents, content_bytes)
        parts, size = message_parts(b'","messages":', shape[1:], contents[1:], content_bytes)
        opening = b'"system":"'
        parts[:0] = [opening, *contents[0]]
        return parts, len(opening) + size

    def tool_prompt_parts(self, tools: Sequence[Tool], messages: Sequence[ChatMessage]) -> list[bytes]:
        definitions = [
            {"name": name, "description": description, "input_schema": orjson.Fragment(parameters)}
            for name, description, parameters in tools
        ]
        parts = [b'"tools":%s,' % orjson.dumps(definitions)]
        if messages[0].role == "system":
            parts += [b'"system":"', *messages[0].text, b'",']
            messages = messages[1:]
        parts.append(b'"messages":[')
        last_role = None
        for message in messages:
            if last_role == "tool" and message.role == "tool":  # the results of one turn's calls are one message
                parts[-1] = b","
            else:
                role = b"assistant" if message.role == "assistant" else b"user"
                parts.append(b'{"role":"%s","content":[' % role)
            parts += _blocks(message)
            parts.append(b"]},")
            last_role = message.role
        parts[-1] = b"]}]"
        return parts

    @staticmethod
    def prompt_text(body: Json) -> str:
        return text_in([body.get("system"), body.get("messages")])

    @staticmethod
    def read_event(event: Json) -> StreamEvent:
        kind = event.get("type")
        if kind == "content_block_delta":
            return _block_delta(event.get("delta"))
        if kind == "content_block_start":
            block = event.get("content_block") or {}
            text = str(block.get("text") or block.get("thinking") or "")
            return StreamEvent([Delta(text, bool(block.get("thinking")), block.get("type") == "tool_use", False, None)])
        if kind == "message_start":
            message = event.get("message") or {}
            usage = _usage(message.get("usage") or {})._replace(output_tokens=None)  # that one is a placeholder
            return StreamEvent([], fingerprint=_text_or_none(message.get("system_fingerprint")), usage_update=usage)
        if kind == "message_delta":
            reason, usage = (event.get("delta") or {}).get("stop_reason"), _usage(event.get("usage") or {})
            ends = [Delta("", False, False, False, FINISH_REASONS.get(reason, str(reason)))] if reason else []
            return StreamEvent(ends, usage_update=usage)
        if kind == "error" or event.get("error"):
            return StreamEvent([], is_error=True)
        if kind is None:
            raise TypeError("it has no type")
        return NOTHING


def _blocks(message: ChatMessage) -> list[bytes]:
    if message.role == "tool":
        opening = b'{"type":"tool_result","tool_use_id":%s,"content":"' % orjson.dumps(message.call_id)
        return [opening, *message.text, b'"}']
    parts = [b'{"type":"text","text":"', *message.text, b'"}'] if message.text or not message.calls else []
    for call in message.calls:
        use = {"type": "tool_use", "id": call.id, "name": call.name, "input": orjson.Fragment(call.arguments)}
        parts.append(b"," + orjson.dumps(use) if parts else orjson.dumps(use))
    return parts


def _block_delta(delta: Json | None) -> StreamEvent:
    if delta is None:
        raise TypeError("it has no delta")
    if (name := _DELTA_FIELDS.get(delta.get("type", ""))) is None:  # a signature or a citation
        return NOTHING
    text = str(delta.get(name) or "")
    if name == "partial_json":
        return StreamEvent([Delta("", False, bool(text), not text, None)])
    return StreamEvent([Delta(text, name == "thinking", False, not text, None)])


def _usage(usage: Json) -> UsageUpdate:
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    uncached, read, written = (first_count(usage.get(name)) for name in names)
    output = first_count(usage.get("output_tokens"))
    if not (uncached or read or written):  # no prompt is empty: a gateway writes zeros for what it does not know
        return UsageUpdate(output_tokens=output)
    return UsageUpdate(uncached, read, written, output)


def _text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None
