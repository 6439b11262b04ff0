"""Server-sent events: body bytes in, events out. It knows nothing of what they hold."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

from loadgen.base.files import MB
from loadgen.load.client.http import ProtocolError

MAX_EVENT_BYTES = 16 * MB
MAX_STRAY_BYTES = 4096


class ServerEvent(NamedTuple):
    """The data of one event, and whether the stream marked it as an error."""

    data: bytes
    is_error: bool


class EventParser:
    """Splits a body into events, wherever its reads end."""

    def __init__(self) -> None:
        self.stray = b""  # the first lines that belong to no event
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0
        self._begun = self._after_cr = self._is_error = False

    @property
    def between_events(self) -> bool:
        return not (self._line or self._data or self._after_cr or self._is_error)

    def feed(self, body: bytes) -> Iterator[ServerEvent]:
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
            if (event := self._read_line(line)) is not None:
                yield event
        if rest:
            self._line.append(rest)
        if lines and not self._data:
            self._held = len(rest)
        if self._held > MAX_EVENT_BYTES:
            raise ProtocolError("oversize", f"an event is over the limit of {MAX_EVENT_BYTES // MB} MB")

    def close(self) -> Iterator[ServerEvent]:
        """A last event that lacks its blank line."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _read_line(self, line: bytes) -> ServerEvent | None:
        if not self._begun:
            line, self._begun = line.removeprefix(codecs.BOM_UTF8), True
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif not line:
            event = ServerEvent(b"\n".join(self._data).strip(), self._is_error)
            self._data, self._is_error = [], False
            return event if event.data else None
        elif line.startswith(b"error:"):  # older llama.cpp
            return ServerEvent(line[6:], is_error=True)
        elif line.startswith(b"event:"):
            self._is_error = line[6:].strip() == b"error"
        elif not line.startswith((b":", b"id:", b"retry:")) and len(self.stray) < MAX_STRAY_BYTES:
            self.stray += line[:MAX_STRAY_BYTES]
        return None
