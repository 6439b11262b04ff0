"""TraceLab's rounds: one call of Claude Code or Codex a row, with its token counts and the times of its events."""

from collections import defaultdict

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import label, moment, records, tokens, word
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.transcript import CallTimer
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall, UsageSession
from loadgen.workload.sessions.token_counts import UsageSessions

INPUT_EVENTS = ("user_message", "tool_result")
OUTPUT_EVENTS = ("reasoning", "text", "tool_call")
Events = list[tuple[float, str]]


def recognise(head: FileHead) -> bool:
    return bool(head.keys & {"prefix_tokens", "newly_append_tokens"})


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append("TraceLab rounds")
    rounds: dict[str, list[tuple[int, Events, CountedCall]]] = defaultdict(list)
    seen: set[tuple[str, str]] = set()
    for span in files:
        for row, place in records(span, reading):
            if not (session := word(row, "session_id")):
                raise InputError(f"{place}: 'session_id' is missing")
            call, key = _untimed(row, place, reading), (session, word(row, "round_id") or place)
            if not call.input_tokens:
                reading.counter("round(s) count no input tokens, and are left out", place)
            elif key in seen:
                reading.counter("round(s) are copies, and are played once", place)
            else:
                seen.add(key)
                rounds[label(session)].append((tokens(row, "round_index", place), _events(row, place), call))
    return UsageSessions([UsageSession(name, _timed(its, reading)) for name, its in rounds.items()], reading)


def _untimed(row: Json, place: str, reading: Reading) -> CountedCall:
    for key in ("prefix_tokens", "newly_append_tokens", "output_tokens"):
        if key not in row:
            raise InputError(f"{place}: '{key}' is missing")
    prefix = tokens(row, "prefix_tokens", place)
    total = prefix + tokens(row, "newly_append_tokens", place)
    if total > MAX_TOKENS:
        raise InputError(f"{place}: over the limit of {MAX_TOKENS:,} tokens in a request")
    if tokens(row, "input_tokens_total", place) not in (0, total):
        reading.counter("round(s) have an 'input_tokens_total' that is not their two parts' sum, which is used", place)
    return CountedCall(0.0, 0.0, total, prefix, tokens(row, "output_tokens", place), place, word(row, "model"))


def _events(row: Json, place: str) -> Events:
    listed = row.get("timing_events")
    events = map(part, listed if isinstance(listed, list) else [])
    return [(moment(e, "timestamp", place), word(e, "event_type").lower()) for e in events if e.get("timestamp")]


def _timed(rounds: list[tuple[int, Events, CountedCall]], reading: Reading) -> list[CountedCall]:
    rounds.sort(key=lambda each: each[0])
    timer, calls = CallTimer(), []
    now = next((events[0][0] for _, events, _ in rounds if events), 0.0)
    for _, events, call in rounds:
        if not events:
            reading.counter("round(s) have no 'timing_events', and follow the last at once", call.place)
        for now, kind in events:
            if kind in INPUT_EVENTS:
                timer.input(now)
            elif kind in OUTPUT_EVENTS:
                timer.output(now)
        start, end = timer.finish(now)
        calls.append(call._replace(start=start, end=end))
    return calls


FORMAT = Format("TraceLab", recognise, read)
