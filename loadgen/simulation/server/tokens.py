"""How the simulator reads a prompt: its tokens, cut into cache blocks. It trusts nothing but the text."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import pairwise

from loadgen.simulation.model.cache import Prompt, chain_blocks
from loadgen.workload.prompt.wordrule import token_starts

BLOCK_TOKENS = 64
MESSAGE_TOKENS = 4  # what the simulator's chat template puts around each message
REPLY_TOKENS = 3  # what it adds to open the reply
REMEMBERED_BLOCKS = 1_000_000
ENTRY_BLOCKS = 4  # a remembered message takes as much memory as this many blocks, besides its own


class PromptReader:
    """Cuts text into blocks, and remembers recent messages, which each turn of a session repeats."""

    def __init__(self, count: Callable[[str], int] | None) -> None:
        """`count` is a tokenizer's; without one, the word rule counts."""
        self._count = count
        self._known: OrderedDict[int, tuple[list[int], list[int]]] = OrderedDict()
        self._held = 0

    def chat(self, messages: list[tuple[str, str]]) -> Prompt:
        hashes: list[int] = []
        sizes: list[int] = []
        for role, text in messages:
            more_hashes, more_sizes = self._remembered(text)
            hashes += [hash(role), *more_hashes]
            sizes += [MESSAGE_TOKENS, *more_sizes]
        return chain_blocks(hashes, sizes, REPLY_TOKENS)

    def text(self, prompt: str) -> Prompt:
        return chain_blocks(*self._blocks(prompt))

    def _remembered(self, text: str) -> tuple[list[int], list[int]]:
        if (blocks := self._known.get(key := hash(text))) is None:
            blocks = self._known[key] = self._blocks(text)
            self._held += len(blocks[0]) + ENTRY_BLOCKS
            while self._held > REMEMBERED_BLOCKS:
                self._held -= len(self._known.popitem(last=False)[1][0]) + ENTRY_BLOCKS
        else:
            self._known.move_to_end(key)
        return blocks

    def _blocks(self, text: str) -> tuple[list[int], list[int]]:
        data = text.encode(errors="replace")
        starts = token_starts(data)
        cuts = [0, *starts[BLOCK_TOKENS::BLOCK_TOKENS].tolist(), len(data)]
        ends = [*range(0, max(1, len(starts)), BLOCK_TOKENS), len(starts)]
        if self._count is not None:  # the tokenizer's total, spread over the same blocks
            total = self._count(text)
            ends = [end * total // max(1, len(starts)) for end in ends[:-1]] + [total]
        return [hash(data[a:b].rstrip(b" ")) for a, b in pairwise(cuts)], [b - a for a, b in pairwise(ends)]
