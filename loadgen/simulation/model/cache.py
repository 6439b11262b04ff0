"""A prefix cache that evicts the least recently used block, and a prompt's tail before its head.

It is a radix tree. A prompt of hundreds of blocks lies in two or three nodes, so a lookup costs little.
"""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple


class Prompt(NamedTuple):
    """A prompt as a cache sees it."""

    keys: list[int]  # of its blocks; each covers the whole prefix up to the end of its block
    offsets: list[int]  # the tokens before each block, and last those of all blocks
    tokens: int  # those after the last block are never cached
    known_hit: int | None = None  # for a recorded request, whose hit was measured


def chain_blocks(block_ids: list[int], sizes: list[int], uncached_tokens: int = 0) -> Prompt:
    """From ids that each stand for one block alone. `uncached_tokens` follow the last block."""
    keys = list(accumulate(block_ids, lambda prefix, block: hash((prefix, block))))
    return Prompt(keys, [0, *accumulate(sizes)], sum(sizes) + uncached_tokens)


@dataclass(slots=True, eq=False)
class _Node:
    """The blocks of a prompt from `start` up to `stop`."""

    prompt: Prompt
    start: int
    stop: int
    users: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt.offsets[self.stop] - self.prompt.offsets[self.start]


class PrefixCache:
    """The blocks that one engine holds. Those of a running request are pinned, and cannot be evicted."""

    def __init__(self, capacity_tokens: int) -> None:
        self.held_tokens = 0  # pinned or reserved; a block that requests share counts once
        self._capacity, self._free_tokens = capacity_tokens, 0
        self._nodes: dict[int, _Node] = {}  # by the key of the first block
        self._free: OrderedDict[_Node, None] = OrderedDict()  # the next to be evicted first

    def look_up(self, prompt: Prompt) -> tuple[int, int]:
        """The tokens that it would hit, and those that others have pinned already."""
        if prompt.known_hit is not None:
            return prompt.known_hit, 0
        found = pinned = 0
        for node, found in self._path(prompt):
            pinned = found if node.users else pinned
        # At least one token is always computed, as in real engines.
        found = max(0, bisect_left(prompt.offsets, prompt.tokens, hi=found + 1) - 1)
        return prompt.offsets[found], prompt.offsets[pinned]

    def pin(self, prompt: Prompt) -> None:
        stop, more_tokens = 0, prompt.tokens - prompt.offsets[-1]
        for node, stop in list(self._path(prompt)):
            head = node
            if stop < node.stop:  # The tail keeps the node, and so its place in the order of eviction.
                head, node.start = _Node(node.prompt, node.start, stop, node.users), stop
                self._enter(head)
                self._enter(node)
            if not head.users:
                self._free.pop(head, None)
                self._free_tokens -= head.tokens
                more_tokens += head.tokens
            head.users += 1
        if stop < len(prompt.keys):
            more_tokens += self._enter(_Node(prompt, stop, len(prompt.keys), users=1)).tokens
        self.reserve(more_tokens)

    def release(self, prompt: Prompt) -> None:
        """The nodes that nobody else uses are the last of its path, and they become one."""
        start = len(prompt.keys)
        for node, _ in list(self._path(prompt)):
            node.users -= 1
            if not node.users:
                start = min(start, node.start)
                self.held_tokens -= self._nodes.pop(prompt.keys[node.start]).tokens
        if start < len(prompt.keys):
            self._set_free(self._enter(_Node(prompt, start, len(prompt.keys))))
        self.reserve(prompt.offsets[-1] - prompt.tokens)

    def store(self, prompt: Prompt) -> None:
        self.pin(prompt)
        self.release(prompt)

    def reserve(self, tokens: int) -> None:
        """Takes room that has no keys, as a reply does. A negative number gives it back."""
        self.held_tokens += tokens
        while self._free and (excess := self.held_tokens + self._free_tokens - self._capacity) > 0:
            node = next(iter(self._free))
            offsets = node.prompt.offsets
            stop = max(node.start, bisect_right(offsets, offsets[node.stop] - excess) - 1)
            self._free_tokens -= offsets[node.stop] - offsets[stop]
            node.stop = stop
            if stop == node.start:
                del self._free[node]
                if node.prompt.keys:
                    del self._nodes[node.prompt.keys[stop]]

    def leave(self, reserved_tokens: int) -> None:
        """A reply's blocks stay until they are evicted, though no later prompt repeats them."""
        self.held_tokens -= reserved_tokens
        self._set_free(_Node(Prompt([], [0, reserved_tokens], reserved_tokens), 0, 1))

    def _path(self, prompt: Prompt) -> Iterator[tuple[_Node, int]]:
        """Each node that holds part of the prompt, and the block at which they part."""
        keys, start = prompt.keys, 0
        while start < len(keys) and (node := self._nodes.get(keys[start])) is not None:
            start = _common_blocks(keys, node.prompt.keys, start, min(node.stop, len(keys)))
            yield node, start

    def _enter(self, node: _Node) -> _Node:
        self._nodes[node.prompt.keys[node.start]] = node
        return node

    def _set_free(self, node: _Node) -> None:
        self._free[node] = None
        self._free_tokens += node.tokens


def _common_blocks(one: list[int], other: list[int], start: int, stop: int) -> int:
    """A key covers its whole prefix, so two prompts that differ in one key differ in all later ones."""
    if one[stop - 1] == other[stop - 1]:
        return stop
    return bisect_left(range(stop), True, start, key=lambda block: one[block] != other[block])
