"""Cutting a chain's blocks into system, user and assistant messages, turn by turn."""

import hashlib
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

from loadgen.base.model import ID_BYTES, Message, Stream
from loadgen.workload.sessions.chains import RecordedCall
from loadgen.workload.sessions.prefixes import shared_blocks


class PromptChange(NamedTuple):
    """How one prompt follows from the last."""

    keep: int
    added: tuple[Message, ...]
    kept_blocks: int
    shared_ids: int  # can exceed kept_blocks: a prompt may list more ids than it has whole blocks


class ForkPoint(NamedTuple):
    """An earlier call of another stream, and the messages of its prompt."""

    call: RecordedCall
    messages: list[Message]


def filler_id(*owner: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(owner).encode(), digest_size=6).digest(), "big")


def prompt_sizes(stream: Stream, block_size: int) -> list[int]:
    """The tokens of each turn's prompt."""
    sums, sizes = [0], []
    for turn in stream.turns:
        del sums[turn.keep + 1 :]
        for message in turn.added:
            sums.append(sums[-1] + message.tokens(block_size))
        sizes.append(sums[-1])
    return sizes


def changes(
    name: str, chain: list[RecordedCall], block_size: int, system_tokens: int, fork: ForkPoint | None = None
) -> list[PromptChange]:
    """With `fork`, the first prompt begins with that one's messages, as far as the two share blocks."""
    chain = [fork.call, *chain] if fork else chain
    shared = [0, *(shared_blocks(chain[k - 1].ids, chain[k].ids) for k in range(1, len(chain)))]
    covered = [min(len(call.ids), call.input_tokens // block_size) for call in chain]
    filler = [call.input_tokens - blocks * block_size for call, blocks in zip(chain, covered, strict=True)]
    caps = _assistant_caps(shared, covered, filler)
    messages = list(fork.messages) if fork else []
    ends = list(accumulate(message.block_count for message in messages))  # the blocks up to the end of each
    result = []
    for k, call in list(enumerate(chain))[1 if fork else 0 :]:
        keep, kept_blocks = _cut(messages, ends, shared[k])
        new = call.ids[shared[k] : covered[k]].tobytes()
        count = len(new) // ID_BYTES
        if k == 0 or (call.system_tokens and not messages):
            role, lead = "system", min(-(-(call.system_tokens or system_tokens) // block_size), count)
        else:
            role, lead = "assistant", min(-(-chain[k - 1].output_tokens // block_size), count, caps.get(k, count))
            if not any(message.role == "user" for message in messages):
                lead = 0
            elif lead and lead == count and not filler[k]:
                lead -= 1
        if lead:
            messages.append(Message(role, new[: lead * ID_BYTES]))
        if lead < count or filler[k] or (k == 0 and not messages):
            messages.append(Message("user", new[lead * ID_BYTES :], filler[k], filler_id(name, call.at)))
        del ends[keep:]
        for message in messages[keep:]:
            ends.append(message.block_count + (ends[-1] if ends else 0))
        if fork and k == 1:
            keep = kept_blocks = shared[k] = 0  # its own stream has sent none of it
        result.append(PromptChange(keep, tuple(messages[keep:]), kept_blocks, shared[k]))
    return result


def _cut(messages: list[Message], ends: list[int], blocks: int) -> tuple[int, int]:
    """Shorten the prompt to so many blocks. Gives the messages left untouched, and the blocks left."""
    if not blocks or not messages:
        messages.clear()
        return 0, 0
    index = bisect_left(ends, blocks)
    if index == len(messages):
        return index, ends[-1]
    del messages[index + 1 :]
    message, excess = messages[index], ends[index] - blocks
    if not excess and not message.filler:
        return index + 1, blocks
    messages[index] = Message(message.role, message.blocks[: (message.block_count - excess) * ID_BYTES])
    return index, blocks


def _assistant_caps(shared: list[int], covered: list[int], filler: list[int]) -> dict[int, int]:
    """The most assistant blocks a turn may have, so that a later turn that adds nothing ends on the user."""
    caps: dict[int, int] = {}
    layers: list[tuple[int, int]] = []  # (first block, the turn that added it), in prompt order
    length = 0
    for k in range(len(shared)):
        kept = min(shared[k], length)
        while layers and layers[-1][0] >= kept:
            layers.pop()
        if covered[k] > kept:
            layers.append((kept, k))
        elif not filler[k] and layers:
            first, owner = layers[-1]
            caps[owner] = min(caps.get(owner, kept), kept - 1 - first)
        length = max(kept, covered[k])
    return caps
