"""The records and fields of logs that hold private text. No message from here quotes a value."""

import csv
import hashlib
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
import orjson

from loadgen.base.errors import InputError
from loadgen.base.files import MB
from loadgen.base.model import Json
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.sources import CHUNK, MAX_TRACE_BYTES, Span
from loadgen.workload.parsing.times import SECONDS_IN, epoch_unit
from loadgen.workload.read_options import Reading

_INDENTED = re.compile(rb"^\{\r?\n.*?(?:^\}|\Z)", re.MULTILINE | re.DOTALL)


def records(span: Span, reading: Reading) -> Iterator[tuple[Json, str]]:
    """Each object and its place. A log that is still being written may have a broken line, which is only counted."""
    for value, place in _values(span, reading):
        if isinstance(value, dict):
            yield part(value), place
        else:
            reading.counter("record(s) are not JSON objects, and are skipped", place)


def rows(files: list[Span], reading: Reading) -> Iterator[tuple[Json, str]]:
    """The records of all the files. A page of an API's answer stands for the rows under its `data`."""
    for record, place in (each for file in files for each in records(file, reading)):
        if isinstance(record.get("data"), list):
            yield from ((row, f"{place}: data[{index}]") for index, row in enumerate(items(record["data"])))
        else:
            yield record, place


def _values(span: Span, reading: Reading) -> Iterator[tuple[Any, str]]:
    """From lines, from a list, from indented objects one after another, or from a table."""
    head = span.read(0, 4096).lstrip()
    if head.startswith(b"["):
        yield from ((item, f"{span.name}[{index}]") for index, item in enumerate(_list_items(span)))
        reading.advance(span.size)
    elif re.match(rb"#|=|\{\s*\n", head):
        data, line, counted = span.read(), 1, 0
        reading.advance(span.size)
        if (whole := _parsed(data)) is not None:
            yield whole, span.name
            return
        for found in _INDENTED.finditer(data):
            line, counted = line + data.count(b"\n", counted, found.start()), found.start()
            yield _parsed(found[0]), f"{span.name}: line {line}"
    elif head and not head.startswith(b"{"):
        yield from _table_rows(span, separator_of(head.partition(b"\n")[0].decode(errors="replace")), reading)
    else:
        lines = enumerate(_lines(span, reading), 1)
        yield from ((_parsed(text), f"{span.name}: line {number}") for number, text in lines if text.strip())


def _list_items(span: Span) -> Iterator[Any]:
    """Parsed one by one, since a whole list takes several times its size."""
    try:
        return (_parsed(bytes(item)) for item in msgspec.json.decode(span.read(), type=list[msgspec.Raw]))
    except (msgspec.DecodeError, RecursionError):
        if not isinstance(whole := _parsed(span.read()), list):
            raise InputError(f"{span.name}: not valid JSON; is it cut short?") from None
        return iter(whole)


def separator_of(header: str) -> str:
    return max(",;\t|", key=header.count)


def _table_rows(span: Span, separator: str, reading: Reading) -> Iterator[tuple[Json, str]]:
    csv.field_size_limit(MAX_TRACE_BYTES)  # a cell may hold a whole prompt
    lines = (line.decode(errors="replace") + "\n" for line in _lines(span, reading))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        titles = next(filter(any, reader), [])
        for cells in filter(any, reader):
            row = {title: cell.strip() or None for title, cell in zip(titles, cells, strict=False)}
            yield row, f"{span.name}: line {reader.line_num}"
    except csv.Error as error:
        raise InputError(f"{span.name}: line {reader.line_num}: {error}") from None


def _lines(span: Span, reading: Reading) -> Iterator[bytes]:
    """In one pass, since a folder of logs can hold gigabytes."""
    begun: list[bytes] = []
    for chunk in span.chunks():
        reading.advance(len(chunk))
        *ended, rest = chunk.split(b"\n")
        for end in ended:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)
        if len(begun) * CHUNK > MAX_TRACE_BYTES:
            raise InputError(f"{span.name}: a line is over the limit of {MAX_TRACE_BYTES // MB} MB")
    yield b"".join(begun)


def _parsed(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        try:  # JavaScript writes half a surrogate pair where it cuts a string short
            return json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None


def word(entry: Json, key: str) -> str:
    value = entry.get(key)
    return str(value).strip() if isinstance(value, str | int) else ""


def tokens(entry: Json, key: str, place: str) -> int:
    """0 if it is missing."""
    try:
        return fields.count(entry, key, place, default=0)
    except InputError:
        raise InputError(f"{place}: '{key}' must be a whole number from 0 to {MAX_TOKENS:,}, in plain digits") from None


def quantity(entry: Json, key: str, place: str) -> float:
    """0 if it is missing."""
    try:
        return max(0.0, fields.amount(entry, key, place, default=0.0))
    except InputError:
        raise InputError(f"{place}: '{key}' must be a number") from None


def moment(entry: Json, key: str, place: str) -> float:
    """Seconds since the epoch, from a date or from an epoch time in any unit."""
    try:
        stamp = fields.timestamp({"timestamp": entry.get(key)}, place)
    except InputError:
        stamp = 0.0
    if isinstance(stamp, datetime):
        if 0 <= (seconds := (stamp - datetime.fromtimestamp(0, UTC)).total_seconds()) < fields.MAX_TIME_S:
            return seconds
    elif unit := epoch_unit(stamp):
        return stamp * SECONDS_IN[unit]
    raise InputError(f"{place}: '{key}' must be a date or an epoch time")


def label(value: object) -> str:
    """An id as it may be stored. Whatever could be someone's words is hashed."""
    text = str(value)
    if re.fullmatch(r"[\w:.-]{1,100}", text, re.ASCII):
        return text
    return hashed(text)


def hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def items(value: Any) -> list[Json]:
    """The objects in a list; none if this is anything else."""
    return [part(item) for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def plain_keys(value: Any) -> Json:
    """An object with its keys in lower case and without separators, since exporters spell them in many ways."""
    return {key.replace("_", "").replace(" ", ""): item for key, item in part(value).items()}


def decoded(value: Any) -> Any:
    """Where fields cannot nest, they hold JSON in a string."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        parsed = _parsed(value.encode(errors="replace"))
        return value if parsed is None else parsed
    return value


def flattened(value: Any, prefix: str = "") -> Json:
    """Nested objects as one, with dots between the parts of each name."""
    flat: Json = {}
    left = [(prefix, value)]
    while left:
        name, item = left.pop()
        for key, each in part(item).items():
            if isinstance(each, dict):
                left.append((f"{name}{key}.", each))
            else:
                flat[name + key] = each
    return flat


def moment_if_any(entry: Json, key: str, place: str) -> float | None:
    return moment(entry, key, place) if entry.get(key) else None
