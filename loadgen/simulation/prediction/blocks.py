"""A trace's prompts as the server model takes them: spans of blocks and their sizes, with no text."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from loadgen.base.model import ID_BYTES, Message, Trace
from loadgen.load.schedule.session import Dispatch
from loadgen.simulation.model.cache import Prompt

SPAN_TOKENS = 1024
"""A cache holds or evicts this much at once. Single blocks would take several times as long."""
MOST_REMEMBERED = 200_000  # messages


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
    """Gives each span a key that covers the whole prompt up to its end."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, Hashable, Message], tuple[list[int], list[int]]] = {}

    def of(self, prompt: TracePrompt) -> Prompt:
        if len(self._known) > MOST_REMEMBERED:
            self._known.clear()
        trace, known = prompt.trace, self._known
        keys: list[int] = []
        sizes: list[int] = []
        for message in prompt.messages:
            owner = trace.id_scope if message.role == "system" else (trace.source, prompt.marker)
            place = (keys[-1] if keys else 0, owner, message)
            if (spans := known.get(place)) is None:
                spans = known[place] = self._spans(*place, trace)
            keys += spans[0]
            sizes += spans[1]
        return Prompt(keys, sizes, sum(sizes))

    def _spans(self, key: int, owner: Hashable, message: Message, trace: Trace) -> tuple[list[int], list[int]]:
        """A message that other traces share may be shared up to any block, so there each block is a span."""
        shared = trace.shared_ids or (trace.shared_system and message.role == "system")
        span_bytes = ID_BYTES * (1 if shared else max(1, SPAN_TOKENS // trace.block_size))
        key, keys, sizes = hash((key, owner, message.role)), [], []
        for start in range(0, len(message.blocks), span_bytes):
            span = message.blocks[start : start + span_bytes]
            keys.append(key := hash((key, span)))
            sizes.append(len(span) // ID_BYTES * trace.block_size)
        if rest := message.filler + message.text_tokens:
            keys.append(hash((key, message.filler_id, message.text, rest)))
            sizes.append(rest)
        return keys, sizes
