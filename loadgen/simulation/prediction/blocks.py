"""A trace's prompts as the server model takes them: spans of blocks and their sizes, with no text."""

from collections.abc import Sequence
from typing import NamedTuple

from loadgen.base.model import ID_BYTES, Message, Trace
from loadgen.load.schedule.session import Dispatch
from loadgen.simulation.model.cache import Prompt

SPAN_TOKENS = 1024
"""A cache holds or evicts this much at once. Single blocks would take several times as long."""


class TracePrompt(NamedTuple):
    """One turn's prompt, as one session sends it."""

    marker: int  # stands for the session's marker: prompts with different ones share only a system message
    trace: Trace
    messages: Sequence[Message]

    @classmethod
    def of(cls, dispatch: Dispatch) -> "TracePrompt":
        session = dispatch.session
        return cls(0 if session.trace.shared_ids else session.slot.number, session.trace, dispatch.messages)

    @property
    def system_tokens(self) -> int:
        if self.messages and self.messages[0].role == "system":
            return self.messages[0].tokens(self.trace.block_size)
        return 0


class PromptKeys:
    """The prompts of one stream, in order. Each span has a key that covers the whole prompt up to its end."""

    def __init__(self) -> None:
        self._last = Prompt([], [0], 0)
        self._spans = [0]  # of the last prompt: those before each message, and last those of all

    def of(self, prompt: TracePrompt, kept_messages: int = 0) -> Prompt:
        """Its first `kept_messages` are those of the last prompt."""
        trace, spans = prompt.trace, self._spans
        del spans[kept_messages + 1 :]
        keys, offsets = self._last.keys[: spans[-1]], self._last.offsets[: spans[-1] + 1]
        for message in prompt.messages[len(spans) - 1 :]:
            system = message.role == "system"
            owner = trace.id_scope if system else (trace.source, prompt.marker)
            key, blocks = hash((keys[-1] if keys else 0, owner, message.role)), message.blocks
            # A message that other traces share may be shared up to any block, so there each block is a span.
            shared = trace.shared_ids or (trace.shared_system and system)
            span_bytes = ID_BYTES * (1 if shared else max(1, SPAN_TOKENS // trace.block_size))
            for start in range(0, len(blocks), span_bytes):
                span = blocks[start : start + span_bytes]
                keys.append(key := hash((key, span)))
                offsets.append(offsets[-1] + len(span) // ID_BYTES * trace.block_size)
            if rest := message.filler + message.text_tokens:
                keys.append(hash((key, message.filler_id, message.text, rest)))
                offsets.append(offsets[-1] + rest)
            spans.append(len(keys))
        self._last = Prompt(keys, offsets, offsets[-1])
        return self._last
