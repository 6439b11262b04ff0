"""Readers of one whole response, with no I/O: a timed completion stream, or a plain page."""

import re
import zlib
from typing import NamedTuple

from loadgen.base.files import MB
from loadgen.base.model import ErrorKind, Failure, Reply, Request
from loadgen.load.client.gaps import GapWatch, Stamps
from loadgen.load.client.http import ProtocolError, ResponseParser, State
from loadgen.load.client.refusals import read_failure
from loadgen.load.client.stream import CompletionStream
from loadgen.load.endpoints.base import ReadEvent

MAX_ERROR_BYTES = 64 * 1024
MAX_PAGE_BYTES = 64 * MB
_TOKEN_TEXT = re.compile(
    rb'"(?:content|reasoning_content|reasoning|text|thinking|arguments|partial_json)": ?"((?:[^"\\]|\\.)+)"'
)
_NUMBERED_DELTA = re.compile(rb'"type":( ?)"response\.\w+\.delta"')
_EVENT = b"data:"
_WHOLE_EVENT = re.compile(rb"data: ?\{[^\r\n]+\r?\n\r?\n(\r\n)?")


class Wrapping(NamedTuple):
    """What stands around the text of each plain chunk of one reply."""

    head: bytes
    tail: bytes
    no_text: bytes  # A chunk that holds this is empty.
    lines: int  # the line ends in one chunk


