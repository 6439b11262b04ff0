"""Arrival logs as CSV: Azure and BurstGPT."""

import csv
import io
import re
from typing import NamedTuple

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.files import decode
from loadgen.base.model import Json
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import separator_of
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.table_numbers import NumberColumn, is_number, read_numbers
from loadgen.workload.parsing.times import stamps_in_seconds
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.arrivals import ArrivalLog, LogRow
from loadgen.workload.sessions.prefixes import Ids
from loadgen.workload.sessions.text import BLOCK

COLUMNS = {
    "timestamp": "timestamp",
    "contexttokens": "input",
    "generatedtokens": "output",
    "requesttokens": "input",
    "responsetokens": "output",
    "sessionid": "session",
}
NEEDED = ("timestamp", "input", "output")
_HEADER = re.compile(r"^.*(?:context|request)[ _]?tokens.*$", re.IGNORECASE | re.MULTILINE)
_NO_IDS: Ids = np.empty(0, np.int64)


class _Table(NamedTuple):
    rows: list[Json]
    places: list[str]
    separator: str
    burstgpt: bool


def recognise(head: FileHead) -> bool:
    return not head.is_json and _HEADER.search(decode(head.data, head.span.name, errors="replace").text) is not None


def read(files: list[Span], reading: Reading) -> ArrivalLog:
    stamps, lengths = [], []
    for span in files:
        table = _table(span)
        for entry, place in zip(_with_numbers(table), table.places, strict=True):
            stamp = fields.timestamp(entry, place)
            prompt, reply = fields.count(entry, "input", place), fields.count(entry, "output", place)
            if table.burstgpt and not reply:
                reading.counter("row(s) with 0 response tokens are failed requests, and are left out", place)
                continue
            if entry.get("session"):
                reading.counter("row(s) have a session id, which is not used: they share no prefix", place)
            stamps.append(stamp)
            lengths.append((prompt, fields.output_tokens(reply, place, reading)))
    if not stamps:
        raise InputError(f"{files[0].name}: has a header but no rows to replay")
    reading.facts.append("BurstGPT arrivals" if table.burstgpt else "Azure arrivals")
    times = stamps_in_seconds(stamps, "s", reading)
    return ArrivalLog([LogRow(t, *pair, _NO_IDS) for t, pair in zip(times, lengths, strict=True)], BLOCK)


def _table(span: Span) -> _Table:
    text = decode(span.read(), span.name).text
    header = _HEADER.search(text)
    assert header is not None
    above, separator = text.count("\n", 0, header.start()), separator_of(header[0])
    reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=separator, skipinitialspace=True)
    try:
        titles = [re.sub(r"[\W_]", "", title).lower() for title in next(reader)]
        names = [COLUMNS.get(title, "") for title in titles]
        if missing := [name for name in NEEDED if name not in names]:
            raise InputError(f"{span.name}: line {above + 1}: the header has no column for the {missing[0]}")
        table = _Table([], [], separator, "responsetokens" in titles)
        for cells in ([cell.strip() for cell in row] for row in reader):
            if not any(cells):
                continue
            entry, place = dict(zip(names, cells, strict=False)), f"{span.name}: line {above + reader.line_num}"
            if any(cells[len(names) :]):
                raise InputError(f"{place}: has more cells than the header; does a number hold a {separator!r}?")
            if missing := [name for name in NEEDED if not entry.get(name)]:
                raise InputError(f"{place}: '{missing[0]}' is missing")
            table.rows.append(entry)
            table.places.append(place)
    except csv.Error as error:
        raise InputError(f"{span.name}: line {above + reader.line_num}: {error}") from None
    return table


def _with_numbers(table: _Table) -> list[Json]:
    """The timestamps stay text if they are dates."""
    names = NEEDED if table.rows and is_number(table.rows[0]["timestamp"]) else NEEDED[1:]
    columns = [NumberColumn(name, [row[name] for row in table.rows], name != "timestamp") for name in names]
    for name, values in zip(names, read_numbers(columns, table.places, table.separator), strict=True):
        for row, value in zip(table.rows, values, strict=True):
            row[name] = value
    return table.rows


FORMAT = Format("Azure, BurstGPT", recognise, read)
