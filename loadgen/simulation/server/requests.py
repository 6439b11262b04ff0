"""Reading a request to the simulator. One conversation has the same tokens in every API."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from loadgen.base.model import Json, Tool, ToolCall, ToolUse
from loadgen.simulation.model.cache import Prompt
from loadgen.simulation.server.tokens import PromptReader

DEFAULT_MAX_TOKENS = 16
LIMIT_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_FACT = re.compile(r"My name is (\w+)\. What is my name")

Chat = list[tuple[str, str]]
"""Roles and texts."""


class WantedCall(NamedTuple):
    """The tool that a reply calls, and the parameter that gets its words."""

    name: str
    parameter: str


class CompletionRequest(NamedTuple):
    """What the simulator reads from a request's body."""

    model: Any
    prompt: Prompt
    max_tokens: int
    stream: bool
    wants_usage: bool
    answer: str | None  # to the canary's question, the only one that the simulator understands
    call: WantedCall | None


def read_request(body: bytes, api: str, reader: PromptReader, call_tools: bool) -> CompletionRequest:
    """Raises ValueError with words for the client."""
    try:
        request = orjson.loads(body)
        tools = [_tool(each) for each in request.get("tools") or ()]
        if api == "completions":
            prompt, last = reader.text(request["prompt"]), request["prompt"]
        else:
            chat = _CHAT_READERS[api](request)
            definitions = [("system", ToolUse(definitions=tuple(tools)).written())] if tools else []
            prompt, last = reader.chat(definitions + chat), chat[-1][1]
        max_tokens = int(next(filter(None, map(request.get, LIMIT_FIELDS)), DEFAULT_MAX_TOKENS))
        usage = bool((request.get("stream_options") or {}).get("include_usage"))
        call = _wanted_call(tools, request.get("tool_choice")) if call_tools and api != "completions" else None
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ValueError(f"malformed request ({error!r})") from None
    if max_tokens < 1:
        raise ValueError("max_tokens must be at least 1")
    fact = _FACT.search(last) if "What is my name?" in last[-2000:] else None
    return CompletionRequest(
        request.get("model"), prompt, max_tokens, bool(request.get("stream")), usage, fact[1] if fact else None, call
    )


def _tool(entry: Json) -> Tool:
    function = entry.get("function") or entry
    schema = function.get("parameters") or function.get("input_schema") or {}
    return Tool(str(function.get("name") or entry["type"]), function.get("description") or "", json.dumps(schema))


def _wanted_call(tools: list[Tool], choice: Any) -> WantedCall | None:
    """The tool that the request names, else its first."""
    choice = choice if isinstance(choice, dict) else {"type": choice}
    if not tools or choice.get("type") == "none":
        return None
    name = (choice.get("function") or choice).get("name")
    tool = next((each for each in tools if each.name == name), tools[0])
    return WantedCall(tool.name, next(iter(json.loads(tool.parameters).get("properties") or ()), "text"))


def _text(content: Any) -> str:
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else str(content or "")


def _with_calls(text: str, calls: list[Json]) -> str:
    if not calls:
        return text
    made = (ToolCall("", call["name"], call.get("arguments") or json.dumps(call.get("input", {}))) for call in calls)
    return ToolUse(text, calls=tuple(made)).written()


def _chat(request: Json) -> Chat:
    chat = []
    for message in request["messages"]:
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        chat.append((str(message["role"]), _with_calls(_text(message.get("content")), calls)))
    return chat


def _messages(request: Json) -> Chat:
    chat = [("system", _text(request["system"]))] if request.get("system") else []
    for message in request["messages"]:
        blocks = message["content"] if isinstance(message["content"], list) else []
        results = [("tool", _text(block.get("content"))) for block in blocks if block["type"] == "tool_result"]
        text = _with_calls(_text(message["content"]), [block for block in blocks if block["type"] == "tool_use"])
        chat += results
        if text or not results:
            chat.append((str(message["role"]), text))
    return chat


def _responses(request: Json) -> Chat:
    if request.get("previous_response_id"):
        raise ValueError("the simulator stores no response; send the whole conversation as `input`")
    chat = [("system", str(request["instructions"]))] if request.get("instructions") else []
    items = request["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type", "message")
        if kind == "function_call":
            said = chat.pop()[1] if chat and chat[-1][0] == "assistant" else ""
            chat.append(("assistant", _with_calls(said, [item])))
        elif kind == "function_call_output":
            chat.append(("tool", _text(item["output"])))
        elif kind == "message":
            chat.append((str(item["role"]), _text(item["content"])))
    return chat


_CHAT_READERS: dict[str, Callable[[Json], Chat]] = {"chat": _chat, "messages": _messages, "responses": _responses}
