"""The tool definitions, calls and results of a chat, in OpenAI's, Anthropic's or ShareGPT's words."""

import json
from typing import Any

import orjson

from loadgen.base.model import Tool, ToolCall

ANY_OBJECT = '{"type": "object", "properties": {}}'


def read_definitions(value: Any) -> tuple[Tool, ...]:
    """None at all unless each has a name."""
    tools = []
    for entry in _entries(value):
        if not isinstance(entry.get("name"), str):
            return ()
        schema = entry.get("parameters") or entry.get("input_schema")
        parameters = _spaced(schema) if isinstance(schema, dict) else ANY_OBJECT
        tools.append(Tool(entry["name"], str(entry.get("description") or ""), parameters))
    return tuple(tools)


def read_calls(value: Any) -> tuple[ToolCall, ...]:
    """None at all unless each has a name, and an object for its arguments. An id may be empty."""
    calls = []
    for entry in _entries(value):
        arguments = _parsed(entry.get("arguments") or entry.get("input") or {})
        if not isinstance(entry.get("name"), str) or not isinstance(arguments, dict):
            return ()
        calls.append(ToolCall(str(entry.get("call_id") or entry.get("id") or ""), entry["name"], _spaced(arguments)))
    return tuple(calls)


def _entries(value: Any) -> list[dict[str, Any]]:
    """From one object, a list of them, or either as JSON text. What OpenAI nests under `function` is lifted."""
    value = _parsed(value)
    entries = [each if isinstance(each, dict) else {} for each in (value if isinstance(value, list) else [value])]
    return [each | each["function"] if isinstance(each.get("function"), dict) else each for each in entries]


def _parsed(value: Any) -> Any:
    try:
        return orjson.loads(value) if isinstance(value, str) else value
    except orjson.JSONDecodeError:
        return None


def _spaced(value: Any) -> str:
    """As chat templates write JSON."""
    return json.dumps(orjson.loads(orjson.dumps(value)), ensure_ascii=False)  # orjson makes NaN null
