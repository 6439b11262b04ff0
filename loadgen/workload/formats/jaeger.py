"""Jaeger's JSON, as its API and its page's download give it."""

import re
from collections.abc import Iterator

from loadgen.base.model import Json
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import (
    items,
    quantity,
    rows,
    word,
)
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.spans import TracedSpan, read_spans
from loadgen.workload.parsing.traced_calls import CallId
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.traces import Traces


def recognise(head: FileHead) -> bool:
    return bool(head.row_keys & {"spans", "spanid"}) and re.search(rb'(?i)"operationName"\s*:', head.data) is not None


def read(files: list[Span], reading: Reading) -> Traces:
    return read_spans(_spans(files, reading), FORMAT.name, reading)


def _spans(files: list[Span], reading: Reading) -> Iterator[TracedSpan]:
    for row, place in rows(files, reading):
        if "spans" in row:
            yield from (_span(each, f"{place}: spans[{index}]") for index, each in enumerate(items(row["spans"])))
        else:
            yield _span(row, place)


def _span(entry: Json, place: str) -> TracedSpan:
    tags = {word(tag, "key").lower(): tag.get("value") for tag in items(entry.get("tags"))}
    parent = next((word(each, "spanid") for each in items(entry.get("references"))), word(entry, "parentspanid"))
    call_id = CallId(word(entry, "traceid"), word(entry, "spanid") or place, parent)
    start_us = quantity(entry, "starttime", place)
    end_us = start_us + quantity(entry, "duration", place)
    failed = tags.get("error") in (True, "true") or word(tags, "otel.status_code").lower() == "error"
    return TracedSpan(call_id, place, start_us, end_us, failed, tags)


FORMAT = Format("Jaeger", recognise, read)
