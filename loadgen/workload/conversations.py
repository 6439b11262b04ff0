"""ShareGPT and OpenAI-style conversations with real text. Each assistant message ends a turn."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson

from loadgen.errors import InputError
from loadgen.model import Json, Message, Stream, Trace, Turn
from loadgen.workload.fields import fields_of
from loadgen.workload.messages import prompt_sizes

BLOCK = 64
UNANSWERED_TOKENS = 256
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "tool", "function", "observation"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
}
Talk = list[tuple[str, str]]  # each message's role and text


def rough_count(text: str) -> int:
    """An estimate of the text's tokens, for when there is no tokenizer."""
    return len(re.findall(r"\w+|[^\w\s]+", text))


def peak_of(trace: Trace) -> int:
    return max(
        tokens + turn.max_tokens
        for stream in trace.streams
        for turn, tokens in zip(stream.turns, prompt_sizes(stream, trace.block_size), strict=True)
    )


@dataclass
class Conversations:
    """Named conversations, each of which can be read as a trace."""

    talks: list[tuple[str, Talk]]

    def peak(self, position: int) -> int:
        return peak_of(self.trace(position, rough_count))

    def trace(self, position: int, count: Callable[[str], int]) -> Trace:
        name, talk = self.talks[position]
        messages = [Message(role, text=text, text_tokens=count(text)) for role, text in talk]
        turns: list[Turn] = []
        kept = blocks = 0
        for end in range(1, len(messages) + 1):
            answer = messages[end] if end < len(messages) else None
            if messages[end - 1].role != "user" or (answer and answer.role != "assistant"):
                continue
            total = sum(message.text_tokens for message in messages[:end]) // BLOCK
            output = max(1, answer.text_tokens) if answer else UNANSWERED_TOKENS
            turn = Turn(
                at=(end - 1,),
                t=0.0,
                delay_s=0.0 if turns else None,
                max_tokens=output,
                keep=kept,
                added=tuple(messages[kept:end]),
                hit_blocks=blocks,
                total_blocks=total,
                kept_blocks=blocks,
                framed_blocks=blocks,
            )
            turns.append(turn)
            kept, blocks = end, total
        return Trace(name, BLOCK, (Stream(name, tuple(turns)),))


def read_all(documents: list[tuple[Any, str]], notes: list[str]) -> Conversations:
    talks = []
    for position, (raw, place) in enumerate(documents):
        top = fields_of(raw, place)
        items = top.get("messages", top.get("conversations"))
        if not isinstance(items, list):
            raise InputError(f"{place}: 'messages' or 'conversations' must be a list")
        talk = [_message(item, f"{place}: message {index}") for index, item in enumerate(items)]
        if talk := _opening_with_a_user(talk):
            talks.append((str(top.get("id", f"conversation_{position}")), talk))
    if not talks:
        raise InputError(f"{documents[0][1]}: no conversation has a user message")
    if skipped := len(documents) - len(talks):
        notes.append(f"skipped {skipped} conversation(s) with no user message")
    return Conversations(talks)


def _opening_with_a_user(talk: Talk) -> Talk:
    """One system message at most, then from the first user message on. Later system text speaks as the user."""
    first = next((index for index, (role, _) in enumerate(talk) if role == "user"), None)
    if first is None:
        return []
    system = "\n\n".join(text for role, text in talk[:first] if role == "system")
    rest = [("user" if role == "system" else role, text) for role, text in talk[first:]]
    return [("system", system), *rest] if system else rest


def _message(raw: Any, place: str) -> tuple[str, str]:
    entry: Json = fields_of(raw, place)
    role = str(entry.get("role", entry.get("from"))).strip().lower()
    if role not in ROLES:
        raise InputError(f"{place}: unknown role {role!r:.40}")
    content = entry.get("content", entry.get("value")) or ""
    if isinstance(content, list):
        content = "\n".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in content)
    calls = orjson.dumps(entry["tool_calls"]).decode() if entry.get("tool_calls") else ""
    return ROLES[role], f"{content}{calls}"
