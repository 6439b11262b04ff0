"""A span's prompt and reply, under the names of the GenAI conventions, OpenLLMetry and OpenInference."""

import re
from collections import defaultdict
from typing import Any

import orjson

from loadgen.base.model import Json
from loadgen.workload.parsing.chat_text import read_chat, with_one_system_message
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.log_records import decoded, items, word
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.text import Said

INPUT_KEYS = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages")
OUTPUT_KEYS = ("gen_ai.output.messages", "gen_ai.completion", "llm.output_messages")
TOOL_KEYS = ("gen_ai.tool.definitions", "llm.request.functions", "llm.tools", "gen_ai.request.tools", "ai.prompt.tools")
WRAPPERS = ("message", "message_content", "tool_call", "tool", "json_schema")  # OpenInference's, around each item
MAX_NAME_PARTS = 16


def span_chat(attributes: Json, place: str, reading: Reading) -> list[Said]:
    if not (messages := _listed(attributes, INPUT_KEYS, place, reading)):
        return []
    tools = [_definition(each) for each in _listed(attributes, TOOL_KEYS, place, reading)]
    tools = tools or part(decoded(attributes.get("llm.invocation_parameters"))).get("tools", [])
    system = decoded(attributes.get("gen_ai.system_instructions"))
    top = {"messages": [_message(each) for each in messages], "system": system, "tools": tools}
    return with_one_system_message(read_chat(top, place, reading))


def span_reply(attributes: Json, place: str, reading: Reading) -> str:
    replies = [_message(each) | {"role": "assistant"} for each in _listed(attributes, OUTPUT_KEYS, place, reading)[:1]]
    answers = read_chat({"messages": replies}, place, reading)
    return word(attributes, "gen_ai.output.text") or "".join(said.reasoning + said.text for said in answers)


def _listed(attributes: Json, keys: tuple[str, ...], place: str, reading: Reading) -> list[Any]:
    """The first list that is found: as one attribute, or as many with numbers, such as `gen_ai.prompt.0.content`."""
    for key in keys:
        value = decoded(attributes.get(key))
        if value and not isinstance(value, list):
            reading.counter(f"value(s) of '{key}' are no JSON list, perhaps cut short, and are not used", place)
        if not isinstance(value, list):
            value = _nested(
                {name[len(key) + 1 :]: each for name, each in attributes.items() if name.startswith(f"{key}.")}
            )
        if value and isinstance(value, list):
            return value
    return []


def _nested(flat: Json) -> Any:
    """Dotted names as objects within objects. One whose names are numbers is a list."""
    groups: dict[str, Json] = defaultdict(dict)
    found: Json = {}
    for name, value in flat.items():
        first, dot, rest = name.partition(".")
        if dot and name.count(".") < MAX_NAME_PARTS:
            groups[first][rest] = value
        else:
            found[name] = value
    found |= {name: _nested(group) for name, group in groups.items()}
    numbers = sorted((name for name in found if re.fullmatch(r"[0-9]{1,9}", name)), key=int)
    return [found[name] for name in numbers] if numbers else dict(sorted(found.items()))


def _unwrapped(value: Any) -> Json:
    entry = part(decoded(value))
    if any("." in name for name in entry):
        entry = part(_nested(entry))
    return _unwrapped(*entry.values()) if len(entry) == 1 and next(iter(entry)) in WRAPPERS else entry


def _definition(value: Any) -> Json:
    entry = _unwrapped(value)
    return entry | {"parameters": decoded(entry["parameters"])} if "parameters" in entry else entry


def _message(value: Any) -> Json:
    """In the words that `read_chat` knows."""
    message = _unwrapped(value)
    if isinstance(parts := message.pop("contents", None) or message.get("parts"), list):
        message["parts"] = [_part(each) if isinstance(each, dict) else each for each in parts]
        if any(each.get("type") == "tool_result" for each in items(message["parts"])):
            message["role"] = "user"
    if isinstance(message.get("tool_calls"), list):
        message["tool_calls"] = [_unwrapped(each) for each in message["tool_calls"]]
    return message


def _part(value: Json) -> Json:
    entry = _unwrapped(value)
    if entry.get("type") != "tool_call_response":
        return entry
    result = entry.get("response", entry.get("result"))
    text = result if isinstance(result, str) else orjson.dumps(result).decode()
    return {"type": "tool_result", "tool_use_id": entry.get("id"), "content": text}
