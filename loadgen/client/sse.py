"""Server-sent events in every engine's dialect: body bytes in, a reply's tokens, usage and error out."""

import codecs
import re
from typing import Any

import orjson

from loadgen.client.http import ProtocolError
from loadgen.client.tokens import TokenTimes
from loadgen.files import MB, plain
from loadgen.model import ErrorKind, Failure, Json, Reply

MAX_EVENT_BYTES = 16 * MB
MAX_KEPT_CHUNKS = 65_536
MESSAGE_CHARS = 500
NORMAL_ENDS = ("stop", "length", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "max_tokens")
_OVERFLOW = re.compile(
    r"context[ _]length|maximum context|prompt is too long|exceeds the maximum allowed length"
    r"|should not exceed max_num_tokens|is greater than `max_seq_len`|default_max_tokens"
    r"|exceed_context_size|exceeds the available context size|cannot be greater than max_model_len",
    re.IGNORECASE,
)


def failure(kind: ErrorKind, body: bytes, prefix: str = "") -> Failure:
    """An error reply's words, wherever this engine puts them. An overflow is known by those words."""
    text = body.decode(errors="replace")
    try:
        found = orjson.loads(body)
    except orjson.JSONDecodeError:
        found = text
    while isinstance(found, dict) and (key := next((k for k in ("error", "message", "detail") if found.get(k)), None)):
        found = found[key]
    message = plain(prefix + (found if isinstance(found, str) else text).strip(), MESSAGE_CHARS)
    return Failure("overflow" if _OVERFLOW.search(text) else kind, message)


