"""The model calls among spans with GenAI or OpenInference attributes: with their text, or else by their counts."""

import pickle
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.workload.parsing.log_records import (
    label,
    moment,
    tokens,
    word,
)
from loadgen.workload.parsing.sources import Span, Spool
from loadgen.workload.parsing.span_text import span_chat, span_reply
from loadgen.workload.parsing.spoken_sessions import SpokenSessions
from loadgen.workload.parsing.traced_calls import CallId, TracedCalls, by_counts
from loadgen.workload.parsing.transcript import (
    counted_call,
    estimated_tokens,
)
from loadgen.workload.parsing.usage import UsageReader
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall
from loadgen.workload.sessions.text import UNANSWERED_TOKENS, Said
from loadgen.workload.sessions.traces import Traces

CALL_KINDS = ("chat", "text_completion", "generate_content", "completion", "llm")
KIND_KEYS = ("openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
SESSION_KEYS = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "traceloop.association.properties.session_id",
)
MODEL_KEYS = ("gen_ai.request.model", "llm.model_name", "gen_ai.response.model")
USAGE_PREFIXES = ("gen_ai.usage.", "llm.usage.", "llm.token_count.", "ai.usage.")
TEXT_PREFIXES = ("gen_ai.input.", "gen_ai.prompt", "llm.input_messages")
CHARACTERS_PER_TOKEN = 4
WHOLE_TEXT_SHARE, TEMPLATE_TOKENS = 0.75, 100
"""Text is whole if it accounts for this share of the counted tokens, or for all but so many a call."""


class TracedSpan(NamedTuple):
    """One span, from a file of any kind."""

    id: CallId
    place: str
    start: Any  # a date or an epoch time
    end: Any
    failed: bool
    attributes: Json  # by their dotted names, in lower case


class _Texts:
    """The prompts of a log. They wait in a temporary file, since each repeats the last and together they are huge."""

    def __init__(self) -> None:
        self.notes = Reading()  # they matter only if the text is sent
        self.by_place: dict[str, Span] = {}
        self._missing_tokens = self._counted_tokens = 0
        self._spool = Spool()

    def add(self, call: CountedCall, chat: list[Said], reply: str) -> None:
        self.by_place[call.place] = self._spool.add(call.place, pickle.dumps((chat, reply)))
        if not call.input_estimated:
            self._counted_tokens += call.input_tokens
            self._missing_tokens += call.input_tokens - sum(len(said.text) for said in chat) // CHARACTERS_PER_TOKEN

    def are_whole(self) -> bool:
        allowed = max((1 - WHOLE_TEXT_SHARE) * self._counted_tokens, TEMPLATE_TOKENS * len(self.by_place))
        return self._missing_tokens <= allowed


def read_spans(spans: Iterable[TracedSpan], kind: str, reading: Reading) -> Traces:
    calls, usage, texts = TracedCalls(reading, label), UsageReader(), _Texts()
    seen = 0
    try:
        for span in spans:
            seen += 1
            calls.note(span.id, session := _first_word(span, SESSION_KEYS))
            if _is_call(span, reading) and (call := _call(span, usage, texts, reading)):
                calls.add(span.id, session, call)
    except RecursionError:
        raise InputError(f"{reading.source}: nested too deeply") from None
    sessions = calls.sessions()
    played = [call for session in sessions.values() for call in session]
    reading.facts.append(f"{kind} spans, of which {len(played):,} of {seen:,} are model calls")
    with_text = sum(call.place in texts.by_place for call in played)
    if with_text and not reading.options.log_prefix:
        if with_text < len(played):
            reading.notes.append("some spans have no text, so all are played by their token counts")
        elif not texts.are_whole():
            reading.notes.append(
                "the spans count far more tokens than their text has, so they are played by their counts"
            )
        else:
            reading.facts.append("with their text")
            reading.has_logged_counts = True
            reading.add_counters(texts.notes)
            return SpokenSessions(list(sessions.items()), texts.by_place)
    return by_counts(sessions, reading)


def _first_word(span: TracedSpan, keys: tuple[str, ...]) -> str:
    return next(filter(None, (word(span.attributes, key) for key in keys)), "")


def _is_call(span: TracedSpan, reading: Reading) -> bool:
    """An agent's span is none, though it may hold the sums of its calls."""
    kind = _first_word(span, KIND_KEYS).lower()
    if kind.startswith("embedding"):
        reading.counter("span(s) are embeddings, and are left out", span.place)
    is_call = (
        kind in CALL_KINDS if kind else any(key.startswith(USAGE_PREFIXES + TEXT_PREFIXES) for key in span.attributes)
    )
    failed = span.failed or bool(span.attributes.get("error.type"))
    if is_call and failed:
        reading.counter("model call(s) failed, and are left out", span.place)
    return is_call and not failed


def _call(span: TracedSpan, usage: UsageReader, texts: _Texts, reading: Reading) -> CountedCall | None:
    attributes, place, model = span.attributes, span.place, sys.intern(_first_word(span, MODEL_KEYS))
    named = {key.split(".", 2)[2]: value for key, value in attributes.items() if key.startswith(USAGE_PREFIXES)}
    counts = usage.read(named, place, model)
    try:
        chat, reply = span_chat(attributes, place, texts.notes), span_reply(attributes, place, texts.notes)
    except InputError:
        reading.counter("span(s) have messages that cannot be read", place)
        chat, reply = [], ""
    if not (chat or counts.input_tokens):
        reading.counter("model call(s) have neither text nor token counts, and are left out", place)
        return None
    reply_tokens = estimated_tokens(reply) if reply else tokens(attributes, "gen_ai.request.max_tokens", place)
    if not (counts.output_tokens or reply):
        texts.notes.counter(
            f"reply length(s) are estimated, as the span's 'max_tokens' or else {UNANSWERED_TOKENS}", place
        )
    times = {"start_time": span.start, "end_time": span.end or span.start}
    start, end = (moment(times, key, place) for key in times)
    prompt_tokens = estimated_tokens([said.text for said in chat])
    call = counted_call(start, end, counts, prompt_tokens, reply_tokens or UNANSWERED_TOKENS, place, model)
    if chat:
        texts.add(call, chat, reply)
    return call
