"""Arrival logs: Mooncake, Qwen Bailian, Azure and BurstGPT. Each row is a session of one turn."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from loadgen.errors import InputError
from loadgen.files import decode
from loadgen.model import Json, Message, Stream, Trace, Turn
from loadgen.workload import fields, weka
from loadgen.workload.messages import filler_id
from loadgen.workload.prefixes import Ids
from loadgen.workload.reuse import SeenBlocks
from loadgen.workload.sources import Span

MOONCAKE_BLOCK, BAILIAN_BLOCK, PLAIN_BLOCK = 512, 16, 64
COLUMNS = {
    "timestamp": "timestamp",
    "contexttokens": "input",
    "generatedtokens": "output",
    "requesttokens": "input",
    "responsetokens": "output",
}
_HEADER = re.compile(r"^.*(?:context|request)[ _]?tokens.*$", re.IGNORECASE | re.MULTILINE)
_NO_IDS: Ids = np.empty(0, np.int64)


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

    def times(self) -> list[float]:
        return [row.t for row in self.rows]

    def peak(self, position: int) -> int:
        return self.rows[position].input_tokens + max(1, self.rows[position].output_tokens)

    def trace(self, position: int, _: Callable[[str], int]) -> Trace:
        row, hits, name = self.rows[position], self._hits[position], f"row_{position}"
        whole = min(len(row.ids), row.input_tokens // self.block_size)
        # A partial last block has an id too, so its text is shared as well.
        owner = filler_id(int(row.ids[whole])) if whole < len(row.ids) else filler_id(name)
        message = Message("user", row.ids[:whole].tobytes(), row.input_tokens - whole * self.block_size, owner)
        t, output = row.t - self.rows[0].t, max(1, row.output_tokens)
        turn = Turn((position,), t, None, output, 0, (message,), hits, len(row.ids), framed_blocks=hits)
        return Trace(name, self.block_size, (Stream(name, (turn,)),), self._shared)


def read_rows(documents: list[Span]) -> ArrivalLog:
    rows, bailian = [], False
    for span in documents:
        entry = fields.fields_of(weka.parse(span.read(), span.name, span.line or 1), span.place)
        bailian = "chat_id" in entry
        t = fields.amount(entry, "timestamp", span.place) / (1 if bailian else 1000)
        lengths = fields.count(entry, "input_length", span.place), fields.count(entry, "output_length", span.place)
        rows.append(LogRow(t, *lengths, fields.block_ids(entry, span.place)))
    return ArrivalLog(rows, BAILIAN_BLOCK if bailian else MOONCAKE_BLOCK)


def is_table(head: bytes, name: str) -> bool:
    return _HEADER.search(decode(head, name, errors="replace").text) is not None


def read_tables(spans: list[Span]) -> ArrivalLog:
    rows = [row for span in spans for row in _table(span)]
    if not rows:
        raise InputError(f"{spans[0].name}: has a header but no rows")
    return ArrivalLog(rows, PLAIN_BLOCK)


def _table(span: Span) -> list[LogRow]:
    text = decode(span.read(), span.name).text
    header = _HEADER.search(text)
    assert header is not None
    above = text.count("\n", 0, header.start())
    separator = max(",;\t|", key=header[0].count)
    reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        names = [COLUMNS.get(re.sub(r"[\W_]", "", name).lower(), "") for name in next(reader)]
        if missing := [name for name in ("timestamp", "input", "output") if name not in names]:
            raise InputError(f"{span.name}: line {above + 1}: the header has no column for the {missing[0]}")
        for cells in reader:
            entry: Json = {name: cell.strip() or None for name, cell in zip(names, cells, strict=False)}
            if any(cell.strip() for cell in cells):
                place = f"{span.name}: line {above + reader.line_num}"
                lengths = _length(entry, "input", place), _length(entry, "output", place)
                rows.append(LogRow(_seconds(entry, place), *lengths, _NO_IDS))
    except csv.Error as error:
        raise InputError(f"{span.name}: line {above + reader.line_num}: {error}") from None
    return rows


def _length(entry: Json, key: str, place: str) -> int:
    cell = entry.get(key) or ""
    if re.fullmatch(r"\d{1,3}([,.' \xa0\u202f])\d{3}(\1\d{3})*", cell):  # a count is whole, so these are thousands
        return fields.count({key: re.sub(r"\D", "", cell)}, key, place)
    return fields.count(entry, key, place)


def _seconds(entry: Json, place: str) -> float:
    cell = entry.get("timestamp") or ""
    if re.fullmatch(r"[\d.,]*", cell):
        return fields.amount({"timestamp": cell.replace(",", ".") or None}, "timestamp", place)
    try:
        moment = datetime.fromisoformat(cell.replace("/", "-"))
    except ValueError:
        raise InputError(f"{place}: the timestamp {cell!r:.40} is not seconds or YYYY-MM-DD HH:MM:SS") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
