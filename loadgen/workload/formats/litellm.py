"""LiteLLM's spend logs, as JSON or CSV. Only times, counts and a hash of the session are taken from a row."""

import re
import sys

from loadgen.base.model import Json
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import (
    decoded,
    flattened,
    hashed,
    moment,
    moment_if_any,
    plain_keys,
    rows,
    word,
)
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.traced_calls import CallId, TracedCalls, by_counts
from loadgen.workload.parsing.transcript import (
    counted_call,
)
from loadgen.workload.parsing.usage import UsageReader
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.traces import Traces

CHAT_CALL_TYPES = re.compile(r"completion|responses|messages|generate_content|pass_?through|^$")
COUNT_KEYS = ("prompt_tokens", "completion_tokens", "total_tokens")


def recognise(head: FileHead) -> bool:
    return "starttime" in head.row_keys and bool(
        head.row_keys & {"spend", "calltype"} or head.row_keys >= {"requestid", "prompttokens"}
    )


def read(files: list[Span], reading: Reading) -> Traces:
    calls, usage = TracedCalls(reading, hashed), UsageReader()  # a session's id is often made from a user's
    for row, place in rows(files, reading):
        entry = plain_keys(row)
        model = sys.intern(word(entry, "modelgroup") or word(entry, "model"))
        if cause := _not_played(entry):
            reading.counter(f"row(s) {cause}, and are left out", place)
        elif not (counts := usage.read(_usage(entry, place, reading), place, model)).input_tokens:
            reading.counter("row(s) count no input tokens, and are left out", place)
        else:
            start = moment(entry, "starttime", place)
            end = moment_if_any(entry, "endtime", place) or start
            span = CallId("", word(entry, "requestid") or word(entry, "id") or place)
            session = word(entry, "sessionid") or word(entry, "traceid")
            calls.add(span, session, counted_call(start, end, counts, 0, 1, place, model))
    reading.facts.append("LiteLLM spend logs")
    return by_counts(calls.sessions(), reading)


def _not_played(entry: Json) -> str | None:
    if not CHAT_CALL_TYPES.search(word(entry, "calltype").lower()):
        return "are no chat calls"
    if word(entry, "status").lower() == "failure":
        return "failed"
    return "were answered from LiteLLM's own cache" if word(entry, "cachehit").lower() == "true" else None


def _usage(entry: Json, place: str, reading: Reading) -> Json:
    """The cache is counted only in `metadata`."""
    if isinstance(metadata := decoded(entry.get("metadata")), str) and metadata:
        reading.counter("row(s) have 'metadata' that is no JSON, so their cache counts are lost", place)
    metadata = part(metadata)
    details = flattened(metadata.get("additional_usage_values")) | flattened(metadata.get("usage_object"))
    return details | {key: value for key in COUNT_KEYS if (value := entry.get(key.replace("_", "")))}


FORMAT = Format("LiteLLM spend logs", recognise, read)
