"""What a trace file leaves open: its block size, its unit of time, and what its ids stand for.

Each is taken from the user's option, else from the file's own numbers. A guess draws a warning that names the option.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgen.plan.options import Plan
from loadgen.workload.sessions.prefixes import Ids

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
EPOCH_S = (1e9, 4e9)  # the years 2001 to 2096
DENSE_GAP, SPARSE_GAP = 5, 100
"""A mean gap between rows below the one is unlikely to be milliseconds, and above the other to be seconds."""
MOST = 0.9
POWERS_OF_TWO = tuple(1 << power for power in range(15))


class ReadOptions(NamedTuple):
    """The fields of a plan that say how to read traces."""

    block_size: int | None = None
    time_unit: str | None = None
    session_input: str | None = None
    log_prefix: str | None = None

    @classmethod
    def of(cls, plan: Plan) -> "ReadOptions":
        return cls(plan.block_size, plan.time_unit, plan.session_input, plan.log_prefix)


@dataclass
class Reading:
    """How a corpus is being read: what was decided, and what the user must be warned of."""

    options: ReadOptions = field(default_factory=ReadOptions)
    facts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    consulted: set[str] = field(default_factory=set)  # the options that apply to this corpus
    _counter: Counter[str] = field(default_factory=Counter)
    _first_place: dict[str, str] = field(default_factory=dict)

    def counter(self, what: str, place: str) -> None:
        """Count one of many like cases, for a single warning. `what` follows their number."""
        self._counter[what] += 1
        self._first_place.setdefault(what, place)

    def warnings(self) -> list[str]:
        counted = [f"{n:,} {what} (the first at {self._first_place[what]})" for what, n in self._counter.items()]
        return [*self.notes, *counted]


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


def time_unit(stamps: Sequence[float], usual: str | None, reading: Reading) -> float:
    """The seconds in one unit of these timestamps. `usual` is the format's own unit, if it has one."""
    reading.consulted.add("time_unit")
    unit = reading.options.time_unit or _likely_unit(stamps, usual, reading)
    reading.facts.append(f"timestamps in {unit}")
    return SECONDS_IN[unit]


def epoch_unit(stamp: float) -> str | None:
    return next((unit for unit, seconds in SECONDS_IN.items() if EPOCH_S[0] <= stamp * seconds < EPOCH_S[1]), None)


def _likely_unit(stamps: Sequence[float], usual: str | None, reading: Reading) -> str:
    span = max(stamps) - min(stamps)
    by_size = epoch_unit(min(stamps))
    if not span:
        return by_size or usual or "ms"
    gap = span / (len(stamps) - 1)
    fractional = any(stamp % 1 for stamp in stamps)
    if by_size is not None:  # but a clock that counts from boot reaches such numbers too
        unit, sure = by_size, by_size == usual or gap * SECONDS_IN[by_size] <= SPARSE_GAP
    elif usual == "s":
        unit, sure = "s", gap <= SPARSE_GAP
    elif usual == "ms":
        unit = "s" if fractional and gap < DENSE_GAP else "ms"
        sure = DENSE_GAP <= gap <= SPARSE_GAP / SECONDS_IN["ms"]
    else:
        likely_seconds = gap < DENSE_GAP or (fractional and gap <= SPARSE_GAP)
        unit, sure = "s" if likely_seconds else "ms", False
    if not sure:
        reading.notes.append(
            f"the timestamps state no unit; read as {unit}, rows come every {gap * SECONDS_IN[unit]:.3g} s on average; "
            "--time-unit settles it"
        )
    return unit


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