class EventReader:
    def __init__(self, reply: Reply, keep_text: bool = False, max_tokens: int = 0) -> None:
        self.reply = reply
        self.events = 0
        self.finished = False  # a finish reason or [DONE] has come
        self.plain_token = False  # the last event held text and nothing else of interest
        self._keep_text, self._max_tokens = keep_text, max_tokens
        self._times = TokenTimes()
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0
        self._after_cr = False
        self._is_error = False
        self._stray = b""

    @property
    def between_events(self) -> bool:
        return not (self._line or self._data or self._after_cr or self._is_error)

    def feed(self, body: bytes, now_ns: int) -> None:
        if self._after_cr and body.startswith(b"\n"):
            body, self._after_cr = body[1:], False
        if not body:
            return
        self._after_cr = body.endswith(b"\r")
        if b"\r" in body:
            body = body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = body.split(b"\n")
        self._held += len(body)
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        for line in lines:
            self._read_line(line, now_ns)
        if rest:
            self._line.append(rest)
        if lines and not self._data:
            self._held = len(rest)
        if self._held > MAX_EVENT_BYTES:
            raise ProtocolError("oversize", f"an event is over the limit of {MAX_EVENT_BYTES // MB} MB")

    def close(self, now_ns: int) -> None:
        """The body is complete: judge the reply."""
        reply = self.reply
        try:
            self.feed(b"\n\n\n" if self._after_cr else b"\n\n", now_ns)
        except ProtocolError:
            reply.error = reply.error or Failure("cut_off", "the stream ended inside an event")
        self._times.settle(reply)
        if reply.error:
            return
        if not self.events and self._stray:
            kind: ErrorKind = "stream_error" if re.search(rb'"(error|detail)"', self._stray) else "garbage"
            reply.error = failure(kind, self._stray, "not an event stream: ")
        elif reply.finish_reason is not None and reply.finish_reason.lower() not in NORMAL_ENDS:
            reply.error = Failure("aborted", f"the server ended the reply with finish reason {reply.finish_reason!r}")
        elif not reply.chunks:
            reply.error = Failure("empty", "the stream ended with no token")
        elif not self.finished:
            reply.error = Failure("cut_off", "the stream ended with no finish reason and no [DONE]")
        elif reply.finish_reason is None and (reply.output_tokens or reply.chunks) < self._max_tokens:
            reply.error = Failure("cut_off", "the stream ended short of its length, with no finish reason")

    def _read_line(self, line: bytes, now_ns: int) -> None:
        if not self.events:
            line = line.removeprefix(codecs.BOM_UTF8)
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif not line:
            data, self._data = b"\n".join(self._data).strip(), []
            if data:
                self._event(data, now_ns)
            self._is_error = False
        elif line.startswith(b"error:"):  # older llama.cpp
            self.reply.error = self.reply.error or failure("stream_error", line[6:])
        elif line.startswith(b"event:"):
            self._is_error = line[6:].strip() == b"error"
        elif not line.startswith((b":", b"id:", b"retry:")) and len(self._stray) < 4096:
            self._stray += line[:4096]

    def _event(self, data: bytes, now_ns: int) -> None:
        self.events += 1
        self.plain_token = False
        if data == b"[DONE]":
            self.finished = True
            return
        if self._is_error:
            self.reply.error = self.reply.error or failure("stream_error", data)
            return
        try:
            event = orjson.loads(data)
            if event.get("error") or event.get("object") == "error":
                self.reply.error = self.reply.error or failure("stream_error", data)
            else:
                self._read(event, now_ns)
        except (orjson.JSONDecodeError, AttributeError, TypeError):
            raise ProtocolError("garbage", f"an event is not a completion chunk: {data[:80]!r}") from None

    def _read(self, event: Json, now_ns: int) -> None:
        reply = self.reply
        if self.events == 1 and isinstance(fingerprint := event.get("system_fingerprint"), str):
            reply.fingerprint = fingerprint
        for choice in event.get("choices") or ():
            self._read_choice(choice, now_ns)
        if usage := event.get("usage"):
            self.plain_token = False
            self._read_usage(usage)

    def _read_choice(self, choice: Json, now_ns: int) -> None:
        reply, delta = self.reply, choice.get("delta") or {}
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        text = delta.get("content") or reasoning or choice.get("text")
        finish_reason = choice.get("finish_reason")
        if text or delta.get("tool_calls") or delta.get("function_call"):
            if reply.first_token_ns is None:
                reply.first_token_ns = now_ns
            reply.last_token_ns = now_ns
            reply.chunks += 1
            self.plain_token = bool(text)
            self._times.reasoning_streamed |= bool(reasoning)
            if self._keep_text and isinstance(text, str) and len(reply.text) < MAX_KEPT_CHUNKS:
                reply.text.append(text)
        elif self._is_empty_token(choice, delta):
            self._times.empty_chunk(reply, now_ns)
        if finish_reason:
            reply.finish_reason, self._times.finish_ns = plain(finish_reason, 40), now_ns
            self.finished, self.plain_token = True, False

    def _is_empty_token(self, choice: Json, delta: Json) -> bool:
        """A stream's first event only opens it, and one with a finish reason may only close it."""
        if self.events == 1 or self.finished:
            return False
        if choice.get("finish_reason") and (self.reply.chunks or self._times.leading_chunks):
            return False
        return "" in (delta.get("content"), delta.get("reasoning_content"), delta.get("reasoning"), choice.get("text"))

    def _read_usage(self, usage: Json) -> None:
        reply = self.reply
        reply.input_tokens = _count(usage.get("prompt_tokens"))
        reply.output_tokens = _count(usage.get("completion_tokens"))
        reply.cached_tokens = _count(
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
            usage.get("prompt_cache_hit_tokens"),
            usage.get("cached_tokens"),
            usage.get("cache_read_input_tokens"),
        )
        details = usage.get("completion_tokens_details") or {}
        self._times.reasoning_tokens = _count(details.get("reasoning_tokens"), usage.get("reasoning_tokens")) or 0


def _count(*values: Any) -> int | None:
    """The first of these that is a count."""
    return next((value for value in values if type(value) is int and 0 <= value < 2**40), None)
