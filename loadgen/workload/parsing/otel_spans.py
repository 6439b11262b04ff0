"""OpenTelemetry spans, out of OTLP's JSON or the plainer forms that exporters write."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from loadgen.base.model import Json
from loadgen.workload.parsing.log_records import part, word

NESTED_LISTS = ("resourcespans", "batches", "scopespans", "instrumentationlibraryspans", "spans")


class OtelSpan(NamedTuple):
    """One span."""

    place: str
    trace: str
    id: str
    parent: str
    failed: bool
    attributes: Json  # with their names in lower case
    entry: Json  # the span itself, with its keys in lower case and without underscores


def spans_in(document: Json, place: str, trace: str = "") -> Iterator[OtelSpan]:
    """A list of spans that has a `trace_id` of its own is one trace, whatever they say."""
    entry = _plain_keys(document)
    if key := next((key for key in NESTED_LISTS if key in entry), None):
        for index, item in enumerate(entry[key] if isinstance(entry[key], list) else []):
            yield from spans_in(part(item), f"{place}: {key}[{index}]", word(entry, "traceid"))
        return
    ids = _plain_keys(entry.get("context")) | entry
    status = _plain_keys(entry.get("status"))
    code = (word(status, "code") or word(status, "statuscode")).lower()
    attributes = _attributes(entry.get("attributes"))
    failed = code == "2" or code.endswith("error") or bool(attributes.get("error.type"))
    parent = word(ids, "parentspanid") or word(ids, "parentid")
    yield OtelSpan(
        place, trace or word(ids, "traceid"), word(ids, "spanid") or place, parent, failed, attributes, entry
    )


def _plain_keys(value: Any) -> Json:
    return {key.replace("_", ""): item for key, item in part(value).items()}


def _attributes(raw: Any) -> Json:
    if not isinstance(raw, list):
        return part(raw)
    return {word(pair, "key").lower(): _value(pair.get("value")) for pair in map(part, raw)}


def _value(typed: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    kind, value = next(iter(_plain_keys(typed).items()), ("", typed))
    items = part(value).get("values")
    if kind == "arrayvalue":
        return [_value(item) for item in items] if isinstance(items, list) else []
    return _attributes(items) if kind == "kvlistvalue" else value
