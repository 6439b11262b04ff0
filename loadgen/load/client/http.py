"""An HTTP/1.1 response parser with no I/O: bytes in, body bytes out."""

import re
from enum import Enum, auto

from loadgen.base.model import ErrorKind

MAX_HEAD_BYTES = 64 * 1024
_STATUS = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)(?:[ \r\n]|$)")
_HEAD_END = re.compile(rb"\r?\n\r?\n")
_FOLD = re.compile(rb"\r?\n[ \t]+")  # a header's value goes on in the next line
_LOCATION = re.compile(rb"\nlocation:[ \t]*([^\s?#]+)", re.IGNORECASE)  # less its query, which may hold a key
_LENGTH = re.compile(rb"0*(\d{1,15})")
_SIZE = re.compile(rb"0*([0-9a-fA-F]{1,12})[ \t]*(?:;[^\n]*)?\r?")


class ProtocolError(Exception):
    """A reply that cannot be read, with the kind of error that its record gets."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class State(Enum):
    """What a response parser expects next."""

    HEAD = auto()
    SIZE = auto()  # before a chunk's size line
    DATA = auto()  # within a chunk, or a body of stated length
    CHUNK_END = auto()
    TRAILER = auto()
    UNTIL_CLOSE = auto()
    DONE = auto()


class ResponseParser:
    """Reads one response, after any 1xx that come before it."""

    def __init__(self) -> None:
        self.state = State.HEAD
        self.status = 0
        self.chunked = False
        self.keep_alive = False
        self.compression = ""
        self.location = ""
        self._held = b""
        self._left = 0

    @property
    def between_chunks(self) -> bool:
        return not self._held and self.state in (State.SIZE, State.UNTIL_CLOSE)

    def feed(self, data: bytes) -> bytes:
        """Gives the bytes of the body that `data` holds."""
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
                if data[at] in b"\r\n":  # a blank line before the status line
                    at += 1
                    continue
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
        headers = _headers(head)
        self.keep_alive = status[1] == b"1" and b"close" not in _items(headers, b"connection")
        # The order is that of RFC 9112, section 6.3.
        codings = _items(headers, b"transfer-encoding")
        packings = [*_items(headers, b"content-encoding"), *codings]
        self.compression = b", ".join(p for p in packings if p not in (b"identity", b"chunked")).decode("latin-1")
        if self.status // 100 == 3 and (location := _LOCATION.search(head)):
            self.location = location[1].decode("latin-1")
        if self.status in (204, 304):
            self.state = State.DONE
        elif codings and codings[-1] == b"chunked":
            self.state, self.chunked = State.SIZE, True
        elif codings or b"content-length" not in headers:
            self.state, self.keep_alive = State.UNTIL_CLOSE, False
        else:
            self._left = _content_length(headers)
            self.state = State.DATA if self._left else State.DONE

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


def _headers(head: bytes) -> dict[bytes, bytes]:
    """In lower case. The values of a repeated header are joined by commas."""
    headers: dict[bytes, bytes] = {}
    for line in _FOLD.sub(b" ", head.lower().partition(b"\n")[2]).split(b"\n"):
        name, _, value = line.partition(b":")
        name, value = name.strip(), value.strip()
        headers[name] = headers[name] + b"," + value if name in headers else value
    return headers


def _items(headers: dict[bytes, bytes], name: bytes) -> list[bytes]:
    """The items of a header that is a list."""
    items = (item.strip() for item in headers.get(name, b"").split(b","))
    return [item for item in items if item]


def _content_length(headers: dict[bytes, bytes]) -> int:
    """It may be repeated, but only with the same value."""
    values = set(_items(headers, b"content-length"))
    if len(values) != 1 or (length := _LENGTH.fullmatch(values.pop())) is None:
        raise ProtocolError("garbage", f"bad Content-Length: {headers[b'content-length'][:40]!r}")
    return int(length[1])
