"""Arrival logs, in which each row is a session of one turn."""

from dataclasses import dataclass
from typing import NamedTuple

from loadgen.base.model import Message, Stream, Trace, Turn
from loadgen.workload.sessions.messages import filler_id
from loadgen.workload.sessions.prefixes import Ids
from loadgen.workload.sessions.reuse import SeenBlocks
from loadgen.workload.sessions.text import Count
from loadgen.workload.sessions.traces import Traces


class LogRow(NamedTuple):
    """One request of an arrival log."""

    t: float
    input_tokens: int
    output_tokens: int
    ids: Ids


@dataclass
class ArrivalLog(Traces):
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

    def trace(self, position: int, _: Count) -> Trace:
        row, hits, name = self.rows[position], self._hits[position], f"row_{position}"
        message = user_message(row.input_tokens, row.ids, self.block_size, name)
        t, output = row.t - self.rows[0].t, row.output_tokens
        # Tokens without an id cannot hit, and count among the blocks all the same.
        total = max(len(row.ids), row.input_tokens // self.block_size, 1) if self._shared else 0
        turn = Turn((position,), t, None, output, 0, (message,), hits, total, framed_blocks=hits)
        return Trace(name, self.block_size, (Stream(name, (turn,)),), self._shared)


def user_message(tokens: int, ids: Ids, block_size: int, name: str) -> Message:
    whole = min(len(ids), tokens // block_size)
    # A partial last block has an id too, so its text is shared as well.
    owner = filler_id(int(ids[whole])) if whole < len(ids) else filler_id(name)
    return Message("user", ids[:whole].tobytes(), tokens - whole * block_size, owner)
