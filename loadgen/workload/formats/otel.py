"""Sessions from the model calls among OpenTelemetry GenAI spans: with their text if all have it, else by counts."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import orjson

from loadgen.base.errors import InputError
from loadgen.base.model import Json, Stream
from loadgen.workload.parsing.chat_text import read_chat, with_one_system_message
from loadgen.workload.parsing.fields import output_tokens
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import moment, part, records, tokens, word
from loadgen.workload.parsing.otel_spans import OtelSpan, spans_in
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.arrivals import ArrivalLog, LogRow
from loadgen.workload.sessions.branches import Branch, BranchedSessions, TextRequest
from loadgen.workload.sessions.chains import SLACK_S, RecordedCall
from loadgen.workload.sessions.text import BLOCK, UNANSWERED_TOKENS, Said, rough_count
from loadgen.workload.sessions.token_counts import CountedCall, UsageSession, UsageSessions, label
from loadgen.workload.sessions.waits import find_waits

KEYS = {"spans", "resourcespans", "resource_spans", "batches", "span_id", "spanid", "attributes"}
OPERATIONS = ("chat", "text_completion", "generate_content")
SESSION_KEYS = ("gen_ai.conversation.id", "session.id")
INPUT_KEYS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
OUTPUT_KEYS = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
CACHED_KEYS = ("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens")
WRITTEN_KEYS = ("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens")
_NO_IDS = np.empty(0, np.int64)


class _Call(NamedTuple):
    position: int
    usage: CountedCall  # a count that the span does not state is 0
    chat: list[Said]
    reply: str


def recognise(head: FileHead) -> bool:
    return bool(head.keys & KEYS)


def read(files: list[Span], reading: Reading) -> BranchedSessions | UsageSessions | ArrivalLog:
    try:
        spans = [span for file in files for top, place in records(file, reading) for span in spans_in(top, place)]
        sessions = _calls_by_session(spans, reading)
    except RecursionError:
        raise InputError(f"{reading.source}: nested too deeply") from None
    if not (calls := [call for session in sessions.values() for call in session]):
        raise InputError(f"{reading.source}: no span is a model call with 'gen_ai.input.messages' or '{INPUT_KEYS[0]}'")
    reading.facts.append(f"OpenTelemetry spans, of which {len(calls):,} of {len(spans):,} are model calls")
    counted = all(call.usage.input_tokens for call in calls)
    if all(call.chat for call in calls) and not (counted and reading.options.log_prefix):
        reading.facts.append("with their text")
        for call in calls:
            if call.usage.input_tokens > 2 * sum(rough_count(said.text) for said in call.chat):
                remedy = "; --log-prefix history plays the counts instead" if counted else ""
                reading.counter(f"span(s) count over twice the tokens that their text has{remedy}", call.usage.place)
        return BranchedSessions([_branches(key, _threads(session), reading) for key, session in sessions.items()])
    for call in calls:
        if not call.usage.input_tokens:
            raise InputError(f"{call.usage.place}: has no '{INPUT_KEYS[0]}', and other spans have no text")
        if call.chat and not reading.options.log_prefix:
            reading.counter("span(s) have text, which is not sent because others have none", call.usage.place)
    return _by_counts(sessions, reading)


def _by_counts(sessions: dict[str, list[_Call]], reading: Reading) -> UsageSessions | ArrivalLog:
    reading.facts.append("by their token counts")
    usages = [call.usage for session in sessions.values() for call in session]
    outputs = [output_tokens(usage.output_tokens, usage.place, reading) for usage in usages]
    if len(usages) == len(sessions) > 1:
        reading.facts.append("each an arrival that shares nothing")
        rows = [LogRow(u.start, u.input_tokens, output, _NO_IDS) for u, output in zip(usages, outputs, strict=True)]
        return ArrivalLog(rows, BLOCK)
    found = []
    for key, session in sessions.items():
        root, *others = ([call.usage for call in thread] for thread in _threads(session))
        found.append(UsageSession(key, root, {str(number): thread for number, thread in enumerate(others, 1)}))
    return UsageSessions(found, reading)


def _calls_by_session(spans: list[OtelSpan], reading: Reading) -> dict[str, list[_Call]]:
    named = {span.trace: session for span in spans if span.trace and (session := _session_id(span))}
    calls = {(span.trace, span.id): span for span in spans if _is_call(span, reading)}
    wrappers = {
        (span.trace, span.parent) for span in calls.values() if _wraps(calls.get((span.trace, span.parent)), span)
    }
    sessions: dict[str, list[_Call]] = defaultdict(list)
    for position, (key, span) in enumerate(calls.items()):
        if key in wrappers:
            reading.counter("span(s) only enclose another model call, and are left out", span.place)
            continue
        call = _call(position, span, reading)
        if call.chat or call.usage.input_tokens:
            sessions[label(_session_id(span) or named.get(span.trace) or span.trace or position)].append(call)
        else:
            reading.counter("model call(s) have neither text nor token counts, and are left out", span.place)
    return sessions


def _session_id(span: OtelSpan) -> str:
    return next(filter(None, (word(span.attributes, key) for key in SESSION_KEYS)), "")


def _is_call(span: OtelSpan, reading: Reading) -> bool:
    """An agent's span is none, though it may hold the sums of its calls."""
    operation = word(span.attributes, "gen_ai.operation.name").lower()
    if operation == "embeddings":
        reading.counter("span(s) are embeddings, and are left out", span.place)
    has_input = any(key.startswith((*INPUT_KEYS, "gen_ai.input.", "gen_ai.prompt")) for key in span.attributes)
    is_call = operation in OPERATIONS if operation else has_input
    if is_call and span.failed:
        reading.counter("model call(s) failed, and are left out", span.place)
    return is_call and not span.failed


