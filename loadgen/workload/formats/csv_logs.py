"""Arrival logs as CSV: Azure and BurstGPT."""

import csv
import io
import re
from collections.abc import Iterator

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.files import decode
from loadgen.base.model import Json
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.sources import Span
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
_HEADER = re.compile(r"^.*(?:context|request)[ _]?tokens.*$", re.IGNORECASE | re.MULTILINE)
_NO_IDS: Ids = np.empty(0, np.int64)


def recognise(head: FileHead) -> bool:
    return not head.is_json and _HEADER.search(decode(head.data, head.span.name, errors="replace").text) is not None


def read(files: list[Span], reading: Reading) -> ArrivalLog:
    stamps, lengths = [], []
    burstgpt = False
    for span in files:
        for entry, place, burstgpt in _rows(span):
            stamp = fields.timestamp(entry, place)
            prompt, reply = _length(entry, "input", place), _length(entry, "output", place)
            if burstgpt and not reply:
                reading.counter("row(s) with 0 response tokens are failed requests, and are left out", place)
                continue
            if entry.get("session"):
                reading.counter("row(s) have a session id, which is not used: they share no prefix", place)
            stamps.append(stamp)
            lengths.append((prompt, fields.output_tokens(reply, place, reading)))
    if not stamps:
        raise InputError(f"{files[0].name}: has a header but no rows to replay")
    reading.facts.append("BurstGPT arrivals" if burstgpt else "Azure arrivals")
    times = stamps_in_seconds(stamps, "s", reading)
    return ArrivalLog([LogRow(t, *pair, _NO_IDS) for t, pair in zip(times, lengths, strict=True)], BLOCK)


def _rows(span: Span) -> Iterator[tuple[Json, str, bool]]:
    """Each row's cells and place, and whether the header is BurstGPT's."""
    text = decode(span.read(), span.name).text
    header = _HEADER.search(text)
    assert header is not None
    above = text.count("\n", 0, header.start())
    separator = max(",;\t|", key=header[0].count)
    reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=separator, skipinitialspace=True)
    try:
        titles = [re.sub(r"[\W_]", "", title).lower() for title in next(reader)]
        names = [COLUMNS.get(title, "") for title in titles]
        if missing := [name for name in ("timestamp", "input", "output") if name not in names]:
            raise InputError(f"{span.name}: line {above + 1}: the header has no column for the {missing[0]}")
        for cells in reader:
            entry: Json = {name: cell.strip() or None for name, cell in zip(names, cells, strict=False)}
            if any(cell.strip() for cell in cells):
                yield entry, f"{span.name}: line {above + reader.line_num}", "responsetokens" in titles
    except csv.Error as error:
        raise InputError(f"{span.name}: line {above + reader.line_num}: {error}") from None


def _length(entry: Json, key: str, place: str) -> int:
    cell = entry.get(key) or ""
    if re.fullmatch(r"\d{1,3}([,.' \xa0\u202f])\d{3}(\1\d{3})*", cell):  # a count is whole, so these are thousands
        return fields.count({key: re.sub(r"\D", "", cell)}, key, place)
    return fields.count(entry, key, place)


FORMAT = Format("Azure, BurstGPT", recognise, read)
