"""What a file's hash ids stand for: how many tokens each, and a block or a whole prefix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.prefixes import Ids

MOST = 0.9
POWERS_OF_TWO = tuple(1 << power for power in range(15))


def block_size(lengths: Sequence[int], id_counts: Sequence[int], usual: int, reading: Reading) -> int:
    """The size that gives these prompts so many ids. `usual` is the format's own."""
    reading.consulted.add("block_size")
    given = reading.options.block_size
    fit = BlockFit(lengths, id_counts)
    if given is not None or fit.share(usual) >= MOST:
        size = given or usual
    elif sizes := fit.best_sizes():
        size = sizes[0]
        # A few ids on long prompts may name only a shared prefix.
        if len(sizes) > 1 or (size > usual and len(set(id_counts) - {0}) < 3):
            reading.notes.append(
                f"the hash ids do not fit the usual blocks of {usual} tokens; {size} is a guess, "
                "which --block-size settles"
            )
    else:
        size = usual
    if misfits := fit.misfits(size):
        reading.notes.append(
            f"{misfits:,} of {fit.count:,} prompts have too many or too few hash ids for blocks of {size} tokens; "
            "--block-size sets another size"
        )
    reading.facts.append(f"blocks of {size} tokens")
    return size


class BlockFit:
    """Prompts' lengths against their numbers of ids. A file gives a last, partial block an id always or never."""

    def __init__(self, lengths: Sequence[int], id_counts: Sequence[int]) -> None:
        ids = np.array(id_counts, np.int64)
        self._lengths, self._ids = np.array(lengths, np.int64)[ids > 0], ids[ids > 0]
        self.count = len(self._ids)

    def share(self, size: int) -> float:
        if not self.count:
            return 1.0
        rounded_down, rounded_up = self._lengths // size, -(-self._lengths // size)
        return float(max(np.mean(rounded_down == self._ids), np.mean(rounded_up == self._ids)))

    def misfits(self, size: int) -> int:
        """The prompts whose ids are off by more than a block."""
        return int(np.sum(np.abs(self._ids * size - self._lengths) > size))

    def best_sizes(self) -> list[int]:
        """The sizes that fit best, if they fit most prompts. Powers of two are tried first."""
        ratios = self._lengths / self._ids
        others = {int(np.ceil(ratios.max())), int(ratios.min()), round(float(np.median(ratios)))} - {0}
        for sizes in (POWERS_OF_TWO, sorted(others)):
            shares = {size: self.share(size) for size in sizes}
            if (best := max(shares.values(), default=0)) >= MOST:
                return [size for size, share in shares.items() if share == best]
        return []


def chained(prompts: list[Ids], reading: Reading) -> list[Ids]:
    """Ids that each stand for a whole prefix. Where one follows different prefixes, it hashed only its own block."""
    if not any(map(len, prompts)):
        return prompts
    hashed = [_prefix_hashes(ids) for ids in prompts]
    if _distinct(hashed) == _distinct(prompts):
        return prompts
    reading.facts.append("ids of single blocks, chained into prefixes")
    return hashed


def _distinct(prompts: list[Ids]) -> int:
    ids = np.concatenate(prompts)
    ids.sort()
    return 1 + int(np.count_nonzero(ids[1:] != ids[:-1]))


def _prefix_hashes(ids: Ids) -> Ids:
    """The running sum of a hash of each id and its position, halved so that it is not negative."""
    positions = np.arange(1, len(ids) + 1, dtype=np.uint64)
    sums: NDArray[np.uint64] = _mixed(_mixed(ids.view(np.uint64)) + positions).cumsum()
    return np.asarray(sums >> np.uint64(1), np.int64)


def _mixed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finalizer."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