def _wraps(parent: OtelSpan | None, child: OtelSpan) -> bool:
    """A framework and the client under it may each trace one call."""
    if parent is None or parent is child:
        return False
    (start, end), (inner_start, inner_end) = _times(parent), _times(child)
    return start <= inner_start and inner_end <= end


def _times(span: OtelSpan) -> tuple[float, float]:
    suffix = "unixnano" if "starttimeunixnano" in span.entry else ""
    times = {f"{edge}_time": span.entry.get(f"{edge}time{suffix}") for edge in ("start", "end")}
    start = moment(times, "start_time", span.place)
    return start, max(start, moment(times, "end_time", span.place))


def _call(position: int, span: OtelSpan, reading: Reading) -> _Call:
    attributes, place = span.attributes, span.place
    prompt, cached, written, output = (
        max(tokens(attributes, key, place) for key in keys)
        for keys in (INPUT_KEYS, CACHED_KEYS, WRITTEN_KEYS, OUTPUT_KEYS)
    )
    if prompt < cached + written:
        reading.counter("span(s) leave cached tokens out of their input, so those are added", place)
        prompt = tokens({"input": prompt + cached + written}, "input", place)
    chat = []
    if messages := _messages(attributes, "gen_ai.input.messages", "gen_ai.prompt", place, reading):
        system, tools = (
            _decoded(attributes.get(f"gen_ai.{key}")) for key in ("system_instructions", "tool.definitions")
        )
        chat = with_one_system_message(
            read_chat({"messages": messages, "system": system, "tools": tools}, place, reading)
        )
    replies = _messages(attributes, "gen_ai.output.messages", "gen_ai.completion", place, reading)
    answers = read_chat({"messages": [{"role": "assistant"} | each for each in replies[:1]]}, place, reading)
    reply = word(attributes, "gen_ai.output.text") or "".join(said.reasoning + said.text for said in answers)
    if not (output or reply):
        output = tokens(attributes, "gen_ai.request.max_tokens", place)
        if output:
            reading.counter("span(s) show no reply, and ask for their 'max_tokens'", place)
    return _Call(position, CountedCall(*_times(span), prompt, cached, output, place), chat, reply)


