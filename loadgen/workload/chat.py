"""The text of a chat, from ShareGPT's, OpenAI's or Anthropic's messages. What cannot be sent is counted."""

from collections.abc import Collection
from typing import Any, NamedTuple

import orjson

from loadgen.errors import InputError
from loadgen.model import Json
from loadgen.workload.fields import fields_of
from loadgen.workload.reading import Reading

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
PROSE_CHARACTERS = 100  # a shorter string under an unknown key is taken for a label


class Said(NamedTuple):
    """One message with real text."""

    role: str
    text: str
    reasoning: str = ""  # it was generated, but is no part of later prompts


def read_chat(top: Json, place: str, reading: Reading) -> list[Said]:
    """The document's messages, after its own system text and its tool definitions."""
    items = next((top[key] for key in MESSAGE_LISTS if top.get(key) is not None), None)
    if not isinstance(items, list):
        raise InputError(f"{place}: 'messages' or 'conversations' must be a list")
    try:
        opening = [_content(top.get(key), place, reading)[0] for key in SYSTEM_KEYS]
        opening += [_as_text(top[key]) for key in TOOL_KEYS if top.get(key) and top[key] != "[]"]
        count_unread(top, (*MESSAGE_LISTS, *SYSTEM_KEYS, *TOOL_KEYS), place, reading)
        messages = [_message(item, f"{place}: message {index}", reading) for index, item in enumerate(items)]
    except (RecursionError, orjson.JSONEncodeError):
        raise InputError(f"{place}: nested too deeply") from None
    return [*(Said("system", text) for text in opening if text), *messages]


def with_one_system_message(chat: list[Said]) -> list[Said]:
    """The opening system messages are joined. Later system text speaks as the user."""
    first = next((index for index, said in enumerate(chat) if said.role != "system"), len(chat))
    system = "\n\n".join(said.text for said in chat[:first])
    rest = [said._replace(role="user") if said.role == "system" else said for said in chat[first:]]
    return [Said("system", system), *rest] if system else rest


def count_unread(entry: Json, read: Collection[str], place: str, reading: Reading) -> None:
    for key, value in entry.items():
        if key not in read and value and (key in MEDIA_KEYS or _has_prose(value)):
            reading.tally(f"value(s) of {key!r:.40} are not sent", place)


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
        reading.tally("message(s) have no text", place)
    return Said(ROLES[role], text, reasoning)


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
    reading.tally(f"part(s) of type {kind or 'media'!r:.40} are not text, and are not sent", place)
    return "", ""


def _first_of(entry: Json, keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if entry.get(key) not in (None, "", [])), None)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else orjson.dumps(value).decode()
