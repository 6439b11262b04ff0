"""A prefix cache of finite size that evicts the least recently used block."""

from collections import OrderedDict

from loadgen.sim.tokens import Prompt


class PrefixCache:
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
        for key, size in zip(reversed(prompt.keys), reversed(prompt.sizes), strict=True):  # a tail goes before its head
            if key in blocks:
                blocks.move_to_end(key)
            else:
                blocks[key] = size
                self._used += size
        while self._used > self._capacity:
            self._used -= blocks.popitem(last=False)[1]
