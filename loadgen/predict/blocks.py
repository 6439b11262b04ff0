"""A trace's prompts as the server model takes them: blocks and their sizes, with no text."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgen.model import Message, Trace, Turn
from loadgen.schedule.session import Dispatch
from loadgen.servermodel.cache import Prompt, chain_blocks

_MESSAGE_START = -1  # no block has this number


class TracePrompt(NamedTuple):
    """One turn's prompt, as one session sends it."""

    marker: int  # stands for the session's marker: prompts with different ones share only a system message
    trace: Trace
    turn: Turn
    messages: Sequence[Message]

    @classmethod
    def of(cls, dispatch: Dispatch) -> "TracePrompt":
        session = dispatch.session
        marker = 0 if session.trace.shared_ids else session.seat.number
        return cls(marker, session.trace, dispatch.turn, dispatch.messages)

    @property
    def tokens(self) -> int:
        return sum(message.tokens(self.trace.block_size) for message in self.messages)

    @property
    def system_tokens(self) -> int:
        if self.messages and self.messages[0].role == "system":
            return self.messages[0].tokens(self.trace.block_size)
        return 0


class BlockNumbers:
    """Numbers a run's blocks from 0. What is left of a message after its whole blocks is one more block."""

    def __init__(self) -> None:
        self._count = 0
        self._numbers: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)  # by owner, then by the block's name
        self._messages: dict[tuple[Hashable, int, Message], NDArray[np.int64]] = {}

    def for_stack(self, prompt: TracePrompt) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
        """The arguments of `StackedCaches.use`."""
        numbers, sizes = np.concatenate([np.empty((2, 0), np.int64), *self._by_message(prompt)], axis=1)
        # A block can hit only where it stands in the same messages as before. The trace states how far that holds.
        framed_blocks = prompt.turn.framed_blocks
        if prompt.messages and prompt.messages[0].text:
            framed_blocks += 1  # literal text need not end on a block's boundary
        framed_tokens = max(prompt.system_tokens, framed_blocks * prompt.trace.block_size)
        reusable = int(sizes.cumsum().searchsorted(framed_tokens, "right"))
        if prompt.trace.shared_ids:
            reusable += 1  # a log's last, partial block may repeat too
        return numbers, sizes, reusable

    def for_engine(self, prompt: TracePrompt) -> Prompt:
        """Each message starts with an empty block, so that the same blocks in other messages have other keys."""
        numbers: list[int] = []
        sizes: list[int] = []
        for message_numbers, message_sizes in self._by_message(prompt):
            numbers += [_MESSAGE_START, *message_numbers.tolist()]
            sizes += [0, *message_sizes.tolist()]
        return chain_blocks(numbers, sizes)

    def _by_message(self, prompt: TracePrompt) -> list[NDArray[np.int64]]:
        """For each message, two rows: its blocks' numbers, and their sizes."""
        trace, parts = prompt.trace, []
        for index, message in enumerate(prompt.messages):
            before_marker = message.role == "system" and not trace.shared_ids
            key = (trace.id if before_marker else prompt.marker, index, message)
            if (part := self._messages.get(key)) is None:
                part = self._messages[key] = self._number(*key, trace.block_size)
            parts.append(part)
        return parts

    def _number(self, owner: Hashable, index: int, message: Message, block_size: int) -> NDArray[np.int64]:
        names: list[Hashable] = list(memoryview(message.blocks).cast("q"))
        sizes = [block_size] * len(names)
        if rest := message.filler + message.text_tokens:
            names.append((index, message.filler_id, message.text, rest))
            sizes.append(rest)
        known = self._numbers[owner]
        numbers = [known.setdefault(name, self._count + place) for place, name in enumerate(names)]
        self._count += len(names)
        return np.array([numbers, sizes], np.int64)
