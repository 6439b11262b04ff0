"""ShareGPT and OpenAI-style conversations with real text. Each assistant message ends a turn."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from loadgen.base.errors import InputError
from loadgen.base.model import Json, Stream, Trace, Turn
from loadgen.workload.parsing.chat_text import Said, read_chat, with_one_system_message
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.messages import prompt_sizes

BLOCK = 64
UNANSWERED_TOKENS = 256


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

    talks: list[tuple[str, list[Said]]]

    def peak(self, position: int) -> int:
        return peak_of(self.trace(position, rough_count))

    def trace(self, position: int, count: Callable[[str], int]) -> Trace:
        name, talk = self.talks[position]
        messages = [said.message(count) for said in talk]
        tokens = [0, *accumulate(message.text_tokens for message in messages)]
        turns: list[Turn] = []
        kept = blocks = 0
        for end in range(1, len(messages) + 1):
            if messages[end - 1].role != "user":
                continue
            stop = end
            while stop < len(messages) and messages[stop].role == "assistant":
                stop += 1
            if stop > end:
                reasoning = sum(count(said.reasoning) for said in talk[end:stop] if said.reasoning)
                output = max(1, tokens[stop] - tokens[end] + reasoning)
            elif end == len(messages):
                output = UNANSWERED_TOKENS
            else:
                continue
            total = tokens[end] // BLOCK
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


def read_all(documents: list[tuple[Json, str]], reading: Reading) -> Conversations:
    talks = []
    for position, (top, place) in enumerate(documents):
        chat = read_chat(top, place, reading)
        first = next((index for index, said in enumerate(chat) if said.role == "user"), None)
        if first is None:
            reading.counter("conversation(s) with no user message are skipped", place)
            continue
        system = [said for said in chat[:first] if said.role == "system"]
        if len(system) < first:
            reading.counter("conversation(s) open with the assistant, and start at their first user message", place)
        if chat[-1].role != "assistant":
            reading.counter(f"conversation(s) end with no reply; that turn asks for {UNANSWERED_TOKENS} tokens", place)
        talks.append((str(top.get("id", f"conversation_{position}")), with_one_system_message(system + chat[first:])))
    if not talks:
        raise InputError(f"{documents[0][1]}: no conversation has a user message")
    reading.facts.append("conversations with their text, a request for each reply")
    return Conversations(talks)