class Reader:
    """Reads one response into `body`, and its failure into `reply`."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.http = ResponseParser()
        self.body = bytearray()
        self.began_ns: int | None = None  # when the first byte came
        self.incurable = False  # no connection could be made, for a cause that will not pass
        self.wrapping: Wrapping | None = None  # of the last chunk, if more of its kind need no parsing

    def feed(self, data: bytes, now_ns: int, span_ns: int | None = None) -> bool:
        """True once the exchange is over, for good or ill.

        With a `span_ns`, the time is the kernel's for the last of the data, and the rest came up to that much earlier.
        """
        if self.began_ns is None:
            self.began_ns = self.reply.first_byte_ns = now_ns
        try:
            body = self.http.feed(data)
            self.reply.status = self.http.status
            self._take(body, now_ns)
        except ProtocolError as error:
            return self.fail(Failure(error.kind, str(error)), now_ns)
        return self.http.state is State.DONE and self._finish(now_ns)

    def plain_chunks(self, count: int, stamps: Stamps | None, now_ns: int) -> None:
        """So many chunks in the `wrapping` came, each in a read of its own, at these times if they are known."""
        raise NotImplementedError

    def closed(self, error: Exception | None, now_ns: int) -> None:
        """The server closed the connection."""
        if error is None and self.http.state is State.UNTIL_CLOSE:
            self._finish(now_ns)
        elif error is None and self.began_ns is not None:
            self.fail(Failure("cut_off", "the connection closed in the middle of the reply"), now_ns)
        else:
            self.fail(Failure("reset", f"the connection was lost ({error or 'closed with no reply'})"), now_ns)

    def fail(self, cause: Failure, now_ns: int) -> bool:
        self.http.keep_alive = False
        self.reply.error = self.reply.error or self._refusal() or cause
        self.reply.end_ns = now_ns
        return True

    def unpacked(self, limit: int = MAX_PAGE_BYTES) -> bytes | None:
        """The start of the body. None if it is compressed by other means than gzip or deflate."""
        if not self.http.compression:
            return bytes(self.body[:limit])
        try:
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(self.body, limit)
        except zlib.error:
            return None

    def _take(self, body: bytes, now_ns: int) -> None:
        self.body += body
        if len(self.body) > MAX_PAGE_BYTES:
            raise ProtocolError("oversize", f"the reply is over the limit of {MAX_PAGE_BYTES // MB} MB")

    def _finish(self, now_ns: int) -> bool:
        self.reply.error = self.reply.error or self._refusal()
        self.reply.end_ns = now_ns
        return True

    def _refusal(self) -> Failure | None:
        """A reply is judged by its status before its content type, which routers get wrong."""
        if (status := self.http.status) in (0, 200):
            return None
        if status // 100 == 3:
            target = re.sub(r"//[^/]*@", "//", self.http.location) or "no stated place"
            return Failure("http_error", f"HTTP {status}: a redirect to {target}, which is not followed; see --url")
        kind: ErrorKind = "http_error"
        if status == 429:
            kind = "rate_limited"
        elif status >= 500:
            kind = "server_error"
        if (body := self.unpacked(MAX_ERROR_BYTES)) is None:
            return Failure(kind, f"HTTP {status}: its words are compressed ({self.http.compression})")
        return read_failure(kind, body, f"HTTP {status}: ")


class StreamReader(Reader):
    """Nearly every read holds only tokens in the same wrapping as the last, so those are recognised, not parsed."""

    def __init__(
        self,
        reply: Reply,
        request: Request,
        read_event: ReadEvent,
        gaps: GapWatch | None = None,
    ) -> None:
        super().__init__(reply)
        self._stream = CompletionStream(reply, request, read_event)
        self._drop_after = request.drop_after
        self._gaps = gaps or GapWatch(reply)
        self._may_learn = not request.keep_text and request.drop_after is None

    def feed(self, data: bytes, now_ns: int, span_ns: int | None = None) -> bool:
        wrapping, reply = self.wrapping, self.reply
        if not (
            wrapping
            and data.endswith(wrapping.tail)
            and (tokens := data.count(wrapping.head)) == data.count(_EVENT) == data.count(wrapping.tail)
            and wrapping.no_text not in data
        ):
            return self._parse(data, now_ns, span_ns)
        reply.last_token_ns, reply.last_doubt_ns = now_ns, None if span_ns is None else 0
        reply.chunks += tokens
        self._gaps.arrived(tokens, now_ns)
        return False

    def plain_chunks(self, count: int, stamps: Stamps | None, now_ns: int) -> None:
        reply = self.reply
        reply.chunks += count
        if stamps is None:
            reply.last_token_ns, reply.last_doubt_ns = now_ns, None
            self._gaps.forget()
        else:
            reply.last_token_ns, reply.last_doubt_ns = int(stamps[-1]), 0
            self._gaps.arrived_singly(stamps)

    def _parse(self, data: bytes, now_ns: int, span_ns: int | None) -> bool:
        self.wrapping = None
        tokens_before, is_first = self._stream.token_events, self.reply.first_token_ns is None
        over = super().feed(data, now_ns)
        if tokens := self._stream.token_events - tokens_before:
            self._gaps.arrived(tokens, now_ns)
            self._note_doubt(span_ns, tokens, is_first, ends_with_token=self._stream.after_token and not over)
        if over:
            return True
        if self._drop_after is not None and self.reply.chunks >= self._drop_after:
            return self.fail(Failure("dropped", "hung up on purpose (--cancel-rate)"), now_ns)
        if self._may_learn and self._stream.after_plain_token and self.http.between_chunks:
            self._learn(data)
        return False

    def _note_doubt(self, span_ns: int | None, tokens: int, is_first: bool, ends_with_token: bool) -> None:
        """The kernel's time is exact only for what came last in a read."""
        reply = self.reply
        if span_ns is None:
            reply.last_doubt_ns = None
            return
        reply.last_doubt_ns = 0 if ends_with_token else span_ns
        if is_first:  # tokens with no text may have come before, and may turn out to be the first
            reply.first_doubt_ns = max(reply.first_doubt_ns or 0, 0 if ends_with_token and tokens == 1 else span_ns)

    def _learn(self, data: bytes) -> None:
        """From the last event of a read, if all of it was in one HTTP chunk and nothing follows it."""
        start = data.rfind(_EVENT)
        event = data[start:]
        whole = _WHOLE_EVENT.fullmatch(event)
        if not whole or bool(whole[1]) != self.http.chunked:
            return
        line_before = data[data.rfind(b"\n", 0, max(0, start - 1)) + 1 : start]
        lines = event.count(b"\n") + line_before.startswith(b"event:") + self.http.chunked
        if numbered := _NUMBERED_DELTA.search(event):
            # Each event of /v1/responses has its own number, so only its type and its end are the same as the last.
            self.wrapping = Wrapping(numbered[0], event[event.rfind(b"}") :], b'"delta":%s""' % numbered[1], lines)
        elif len(texts := list(_TOKEN_TEXT.finditer(event))) == 1:
            head = event[: texts[0].start(1)]
            self.wrapping = Wrapping(head, event[texts[0].end(1) :], head + b'"', lines)

    def _take(self, body: bytes, now_ns: int) -> None:
        if self.http.status == 200:
            if self.http.compression:
                cause = f"the reply is compressed ({self.http.compression}), so its tokens cannot be timed"
                raise ProtocolError("garbage", f"{cause}; turn compression off at the server or its proxy")
            self._stream.feed(body, now_ns)
        else:
            self.body += body
            if len(self.body) > MAX_ERROR_BYTES:
                raise ProtocolError("oversize", "the error reply is too long")

    def _finish(self, now_ns: int) -> bool:
        if self.http.status == 200:
            self._stream.close(now_ns)
        return super()._finish(now_ns)

    def closed(self, error: Exception | None, now_ns: int) -> None:
        if self._stream.finished and self.reply.output_tokens is not None:
            self.http.keep_alive = False  # all that matters has come; only the last chunk marker is missing
            self._finish(now_ns)
        else:
            super().closed(error, now_ns)
