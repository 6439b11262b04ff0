"""Arrival logs, in which each row is a session of one turn."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Message, Stream, Trace, Turn
from loadgen.workload.parsing.fields import MAX_TIME_S
from loadgen.workload.read_options import Reading, time_unit
from loadgen.workload.sessions.messages import filler_id
from loadgen.workload.sessions.prefixes import Ids
from loadgen.workload.sessions.reuse import SeenBlocks

PLAIN_BLOCK = 64  # where there are no ids


class LogRow(NamedTuple):
    """One request of an arrival log."""

    t: float
    input_tokens: int
    output_tokens: int
    ids: Ids


@dataclass
class ArrivalLog:
    """An arrival log's rows in time order, each of which can be read as a trace."""

    rows: list[LogRow]
    block_size: int

    def __post_init__(self) -> None:
        self.rows.sort(key=lambda row: row.t)
        seen = SeenBlocks()
        self._hits = [seen.add(row.ids) for row in self.rows]
        self._shared = any(len(row.ids) for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def times(self) -> list[float]:
        return [row.t for row in self.rows]

    def peak(self, position: int) -> int:
        return self.rows[position].input_tokens + self.rows[position].output_tokens

    def trace(self, position: int, _: Callable[[str], int]) -> Trace:
        row, hits, name = self.rows[position], self._hits[position], f"row_{position}"
        message = user_message(row.input_tokens, row.ids, self.block_size, name)
        t, output = row.t - self.rows[0].t, row.output_tokens
        turn = Turn((position,), t, None, output, 0, (message,), hits, len(row.ids), framed_blocks=hits)
        return Trace(name, self.block_size, (Stream(name, (turn,)),), self._shared)


def user_message(tokens: int, ids: Ids, block_size: int, name: str) -> Message:
    whole = min(len(ids), tokens // block_size)
    # A partial last block has an id too, so its text is shared as well.
    owner = filler_id(int(ids[whole])) if whole < len(ids) else filler_id(name)
    return Message("user", ids[:whole].tobytes(), tokens - whole * block_size, owner)


def output_tokens(stated: int, place: str, reading: Reading) -> int:
    if not stated:
        reading.counter("row(s) with no output ask for one token", place)
    return max(1, stated)


def stamps_in_seconds(stamps: list[float | datetime], usual: str | None, name: str, reading: Reading) -> list[float]:
    """Counted from the earliest. `usual` is the format's own unit, if it has one."""
    numbers = [stamp.timestamp() if isinstance(stamp, datetime) else stamp for stamp in stamps]
    dates = sum(isinstance(stamp, datetime) for stamp in stamps)
    if dates == len(stamps):
        reading.facts.append("timestamps as dates")
        unit_s = 1.0
    elif dates:
        raise InputError(f"{name}: some timestamps are dates and some are numbers")
    else:
        unit_s = time_unit(numbers, usual, reading)
    first = min(numbers)
    if (max(numbers) - first) * unit_s > MAX_TIME_S:
        raise InputError(f"{name}: the timestamps span centuries; --time-unit sets their unit")
    return [(number - first) * unit_s for number in numbers]
