"""A prefix cache that evicts the least recently used block, and a prompt's tail before its head."""

from collections import OrderedDict
from itertools import accumulate
from typing import NamedTuple


class Prompt(NamedTuple):
    """A prompt as a cache sees it: the key and the tokens of each block."""

    keys: list[int]  # each covers the whole prefix up to the end of its block
    sizes: list[int]
    tokens: int
    known_hit: int | None = None  # for a recorded request, whose hit was measured


def chain_blocks(block_ids: list[int], sizes: list[int], uncached_tokens: int = 0) -> Prompt:
    """From ids that each stand for one block alone. `uncached_tokens` follow the last block."""
    keys = list(accumulate(block_ids, lambda prefix, block: hash((prefix, block))))
    return Prompt(keys, sizes, sum(sizes) + uncached_tokens)


class PrefixCache:
    """The blocks that one engine holds."""

    def __init__(self, capacity_tokens: int) -> None:
        self._capacity = capacity_tokens
        self._blocks: OrderedDict[int, int] = OrderedDict()
        self._used = 0
        self.peak_tokens = 0

    def hit_tokens(self, prompt: Prompt) -> int:
        """At least one token is always computed, as in real engines."""
        if prompt.known_hit is not None:
            return prompt.known_hit
        tokens = 0
        for key, size in zip(prompt.keys, prompt.sizes, strict=True):
            if key not in self._blocks or tokens + size >= prompt.tokens:
                break
            tokens += size
        return tokens

    def store(self, prompt: Prompt) -> None:
        blocks = self._blocks
        # In reverse, so that the tail is older than the head and is evicted first.
        for key, size in zip(reversed(prompt.keys), reversed(prompt.sizes), strict=True):
            if key in blocks:
                blocks.move_to_end(key)
            else:
                blocks[key] = size
                self._used += size
        self.peak_tokens = max(self.peak_tokens, self._used)
        while self._used > self._capacity:
            self._used -= blocks.popitem(last=False)[1]
