"""The text of a chat, from ShareGPT's, OpenAI's or Anthropic's messages. What cannot be sent is counted."""

from collections.abc import Collection
from typing import Any

import orjson

from loadgen.base.errors import InputError
from loadgen.base.model import Json, Tool, ToolCall, ToolResult, ToolUse
from loadgen.workload.parsing.fields import fields_of
from loadgen.workload.parsing.tool_use import ANY_OBJECT, read_calls, read_definitions
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.text import Said

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "tool", "function", "observation"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
}
MESSAGE_LISTS = ("messages", "conversations")
SYSTEM_KEYS = ("system", "system_prompt")
TOOL_KEYS = ("tools", "functions")
TEXT_KEYS = ("content", "value", "text", "parts", "refusal")  # the first that has text is taken
CALL_KEYS = ("tool_calls", "function_call")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
MEDIA_KEYS = ("image", "images", "audio", "audios", "video", "videos")
CALL_PARTS = ("tool_use", "server_tool_use", "tool_call", "function_call")
RESULT_ROLES = ("tool", "function", "observation")
PROSE_CHARACTERS = 100  # a shorter string under an unknown key is taken for a label


def read_chat(top: Json, place: str, reading: Reading) -> list[Said]:
    """The document's messages, after its own system text and its tool definitions."""
    items = next((top[key] for key in MESSAGE_LISTS if top.get(key) is not None), None)
    if not isinstance(items, list):
        raise InputError(f"{place}: 'messages' or 'conversations' must be a list")
    try:
        opening = [Said("system", _content(top.get(key), place, reading)[0]) for key in SYSTEM_KEYS]
        opening += [_definitions(top[key]) for key in TOOL_KEYS if top.get(key) and top[key] != "[]"]
        count_unread(top, (*MESSAGE_LISTS, *SYSTEM_KEYS, *TOOL_KEYS), place, reading)
        messages = [_message(item, f"{place}: message {index}", reading) for index, item in enumerate(items)]
    except (RecursionError, orjson.JSONEncodeError):
        raise InputError(f"{place}: nested too deeply") from None
    return [*(said for said in opening if said.text), *messages]


def with_one_system_message(chat: list[Said]) -> list[Said]:
    """The opening system messages are joined. Later system text speaks as the user."""
    first = next((index for index, said in enumerate(chat) if said.role != "system"), len(chat))
    system = "\n\n".join(said.text for said in chat[:first])
    rest = [said._replace(role="user") if said.role == "system" else said for said in chat[first:]]
    if not any(said.tool_use for said in chat):
        return [Said("system", system), *rest] if system else rest
    uses = [said.tool_use or ToolUse(said.text) for said in chat[:first]]
    opening = ToolUse("\n\n".join(use.text for use in uses if use.text), sum((use.definitions for use in uses), ()))
    return _with_definitions(_paired([Said("system", system, tool_use=opening), *rest] if system else rest))


def as_later_text(chat: list[Said]) -> list[Said]:
    """For messages that follow a made-up reply. That calls no tool, so a result after it can only be text."""
    return [Said("user" if said.role == "system" else said.role, said.text) for said in chat]


def _paired(chat: list[Said]) -> list[Said]:
    """Every call gets an id, and every result the id of an open call. A result that answers none stays text."""
    paired, calls_made, unanswered = [], 0, list[str]()
    for said in chat:
        use = said.tool_use
        if use and use.calls:
            calls = [call._replace(id=call.id or f"call{n:05d}") for n, call in enumerate(use.calls, calls_made)]
            use, unanswered = use._replace(calls=tuple(calls)), [call.id for call in calls]
            calls_made += len(calls)
        elif use and len(use.results) > len(unanswered):
            use = None
        elif use and use.results:
            results = []
            for call_id, text in use.results:
                position = unanswered.index(call_id) if call_id in unanswered else 0
                results.append(ToolResult(unanswered.pop(position), text))
            use = use._replace(results=tuple(results))
        paired.append(said._replace(tool_use=use))
    return paired


def _with_definitions(chat: list[Said]) -> list[Said]:
    """A chat that calls tools and defines none is given their names."""
    use = chat[0].tool_use or ToolUse(chat[0].text)
    names = dict.fromkeys(call.name for said in chat if said.tool_use for call in said.tool_use.calls)
    if use.definitions or not names:
        return chat
    use = use._replace(definitions=tuple(Tool(name, "", ANY_OBJECT) for name in names))
    return [chat[0]._replace(tool_use=use), *chat[1:]]


