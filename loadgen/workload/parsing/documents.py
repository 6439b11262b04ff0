"""The JSON documents in trace files: whole files, their lines, or the items of a list. A broken one is refused."""

import json
from collections.abc import Iterator
from typing import Any

import orjson

from loadgen.base.errors import InputError
from loadgen.base.files import parse_json
from loadgen.base.model import Json
from loadgen.workload.parsing.fields import fields_of
from loadgen.workload.parsing.sources import HEAD_BYTES, Span, Spool


def objects(files: list[Span]) -> Iterator[tuple[Json, str]]:
    """Each document and its place."""
    return ((fields_of(parse(span), span.place), span.place) for span in find_documents(files))


def parse(document: Span) -> Any:
    data = document.read()
    try:
        return parse_json(data, document.name, document.line or 1)
    except InputError:
        if b"NaN" in data or b"Infinity" in data:  # not JSON, but Python's own writer leaves them in
            try:
                return json.loads(data)
            except (ValueError, RecursionError):
                pass
        raise


def find_documents(files: list[Span]) -> list[Span]:
    documents = [document for span in files for document in _documents(span, alone=len(files) == 1)]
    for document in documents:
        if _last_byte(document) != b"}":  # cut short: say so now, not an hour into the run
            parse(document)
    return documents


def _documents(span: Span, alone: bool) -> list[Span]:
    """One span for each JSON object: the file, its lines, or the items of its list."""
    if span.read(0, HEAD_BYTES).lstrip().startswith(b"["):
        spool = Spool()
        return [spool.add(f"{span.name}[{index}]", orjson.dumps(item)) for index, item in enumerate(parse(span))]
    if not alone and span.name.lower().endswith(".json"):
        return [span]
    lines = span.lines()
    first = next(lines)
    rest = list(lines) if _last_byte(first) == b"}" else []
    return [first, *rest] if rest and rest[0].read(0, 4096).lstrip().startswith(b"{") else [span]


def _last_byte(span: Span) -> bytes:
    return span.read(max(0, span.size - 4096)).rstrip()[-1:]
