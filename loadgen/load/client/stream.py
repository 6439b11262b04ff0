"""A completion stream: its events in, a reply's times, counts and verdict out."""

import re

import orjson

from loadgen.base.files import plain
from loadgen.base.model import ErrorKind, Failure, Reply, Request
from loadgen.load.client.http import ProtocolError
from loadgen.load.client.refusals import read_failure
from loadgen.load.client.sse import EventParser, ServerEvent
from loadgen.load.client.tokens import TokenTimes
from loadgen.load.endpoints.base import Delta, ReadEvent, UsageUpdate

MAX_KEPT_CHUNKS = 65_536
NORMAL_ENDS = ("stop", "length", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "max_tokens")


class CompletionStream:
    """Fills in one reply as its body arrives."""

    def __init__(self, reply: Reply, request: Request, read_event: ReadEvent) -> None:
        self.finished = False  # a finish reason or [DONE] has come
        self.token_events = 0  # with text or without
        self._reply, self._request, self._read_event = reply, request, read_event
        self._parser, self._times = EventParser(), TokenTimes()
        self._events = 0
        self._last_token_event = 0
        self._plain_token = False
        self._usage_so_far = UsageUpdate()

    @property
    def after_plain_token(self) -> bool:
        """The body so far ends with a whole event that held text or a tool call, and nothing else of interest."""
        return self._plain_token and self._parser.between_events

    @property
    def after_token(self) -> bool:
        """The body so far ends with a whole event that held a token."""
        return self._last_token_event == self._events and self._parser.between_events

    def feed(self, body: bytes, now_ns: int) -> None:
        for event in self._parser.feed(body):
            self._take(event, now_ns)

    def close(self, now_ns: int) -> None:
        """The body is complete: judge the reply."""
        reply = self._reply
        try:
            for event in self._parser.close():
                self._take(event, now_ns)
        except ProtocolError:
            reply.error = reply.error or Failure("cut_off", "the stream ended inside an event")
        self._times.settle(reply)
        at_limit = reply.finish_reason == "length" or self._request.max_tokens == 1  # ATOM says `stop` there too.
        if not reply.chunks and reply.output_tokens == 1 and reply.finish_reason and at_limit:
            # A parser shows nothing of a `<think>` or a `<tool_call>`, which is all that a warm-up reply may be.
            reply.first_token_ns = reply.last_token_ns = self._times.finish_ns
            reply.chunks = reply.silent_chunks = 1
        reply.error = reply.error or self._fault()

    def _fault(self) -> Failure | None:
        reply, stray = self._reply, self._parser.stray
        if not self._events and stray:
            kind: ErrorKind = "stream_error" if re.search(rb'"(error|detail)"', stray) else "garbage"
            return read_failure(kind, stray, "not an event stream: ")
        if reply.finish_reason is not None and reply.finish_reason.lower() not in NORMAL_ENDS:
            return Failure("aborted", f"the server ended the reply with finish reason {reply.finish_reason!r}")
        if not reply.chunks:
            return Failure("empty", "the stream ended with no token")
        if not self.finished:
            return Failure("cut_off", "the stream ended with no finish reason and no [DONE]")
        if reply.finish_reason is None and (reply.output_tokens or reply.chunks) < self._request.max_tokens:
            return Failure("cut_off", "the stream ended short of its length, with no finish reason")
        return None

    def _take(self, raw: ServerEvent, now_ns: int) -> None:
        reply = self._reply
        self._events += 1
        self._plain_token = False
        if raw.data == b"[DONE]":
            self.finished = True
            return
        try:
            event = None if raw.is_error else self._read_event(orjson.loads(raw.data))
        except (orjson.JSONDecodeError, AttributeError, TypeError):
            raise ProtocolError("garbage", f"an event is not a completion chunk: {raw.data[:80]!r}") from None
        if event is None or event.is_error:
            reply.error = reply.error or read_failure("stream_error", raw.data)
            return
        if self._events == 1:
            reply.fingerprint = event.fingerprint
        for delta in event.deltas:
            self._take_delta(delta, now_ns)
        usage = event.usage
        if event.usage_update is not None:
            self._usage_so_far = event.usage_update.over(self._usage_so_far)
            usage = self._usage_so_far.total()
        if usage is not None:
            self._plain_token = False
            asked = self._request.max_tokens if reply.finish_reason == "length" else None
            reply.input_tokens, reply.output_tokens = usage.input_tokens, usage.whole_output(asked)
            reply.cached_tokens, self._times.reasoning_tokens = usage.cached_tokens, usage.reasoning_tokens or 0

    def _take_delta(self, delta: Delta, now_ns: int) -> None:
        reply = self._reply
        if delta.text or delta.has_tool_call:
            if reply.first_token_ns is None:
                reply.first_token_ns = now_ns
            if reply.first_token_ns == now_ns:
                reply.first_read_chunks += 1
            reply.last_token_ns = now_ns
            reply.chunks += 1
            self._count_token()
            self._plain_token = self._times.text_chunk(delta.text.isspace() and not delta.has_tool_call, now_ns)
            self._times.reasoning_streamed |= delta.is_reasoning
            if self._request.keep_text and len(reply.text) < MAX_KEPT_CHUNKS:
                reply.text.append(delta.text)
        elif self._is_empty_token(delta):
            self._times.empty_chunk(reply, now_ns)
            self._count_token()
        if delta.finish_reason:
            reply.finish_reason, self._times.finish_ns = plain(delta.finish_reason, 40), now_ns
            self.finished, self._plain_token = True, False

    def _count_token(self) -> None:
        self.token_events += 1
        self._last_token_event = self._events

    def _is_empty_token(self, delta: Delta) -> bool:
        """A stream's first event only opens it, and one with a finish reason may only close it."""
        if self._events == 1 or self.finished:
            return False
        if delta.finish_reason and (self._reply.chunks or self._times.leading_chunks):
            return False
        return delta.has_empty_text
