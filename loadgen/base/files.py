"""Files in and out: text as people save it, JSON, CSV, whole writes, and the data that ships with loadgen."""

import csv
import hashlib
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import orjson
import webencodings

from loadgen.base.errors import InputError
from loadgen.base.model import Json

MB = 1 << 20
_CSV_BATCH_ROWS = 1000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class Decoded(NamedTuple):
    """Text, and the encoding that its bytes were in."""

    text: str  # with no byte-order mark, and every line ending as a newline
    encoding: str  # utf-8, utf-16le or utf-16be


def bundled(name: str) -> Path:
    """A data folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def user_path(text: str) -> Path:
    """A path as a user gave it, with a leading `~` expanded."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"{text}: no home folder is known for {text.partition('/')[0]}") from None


def read_text(path: Path, limit_bytes: int) -> str:
    """The file's text with any byte-order mark removed and every line ending as a newline."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise InputError(f"{path}: larger than the limit of {limit_bytes // MB} MB")
    return decode(data, str(path)).text


def decode(data: bytes, place: str, errors: Literal["strict", "replace"] = "strict") -> Decoded:
    """The one place where a file's bytes become text: as its byte-order mark says, or else as UTF-8."""
    try:
        text, encoding = webencodings.decode(data, webencodings.UTF8, errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{place}: line {line}: not UTF-8 text; save the file as UTF-8") from None
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), encoding.name)


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def parse_json(data: bytes | str, place: str, first_line: int = 1) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        where = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{place}: {where}: not valid JSON ({error.msg})") from None


def plain(text: object, limit: int = 2000) -> str:
    """Someone else's text as one line that cannot steer a terminal."""
    line = _CONTROL.sub(" ", str(text))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """Write atomically: readers see the old file or the new one, never half."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, data: object) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    write_whole(path, [orjson.dumps(data, option=options)])


def _without_formula(cell: object) -> object:
    """Put a quote before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))):
        return f"'{cell}"
    return cell


def csv_rows(rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """CSV in chunks, for `write_whole`."""
    rows = iter(rows)
    while batch := list(itertools.islice(rows, _CSV_BATCH_ROWS)):
        text = io.StringIO()
        csv.writer(text).writerows([map(_without_formula, row) for row in batch])
        yield text.getvalue().encode()


def csv_lines(items: Iterable[Json]) -> Iterator[bytes]:
    """CSV of mappings. The first one's keys are the header."""

    def rows() -> Iterator[Sequence[object]]:
        head: list[str] = []
        for item in items:
            if not head:
                head = list(item)
                yield head
            yield [item.get(key) for key in head]

    return csv_rows(rows())
