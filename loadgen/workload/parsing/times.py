"""The unit of a file's timestamps: from the user's option, else from their size and their gaps."""

from collections.abc import Sequence
from datetime import datetime

from loadgen.base.errors import InputError
from loadgen.workload.parsing.fields import MAX_TIME_S
from loadgen.workload.read_options import Reading

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
EPOCH_S = (1e9, 4e9)  # the years 2001 to 2096
DENSE_GAP, SPARSE_GAP = 5, 100
"""A mean gap between rows below the one is unlikely to be milliseconds, and above the other to be seconds."""


def stamps_in_seconds(stamps: list[float | datetime], usual: str | None, reading: Reading) -> list[float]:
    """Counted from the earliest. `usual` is the format's own unit, if it has one."""
    numbers = [stamp.timestamp() if isinstance(stamp, datetime) else stamp for stamp in stamps]
    dates = sum(isinstance(stamp, datetime) for stamp in stamps)
    if dates == len(stamps):
        reading.facts.append("timestamps as dates")
        unit_s = 1.0
    elif dates:
        raise InputError(f"{reading.source}: some timestamps are dates and some are numbers")
    else:
        unit_s = time_unit(numbers, usual, reading)
    first = min(numbers)
    if (max(numbers) - first) * unit_s > MAX_TIME_S:
        raise InputError(f"{reading.source}: the timestamps span centuries; --time-unit sets their unit")
    return [(number - first) * unit_s for number in numbers]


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
