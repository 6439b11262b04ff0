"""A prefix cache that evicts the least recently used block, and a prompt's tail before its head.

`PrefixCache` is one such cache, as an engine holds it. `StackedCaches` gives the hits of the same policy at many
sizes in one pass.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Prompt(NamedTuple):
    """A prompt as a cache sees it: the key and the tokens of each block."""

    keys: list[int]  # each covers the whole prefix up to the end of its block
    sizes: list[int]
    tokens: int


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

    def hit_tokens(self, prompt: Prompt) -> int:
        """At least one token is always computed, as in real engines."""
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
        while self._used > self._capacity:
            self._used -= blocks.popitem(last=False)[1]


class StackedCaches:
    """Caches of several sizes at once. A block hits in each one that is as large as the block's stack distance."""

    def __init__(self, capacities: Sequence[int]) -> None:
        self.capacities = capacities
        self._prompts = 0
        self._last_user = np.zeros(0, np.int32)  # by block: the last prompt to use it, counted from 1; 0 for none
        self._held = np.zeros(0)  # by prompt: the tokens that it was the last to use

    def use(self, blocks: NDArray[np.int64], sizes: NDArray[np.int64], reusable: int) -> NDArray[np.int64]:
        """Stores a prompt, and gives the tokens that hit at each capacity.

        `blocks` index an array, so they should be numbered closely from 0. Only the first `reusable` can hit.
        """
        self._prompts += 1
        now = self._prompts
        self._held = _at_least(self._held, now + 1)
        self._last_user = _at_least(self._last_user, int(blocks.max(initial=0)) + 1)
        users = self._last_user[blocks]
        first_new = int(np.argmin(np.append(users, 0)))
        known = min(first_new, reusable)
        hits = self._hit_tokens(users[:known], sizes[:known])
        self._last_user[blocks] = now
        self._held[:now] -= np.bincount(users, sizes, now)
        self._held[now] += sizes.sum()
        return hits

    def _hit_tokens(self, users: NDArray[np.int32], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
        """For a prompt's leading blocks, all of which an earlier prompt has used."""
        if not len(users):
            return np.zeros(len(self.capacities), np.int64)
        now, ends = self._prompts, sizes.cumsum()
        # A block's stack distance is what later prompts hold, plus what its last user holds up to the block's end.
        held_by_later = self._held[now : users.min() - 1 : -1].cumsum()[now - 1 - users]
        user_changes = np.diff(users, prepend=-1)
        user_starts = np.maximum.accumulate(np.where(user_changes, ends - sizes, 0))
        # A block hits only if all before it do, so it takes the greatest distance so far.
        distances = np.maximum.accumulate(held_by_later + ends - user_starts)
        return np.append(0, ends)[distances.searchsorted(self.capacities, "right")]


def _at_least(values: NDArray[Any], size: int) -> NDArray[Any]:
    return values if len(values) >= size else np.append(values, np.zeros(size, values.dtype))