def count_unread(entry: Json, read: Collection[str], place: str, reading: Reading) -> None:
    for key, value in entry.items():
        if key not in read and value and (key in MEDIA_KEYS or _has_prose(value)):
            reading.counter(f"value(s) of {key!r:.40} are not sent", place)


def _has_prose(value: Any) -> bool:
    left = [value]
    while left:
        item = left.pop()
        if isinstance(item, dict):
            left += item.values()
        elif isinstance(item, list):
            left += item
        elif isinstance(item, str) and len(item) >= PROSE_CHARACTERS and (" " in item or not item.isascii()):
            return True
    return False


def _message(raw: Any, place: str, reading: Reading) -> Said:
    entry = fields_of(raw, place)
    role = str(entry.get("role", entry.get("from"))).strip().lower()
    if role not in ROLES:
        raise InputError(f"{place}: unknown role {role!r:.40}")
    text, reasoning = _content(_first_of(entry, TEXT_KEYS), place, reading)
    text += "".join(_as_text(entry[key]) for key in CALL_KEYS if entry.get(key))
    reasoning += _as_text(_first_of(entry, REASONING_KEYS))
    count_unread(entry, (*TEXT_KEYS, *CALL_KEYS, *REASONING_KEYS), place, reading)
    if not text and not reasoning:
        reading.counter("message(s) have no text", place)
    return Said(ROLES[role], text, reasoning, _tool_use(entry, role, text, place))


def _definitions(value: Any) -> Said:
    tools = read_definitions(value)
    return Said("system", _as_text(value), tool_use=ToolUse(definitions=tools) if tools else None)


def _tool_use(entry: Json, role: str, text: str, place: str) -> ToolUse | None:
    """None if the message has no call or result, or one that cannot be sent as such. `text` is all of it."""
    content = _first_of(entry, TEXT_KEYS)
    if role in RESULT_ROLES:
        return ToolUse(results=(ToolResult(str(entry.get("tool_call_id") or ""), text),))
    if role == "function_call":
        calls = read_calls(content)
        return ToolUse(calls=calls) if calls else None
    prose, called, answers = [], [entry[key] for key in CALL_KEYS if entry.get(key)], []
    for part in content if isinstance(content, list) else [content]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in CALL_PARTS:
            called.append(part)
        elif kind == "tool_result":
            answers.append(part)
        else:
            prose.append(part)

    def text_of(value: Any) -> str:
        return _content(value, place, Reading())[0]  # what is left out has been counted once already

    if called and not answers and ROLES[role] == "assistant":
        made: list[tuple[ToolCall, ...]] = [read_calls(each) for each in called]
        return ToolUse(text_of(prose), calls=sum(made, ())) if all(made) else None
    if answers and not called and ROLES[role] == "user":
        results = tuple(ToolResult(str(each.get("tool_use_id") or ""), text_of(each)) for each in answers)
        return ToolUse(text_of(prose), results=results)
    return None


def _content(value: Any, place: str, reading: Reading) -> tuple[str, str]:
    """The text and the reasoning in a string, a part, or a list of parts."""
    if isinstance(value, list):
        parts = [_content(part, place, reading) for part in value]
        return "\n".join(text for text, _ in parts if text), "".join(reasoning for _, reasoning in parts)
    if not isinstance(value, dict):
        return _as_text(value), ""
    part = fields_of(value, place)
    kind = part.get("type")
    if kind in CALL_PARTS:
        return _as_text(value), ""
    if kind in REASONING_KEYS:
        return "", _as_text(_first_of(part, (*REASONING_KEYS, *TEXT_KEYS)))
    if any(key in part for key in TEXT_KEYS):
        count_unread(part, TEXT_KEYS, place, reading)
        return _content(_first_of(part, TEXT_KEYS), place, reading)
    if kind is None and part.keys().isdisjoint({*MEDIA_KEYS, "image_url", "inline_data", "inlinedata"}):
        return _as_text(value), ""  # a tool's result as an object
    reading.counter(f"part(s) of type {kind or 'media'!r:.40} are not text, and are not sent", place)
    return "", ""


def _first_of(entry: Json, keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if entry.get(key) not in (None, "", [])), None)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else orjson.dumps(value).decode()