def _decoded(value: Any) -> Any:
    """Where attributes cannot nest, they hold JSON in a string."""
    try:
        return orjson.loads(value) if isinstance(value, str) else value
    except orjson.JSONDecodeError:
        return value


def _messages(attributes: Json, key: str, older_key: str, place: str, reading: Reading) -> list[Json]:
    """From today's attribute, or from the older ones such as `gen_ai.prompt.0.content`."""
    value = _decoded(attributes.get(key) or attributes.get(older_key))
    if isinstance(value, list):
        return [_with_results_as_text(part(message)) for message in value]
    if value:
        reading.counter(f"value(s) of '{key}' are no JSON list, perhaps cut short, and are not used", place)
    numbered: dict[int, Json] = defaultdict(dict)
    for name, item in attributes.items():
        if found := re.fullmatch(rf"{older_key}\.(\d{{1,6}})\.(role|content|tool_calls\..*)", name):
            if found[2] in ("role", "content"):
                numbered[int(found[1])][found[2]] = item
            else:
                numbered[int(found[1])].setdefault("tool_calls", []).append(item)
    return [numbered[index] for index in sorted(numbered)]


def _with_results_as_text(message: Json) -> Json:
    def as_text(item: Any) -> Any:
        entry = part(item)
        if entry.get("type") != "tool_call_response":
            return item
        result = entry.get("response", entry.get("result"))
        return result if isinstance(result, str) else orjson.dumps(result).decode()

    parts = message.get("parts")
    return message | {"parts": [as_text(item) for item in parts]} if isinstance(parts, list) else message


def _threads(calls: list[_Call]) -> list[list[_Call]]:
    """Calls that overlap go on different streams. Of those that are free, each takes the one that it continues."""
    threads: list[list[_Call]] = []
    for call in sorted(calls, key=lambda call: call.usage.start):
        if free := [thread for thread in threads if thread[-1].usage.end <= call.usage.start + SLACK_S]:
            max(free, key=lambda thread: _continuity(thread[-1], call)).append(call)
        else:
            threads.append([call])
    return threads


def _continuity(last: _Call, call: _Call) -> int:
    if last.chat and call.chat:
        return len(last.chat) if call.chat[: len(last.chat)] == last.chat else 0
    return last.usage.input_tokens if last.usage.input_tokens <= call.usage.input_tokens else 0


def _branches(name: str, threads: list[list[_Call]], reading: Reading) -> list[Branch]:
    origin = threads[0][0].usage.start
    timed = [[_recorded(call, origin) for call in thread] for thread in threads]
    waits = find_waits(dict(enumerate(timed)))
    branches = []
    for index, (thread, times) in enumerate(zip(threads, timed, strict=True)):
        branch = Branch(Stream(name, ()))
        if index:  # it began while a root turn was running
            t = times[0].t
            spawner = max(k for k, call in enumerate(timed[0]) if call.t <= t)
            branch.stream = Stream(f"{name}::fa:{index - 1:03d}", (), spawner, None, t, t - timed[0][spawner].t, True)
        for k, call in enumerate(thread):
            if not (output := call.usage.output_tokens or call.reply):
                reading.counter(f"span(s) show no reply, and ask for {UNANSWERED_TOKENS} tokens", call.usage.place)
            delay_s = max(0.0, times[k].t - times[k - 1].end) if k else None
            after = waits.get((index, k), ())
            request = TextRequest(times[k].at, times[k].t, delay_s, [*call.chat], output or UNANSWERED_TOKENS, after)
            branch.requests.append(request)
        branches.append(branch)
    return branches


def _recorded(call: _Call, origin: float) -> RecordedCall:
    start, end = round(call.usage.start - origin, 6), round(call.usage.end - origin, 6)
    return RecordedCall((call.position,), start, end - start, "", 0, 0, _NO_IDS)


FORMAT = Format("OpenTelemetry", recognise, read)
