"""Langfuse's observations: a trace's download, a page of its API, or an export. They are played by counts."""

import sys
from collections.abc import Iterator

from loadgen.base.model import Json
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import (
    decoded,
    hashed,
    items,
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
    estimated_tokens,
)
from loadgen.workload.parsing.usage import UsageReader
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.text import UNANSWERED_TOKENS
from loadgen.workload.sessions.traces import Traces

OLDER_COUNT_KEYS = {"input": ("inputusage", "prompttokens"), "output": ("outputusage", "completiontokens")}


def recognise(head: FileHead) -> bool:
    keys = head.row_keys
    return "observations" in keys or (keys >= {"traceid", "type", "starttime"} and "spanid" not in keys)


def read(files: list[Span], reading: Reading) -> Traces:
    calls, usage = TracedCalls(reading, hashed), UsageReader()  # a session's id is often made from a user's
    for entry, session, place in _observations(files, reading):
        span = CallId(word(entry, "traceid"), word(entry, "id") or place, word(entry, "parentobservationid"))
        calls.note(span, session)
        if word(entry, "type").lower() != "generation":
            continue
        model = sys.intern(word(entry, "model") or word(entry, "providedmodelname"))
        counts = usage.read(_usage(entry), place, model)
        if word(entry, "level").lower() == "error":
            reading.counter("generation(s) failed, and are left out", place)
        elif not (counts.input_tokens or entry.get("input")):
            reading.counter("generation(s) have neither input nor token counts, and are left out", place)
        else:
            start = moment(entry, "starttime", place)
            end = moment_if_any(entry, "endtime", place) or start
            prompt_tokens = 0 if counts.input_tokens else estimated_tokens(decoded(entry.get("input")))
            reply_tokens = estimated_tokens(decoded(entry.get("output"))) or UNANSWERED_TOKENS
            calls.add(span, session, counted_call(start, end, counts, prompt_tokens, reply_tokens, place, model))
    reading.facts.append("Langfuse generations")
    return by_counts(calls.sessions(), reading)


def _observations(files: list[Span], reading: Reading) -> Iterator[tuple[Json, str, str]]:
    """Each with its session and its place."""
    for row, place in rows(files, reading):
        trace = plain_keys(row.get("trace")) | plain_keys(row)
        session = word(trace, "sessionid") or word(trace, "tracesessionid")
        if "observations" not in trace:
            yield trace, session, place
        for index, each in enumerate(items(trace.get("observations"))):
            yield plain_keys(each), session, f"{place}: observations[{index}]"


def _usage(entry: Json) -> Json:
    if details := part(decoded(entry.get("usagedetails"))) or part(decoded(entry.get("usage"))):
        return details
    return {name: entry.get(first) or entry.get(second) for name, (first, second) in OLDER_COUNT_KEYS.items()}


FORMAT = Format("Langfuse", recognise, read)
