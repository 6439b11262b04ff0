"""OpenTelemetry spans, as OTLP's JSON or in the plainer forms that exporters write."""

from collections.abc import Iterator
from typing import Any

from loadgen.base.model import Json
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import flattened, plain_keys, rows, word
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.spans import TracedSpan, read_spans
from loadgen.workload.parsing.traced_calls import CallId
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.traces import Traces

KEYS = {"spans", "resourcespans", "batches", "spanid", "attributes"}
NESTED_LISTS = ("resourcespans", "batches", "scopespans", "instrumentationlibraryspans", "spans")


def recognise(head: FileHead) -> bool:
    return head.is_json and bool(head.row_keys & KEYS)


def read(files: list[Span], reading: Reading) -> Traces:
    return read_spans(
        (span for row, place in rows(files, reading) for span in spans_in(row, place)), FORMAT.name, reading
    )


def spans_in(document: Json, place: str, trace: str = "") -> Iterator[TracedSpan]:
    """A list of spans that has a `trace_id` of its own is one trace, whatever they say."""
    entry = plain_keys(document)
    if key := next((key for key in NESTED_LISTS if key in entry), None):
        for index, item in enumerate(entry[key] if isinstance(entry[key], list) else []):
            yield from spans_in(part(item), f"{place}: {key}[{index}]", word(entry, "traceid"))
        return
    ids = plain_keys(entry.get("context")) | entry
    status = plain_keys(entry.get("status")) | entry
    code = (word(status, "code") or word(status, "statuscode")).lower()
    parent = word(ids, "parentspanid") or word(ids, "parentid")
    call_id = CallId(trace or word(ids, "traceid"), word(ids, "spanid") or place, parent)
    start, end = (entry.get(f"{edge}timeunixnano") or entry.get(f"{edge}time") for edge in ("start", "end"))
    attributes = flattened(_attributes(entry.get("attributes")))
    yield TracedSpan(call_id, place, start, end, code == "2" or code.endswith("error"), attributes)


def _attributes(raw: Any) -> Json:
    if not isinstance(raw, list):
        return part(raw)
    return {word(pair, "key").lower(): _value(pair.get("value")) for pair in map(part, raw)}


def _value(typed: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    kind, value = next(iter(plain_keys(typed).items()), ("", typed))
    items = part(value).get("values")
    if kind == "arrayvalue":
        return [_value(item) for item in items] if isinstance(items, list) else []
    return _attributes(items) if kind == "kvlistvalue" else value


FORMAT = Format("OpenTelemetry", recognise, read)
