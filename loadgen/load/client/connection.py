"""One connection, which carries one exchange at a time and stamps what arrives.

This one goes through the event loop's transport, and stamps a read when the process comes to it. It serves TLS, and
systems whose kernel gives no receive times.
"""

import asyncio
import fcntl
import termios
from abc import ABC, abstractmethod
from time import monotonic_ns
from typing import cast

from loadgen.base.model import Reply
from loadgen.load.client.readers import Reader

SLICE_PARTS = 4096  # about 250 KB


class Connection(ABC):
    """What the two kinds of connection share."""

    def __init__(self) -> None:
        self.open = False
        self.uploaded = True
        self._reader: Reader | None = None
        self._done: asyncio.Future[None] | None = None

    def exchange(self, head: bytes, parts: list[bytes], reader: Reader) -> asyncio.Future[None]:
        self._done = asyncio.get_running_loop().create_future()
        self._reader = reader
        self._upload(head, parts, reader.reply)
        return self._done

    def handshake_ns(self, waited_ns: int) -> int:
        """Of the wait for this new connection, the part that was not the client's own delay."""
        return waited_ns

    def unread_by_server(self) -> bool:
        if not self.uploaded:
            return True
        try:
            return any(fcntl.ioctl(self._descriptor(), termios.TIOCOUTQ, bytes(4)))
        except (OSError, AttributeError, ValueError):
            return False

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _descriptor(self) -> int: ...

    @abstractmethod
    def _upload(self, head: bytes, parts: list[bytes], reply: Reply) -> None:
        """Begin to write the request, and stamp `reply.sent_ns`."""

    def _lost(self, error: Exception | None) -> None:
        self.open = False
        if self._reader is not None:
            self._reader.closed(error, monotonic_ns())
            self._end()

    def _end(self) -> None:
        self._reader = None
        if self._done is not None and not self._done.done():
            self._done.set_result(None)


class TransportConnection(Connection, asyncio.Protocol):
    """Uploads in slices, so that a large body delays no other connection's stamp."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[bytes] = []
        self._offset = 0
        self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # With no high-water mark uvloop writes at once, not at the end of its iteration, after our stamp.
        self._transport.set_write_buffer_limits(high=0)
        self.open = True

    def data_received(self, data: bytes) -> None:
        now_ns = monotonic_ns()  # before anything else: this is the measurement
        if self._reader is None:
            self.close()  # such as a 408 on an idle connection
        elif self._reader.feed(data, now_ns):
            self._end()

    def connection_lost(self, error: Exception | None) -> None:
        self._lost(error)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        asyncio.get_running_loop().call_soon(self._write_more)

    def unread_by_server(self) -> bool:
        return self._paused or super().unread_by_server()

    def close(self) -> None:
        self.open, self._reader, self._parts = False, None, []
        self._transport.abort()

    def _descriptor(self) -> int:
        return int(self._transport.get_extra_info("socket").fileno())

    def _upload(self, head: bytes, parts: list[bytes], reply: Reply) -> None:
        self._parts, self._offset = parts, SLICE_PARTS
        first = b"".join([head, *parts[:SLICE_PARTS]])
        reply.sent_ns = monotonic_ns()
        self._write(first)

    def _write(self, data: bytes) -> None:
        self.uploaded = self._offset >= len(self._parts)
        if not self._transport.is_closing():
            self._transport.write(data)
        if not self.uploaded:
            asyncio.get_running_loop().call_soon(self._write_more)

    def _write_more(self) -> None:
        if self._reader is not None and not (self.uploaded or self._paused):
            self._offset += SLICE_PARTS
            self._write(b"".join(self._parts[self._offset - SLICE_PARTS : self._offset]))

    def _end(self) -> None:
        self._parts = []
        super()._end()
