"""The records and fields of logs that hold private text. No message from here quotes a value."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import orjson

from loadgen.base.errors import InputError
from loadgen.base.files import MB
from loadgen.base.model import Json
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.sources import CHUNK, MAX_TRACE_BYTES, Span
from loadgen.workload.parsing.times import SECONDS_IN, epoch_unit
from loadgen.workload.read_options import Reading

_INDENTED = re.compile(rb"^\{\r?\n.*?(?:^\}|\Z)", re.MULTILINE | re.DOTALL)


def records(span: Span, reading: Reading) -> Iterator[tuple[Json, str]]:
    """Each object and its place. A log that is still being written may have a broken line, which is only counted."""
    for value, place in _values(span):
        if isinstance(value, dict):
            yield part(value), place
        else:
            reading.counter("record(s) are not JSON objects, and are skipped", place)


def _values(span: Span) -> Iterator[tuple[Any, str]]:
    """From lines, from a list, or from indented objects one after another."""
    head = span.read(0, 4096).lstrip()
    if head.startswith(b"["):
        if not isinstance(items := _parsed(span.read()), list):
            raise InputError(f"{span.name}: not valid JSON")
        yield from ((item, f"{span.name}[{index}]") for index, item in enumerate(items))
    elif re.match(rb"#|\{\s*\n", head):
        data, line, counted = span.read(), 1, 0
        if (whole := _parsed(data)) is not None:
            yield whole, span.name
            return
        for found in _INDENTED.finditer(data):
            line, counted = line + data.count(b"\n", counted, found.start()), found.start()
            yield _parsed(found[0]), f"{span.name}: line {line}"
    else:
        lines = enumerate(_lines(span), 1)
        yield from ((_parsed(text), f"{span.name}: line {number}") for number, text in lines if text.strip())


def _lines(span: Span) -> Iterator[bytes]:
    """In one pass, since a folder of logs can hold gigabytes."""
    begun: list[bytes] = []
    for chunk in span.chunks():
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


def part(value: Any) -> Json:
    """An object with its keys in lower case; empty if this is anything else."""
    return fields.fields_of(value, "") if isinstance(value, dict) else {}


def word(entry: Json, key: str) -> str:
    value = entry.get(key)
    return str(value) if isinstance(value, str | int) else ""


def tokens(entry: Json, key: str, place: str) -> int:
    """0 if it is missing."""
    try:
        return fields.count(entry, key, place, default=0)
    except InputError:
        raise InputError(f"{place}: '{key}' must be a whole number from 0 to {MAX_TOKENS:,}") from None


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
