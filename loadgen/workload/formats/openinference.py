"""OpenInference spans as Phoenix exports them: from its API, or a row a span with dotted columns.

Within OTLP or Jaeger files they are read by those formats.
"""

from loadgen.base.model import Json
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import decoded, flattened, plain_keys, rows, word
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.spans import TracedSpan, read_spans
from loadgen.workload.parsing.traced_calls import CallId
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.traces import Traces


def recognise(head: FileHead) -> bool:
    return "spankind" in head.row_keys and "starttime" in head.row_keys


def read(files: list[Span], reading: Reading) -> Traces:
    return read_spans((_span(row, place) for row, place in rows(files, reading)), FORMAT.name, reading)


def _span(row: Json, place: str) -> TracedSpan:
    flat = flattened(row | {"attributes": decoded(row.get("attributes"))})
    attributes = {key.removeprefix("attributes."): flat[key] for key in flat if key.startswith("attributes.")}
    entry = plain_keys({key.removeprefix("context."): value for key, value in flat.items()})
    if word(entry, "spankind").lower() not in ("", "unknown", "internal", "client"):
        attributes["openinference.span.kind"] = entry["spankind"]
    call_id = CallId(word(entry, "traceid"), word(entry, "spanid") or place, word(entry, "parentid"))
    failed = (word(entry, "statuscode") or word(entry, "status.statuscode")).lower().endswith("error")
    return TracedSpan(call_id, place, entry.get("starttime"), entry.get("endtime"), failed, attributes)


FORMAT = Format("OpenInference", recognise, read)
