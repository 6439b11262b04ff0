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
    """The blocks that one engine holds. Those of a running request are pinned, and cannot be evicted."""

    def __init__(self, capacity_tokens: int) -> None:
        self._capacity = capacity_tokens
        self._free: OrderedDict[int, int] = OrderedDict()  # each block's size, the next to be evicted first
        self._users: dict[int, int] = {}  # of each pinned block
        self._used = 0

    def hit_tokens(self, prompt: Prompt) -> int:
        """At least one token is always computed, as in real engines."""
        if prompt.known_hit is not None:
            return prompt.known_hit
        tokens, free, users = 0, self._free, self._users
        for key, size in zip(prompt.keys, prompt.sizes, strict=True):
            if (key not in free and key not in users) or tokens + size >= prompt.tokens:
                break
            tokens += size
        return tokens

    def pin(self, prompt: Prompt) -> None:
        free, users = self._free, self._users
        for key, size in zip(prompt.keys, prompt.sizes, strict=True):
            if key in users:
                users[key] += 1
            else:
                users[key] = 1
                if free.pop(key, None) is None:
                    self._used += size
        self._evict()

    def release(self, prompt: Prompt) -> None:
        free, users = self._free, self._users
        # In reverse, so that the tail is older than the head and is evicted first.
        for key, size in zip(reversed(prompt.keys), reversed(prompt.sizes), strict=True):
            if (count := users.pop(key)) > 1:
                users[key] = count - 1
            else:
                free[key] = size
        self._evict()

    def store(self, prompt: Prompt) -> None:
        self.pin(prompt)
        self.release(prompt)

    def _evict(self) -> None:
        while self._used > self._capacity and self._free:
            self._used -= self._free.popitem(last=False)[1]
