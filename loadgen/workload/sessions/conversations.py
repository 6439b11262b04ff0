"""Conversations with real text. Each assistant message ends a turn."""

from dataclasses import dataclass
from itertools import accumulate

from loadgen.base.model import Stream, Trace, Turn
from loadgen.workload.sessions.text import BLOCK, UNANSWERED_TOKENS, Count, Said
from loadgen.workload.sessions.traces import Traces


@dataclass
class Conversations(Traces):
    """Named conversations, each of which can be read as a trace."""

    talks: list[tuple[str, list[Said]]]

    def __len__(self) -> int:
        return len(self.talks)

    def trace(self, position: int, count: Count) -> Trace:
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
            wait_s = sum((said.wait_s for said in talk[kept:end]), 0.0)
            turn = Turn(
                at=(end - 1,),
                t=turns[-1].t + wait_s if turns else 0.0,
                delay_s=wait_s if turns else None,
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
