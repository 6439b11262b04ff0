"""Text of an exact token length for any block id, made by joining pieces that were counted once.

A piece starts with a space and a letter and ends with a letter. No token spans such a cut, so token counts
add up. Pieces are kept JSON-escaped, so a body is one join.
"""

import random
import re
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import accumulate, cycle, islice

import numpy as np
import orjson
from numpy.typing import NDArray

from loadgen.base.errors import InputError
from loadgen.workload.prompt import codetext

POOL_BITS = 12
POOL = 1 << POOL_BITS
SIZES = (16, 4, 1)  # tokens in a piece of each pool
ID_BITS = 4 * POOL_BITS
FILLER_BLOCK = 64
CORPUS_LINES = 5000
MAX_CORPUS_CHARS = 1_000_000
_CUT = re.compile(r"(?<=[A-Za-z])(?= [A-Za-z])")
_MASK = np.uint64((1 << ID_BITS) - 1)
_ANCHOR = "value"


def escape(text: str) -> bytes:
    return orjson.dumps(text)[1:-1]


class Pieces:
    """Short texts of known token counts, from which every prompt is joined."""

    def __init__(self, pools: list[list[str]], note: str | None = None) -> None:
        self.note = note
        escaped = [escape(piece) for pool in pools for piece in pool]
        self._table = np.array(escaped, dtype=object)
        self._bytes = np.fromiter(map(len, escaped), np.int32)

    def blocks(self, ids: NDArray[np.int64], salt: int, block_size: int) -> tuple[list[bytes], int]:
        """The pieces of these blocks, `per_block` for each, and their size in bytes."""
        rounds, shifts, bases = _layout(block_size)
        raw = ids.view(np.uint64)
        mixed = (raw ^ (raw >> np.uint64(ID_BITS)) * np.uint64(0x9E3779B97F4B))[:, None] + rounds
        mixed += np.uint64(salt)
        # Each step permutes the 48-bit numbers, so distinct ids below 2**48 differ within four pieces.
        for multiplier in (0xD6E8FEB86659, 0xA0761D6478BD):
            mixed *= np.uint64(multiplier)
            mixed &= _MASK
            mixed ^= mixed >> np.uint64(ID_BITS // 2)
        digits = (mixed[:, :, None] >> shifts) & np.uint64(POOL - 1)
        index = (digits.reshape(len(ids), 4 * len(rounds))[:, : len(bases)].view(np.int64) + bases).ravel()
        return self._table.take(index).tolist(), int(self._bytes.take(index).sum())

    def filler(self, tokens: int, salt: int) -> tuple[list[bytes], int]:
        whole, rest = divmod(tokens, FILLER_BLOCK)
        pieces, size = self.blocks(np.arange(whole), salt, FILLER_BLOCK) if whole else ([], 0)
        for base in _layout(rest)[2].tolist():  # too few to be worth an array
            salt = (salt * 6364136223846793005 + 1442695040888963407) & 0xFFFFFFFFFFFFFFFF
            pieces.append(self._table[base + (salt >> 64 - POOL_BITS)])
            size += len(pieces[-1])
        return pieces, size

    def text(self, tokens: int, salt: int = 0) -> str:
        return str(orjson.loads(b'"' + b"".join(self.filler(tokens, salt)[0]) + b'"'))


def per_block(block_size: int) -> int:
    return len(_layout(block_size)[2])


@lru_cache(maxsize=256)
def _layout(tokens: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.int64]]:
    """How to draw a block: a salt for each four pieces, their bit shifts, and where each piece's pool starts."""
    bases: list[int] = []
    left = tokens
    for pool, size in enumerate(SIZES):
        if size == 1 or tokens >= 4 * size:  # at least four pieces, to tell all ids apart
            bases += [pool * POOL] * (left // size)
            left %= size
    rounds = np.arange(-(-len(bases) // 4), dtype=np.uint64) * np.uint64(0x61C8864680B5)
    return rounds, np.arange(4, dtype=np.uint64) * np.uint64(POOL_BITS), np.array(bases, np.int64)


def cut_pieces(count: Callable[[str], int], corpus: str | None = None, ratio: float = 1.0) -> Pieces:
    """`ratio` is how many of the server's tokens one of `count`'s is worth, where `count` is only a stand-in."""
    anchor = count(_ANCHOR)
    tokens = cache(lambda text: count(_ANCHOR + text) - anchor)  # in context, as some tokenizers mark a text's start
    vocabulary = dict.fromkeys(codetext.NOUNS + codetext.VERBS + codetext.WORDS)
    words = [f" {word}" for word in vocabulary if tokens(f" {word}") == 1]
    if len(words) < 16:
        raise InputError("--tokenizer: it has too few English words as single tokens to make prompts from")
    # A template may strip a message's leading space; that must not change the count.
    strippable = cache(lambda word: count(word) == tokens(f" {word}"))
    starters = [word for word in words if strippable(word[1:])] or words
    atoms = _CUT.split((corpus or codetext.generate(CORPUS_LINES))[:MAX_CORPUS_CHARS])[1:-1]
    ends = np.array([0, *accumulate(map(tokens, atoms))], np.int64)
    first_word = re.compile("[A-Za-z]+")
    starts = np.array([i for i, atom in enumerate(atoms) if strippable(first_word.findall(atom)[0])], np.int64)
    if corpus is not None and len(starts) < 100:
        raise InputError("--corpus: too little text with spaces between words; give some thousands of lines")
    pieces = Pieces(
        [_scaled_pool(size / ratio, partial(_pool, atoms, ends, starts, starters, words)) for size in SIZES]
    )
    if ratio != 1.0 or _adds_up(pieces, count):
        return pieces
    note = "this tokenizer merges across the cuts in the corpus, so prompts are made of single words"
    pieces = Pieces([_pool(atoms, ends, starts[:0], starters, words, size) for size in SIZES], note)
    if not _adds_up(pieces, count):
        pieces.note = "this tokenizer merges across words, so prompt lengths are approximate"
    return pieces


def _scaled_pool(size: float, pool_of: Callable[[int], list[str]]) -> list[str]:
    """Pieces of the two nearest whole sizes, mixed so that their mean is `size`."""
    whole, longer = max(1, int(size)), round(max(1, size) % 1 * POOL)
    return pool_of(whole + 1)[:longer] + pool_of(whole)[longer:] if longer else pool_of(whole)


def _pool(
    atoms: list[str], ends: NDArray[np.int64], starts: NDArray[np.int64], first: list[str], words: list[str], size: int
) -> list[str]:
    if size == 1:
        return [first[i % len(first)] for i in range(POOL)]
    rng = random.Random(size)
    stops = np.searchsorted(ends, ends[starts] + size, "right") - 1
    short = size - (ends[stops] - ends[starts])
    order = np.lexsort((starts * 2654435761 % 65521, short))  # exact spans first, spread over the corpus
    pool: dict[str, None] = {}
    for start, stop, missing in zip(starts[order].tolist(), stops[order].tolist(), short[order].tolist(), strict=True):
        if len(pool) == POOL or missing > size // 4:
            break
        pool["".join(atoms[start:stop] + rng.choices(words, k=missing) if missing else atoms[start:stop])] = None
    for _ in range(4 * POOL):
        if len(pool) == POOL:
            break
        pool[rng.choice(first) + "".join(rng.choices(words, k=size - 1))] = None
    return list(islice(cycle(pool), POOL))


def _adds_up(pieces: Pieces, count: Callable[[str], int]) -> bool:
    return all(count(_ANCHOR + pieces.text(n, n)) - count(_ANCHOR) == n for n in (4096, 63, 31, 15))
