"""An HTTP/1.1 response parser with no I/O: bytes in, body bytes out."""

import re
from enum import Enum, auto

from loadgen.model import ErrorKind

MAX_HEAD_BYTES = 64 * 1024
_STATUS = re.compile(rb"HTTP/1\.([01]) (\d{3})(?: |\r|$)")
_HEAD_END = re.compile(rb"\r?\n\r?\n")
_SIZE = re.compile(rb"([0-9a-fA-F]{1,12})[ \t]*(?:;[^\n]*)?\r?")


class ProtocolError(Exception):
    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class State(Enum):
    HEAD = auto()
    SIZE = auto()  # before a chunk's size line
    DATA = auto()  # within a chunk, or a body of stated length
    CHUNK_END = auto()
    TRAILER = auto()
    UNTIL_CLOSE = auto()
    DONE = auto()


class ResponseParser:
    def __init__(self) -> None:
        self.state = State.HEAD
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.chunked = False
        self.keep_alive = False
        self._held = b""
        self._left = 0

    @property
    def between_chunks(self) -> bool:
        return not self._held and self.state in (State.SIZE, State.UNTIL_CLOSE)

    def feed(self, data: bytes) -> bytes:
        data, self._held = self._held + data, b""
        body = []
        at = 0
        while at < len(data):
            if self.state is State.DATA:
                body.append(data[at : at + self._left])
                at += len(body[-1])
                self._left -= len(body[-1])
                if not self._left:
                    self.state = State.CHUNK_END if self.chunked else State.DONE
            elif self.state is State.UNTIL_CLOSE:
                body.append(data[at:])
                break
            elif self.state is State.DONE:
                self.keep_alive = False  # bytes past the end: the connection is out of step
                break
            elif self.state is State.HEAD:
                if not b"HTTP/".startswith(data[at : at + 5]):
                    raise ProtocolError("garbage", f"not an HTTP reply: {data[at : at + 40]!r}")
                if (end := _HEAD_END.search(data, at)) is None:
                    self._hold(data[at:])
                    break
                self._head(data[at : end.start()])
                at = end.end()
            elif (stop := data.find(b"\n", at)) < 0:
                self._hold(data[at:])
                break
            else:
                self._line(data[at:stop])
                at = stop + 1
        return b"".join(body)

    def _hold(self, data: bytes) -> None:
        if len(data) > MAX_HEAD_BYTES:
            raise ProtocolError("oversize", f"an HTTP head or chunk line is over {MAX_HEAD_BYTES // 1024} KB")
        self._held = data

    def _head(self, head: bytes) -> None:
        if (status := _STATUS.match(head)) is None:
            raise ProtocolError("garbage", f"not an HTTP/1 status line: {head[:40]!r}")
        if status[2].startswith(b"1"):
            return
        self.status = int(status[2])
        pairs = (line.partition(b":") for line in head.split(b"\n")[1:])
        self.headers = {name.strip().lower(): value.strip() for name, _, value in pairs}
        self.keep_alive = status[1] == b"1" and b"close" not in self.headers.get(b"connection", b"").lower()
        self.chunked = b"chunked" in self.headers.get(b"transfer-encoding", b"").lower()
        length = b"0" if self.status in (204, 304) else self.headers.get(b"content-length")
        if self.chunked:
            self.state = State.SIZE
        elif length is None:
            self.state, self.keep_alive = State.UNTIL_CLOSE, False
        elif length.isdigit() and len(length) < 16:
            self._left = int(length)
            self.state = State.DATA if self._left else State.DONE
        else:
            raise ProtocolError("garbage", f"bad Content-Length: {length[:40]!r}")

    def _line(self, line: bytes) -> None:
        blank = line in (b"", b"\r")
        if self.state is State.TRAILER:
            self.state = State.DONE if blank else State.TRAILER
        elif self.state is State.CHUNK_END and blank:
            self.state = State.SIZE
        elif self.state is State.SIZE and (size := _SIZE.fullmatch(line)):
            self._left = int(size[1], 16)
            self.state = State.DATA if self._left else State.TRAILER
        else:
            raise ProtocolError("garbage", f"broken chunked encoding: {line[:40]!r}")
