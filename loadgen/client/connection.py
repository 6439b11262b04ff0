"""One socket: stamps what arrives, and uploads in slices so that a large body delays no other stamp."""

import asyncio
import fcntl
import termios
from time import monotonic_ns
from typing import cast

from loadgen.client.batching import Watermark
from loadgen.client.readers import Reader
from loadgen.model import Reply

SLICE_PARTS = 4096  # about 250 KB


class Connection(asyncio.Protocol):
    """One connection, which carries one exchange at a time."""

    def __init__(self) -> None:
        self.open = False
        self.uploaded = True
        self._reader: Reader | None = None
        self._done: asyncio.Future[None] | None = None
        self._parts: list[bytes] = []
        self._offset = 0
        self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # With no high-water mark uvloop writes at once, not at the end of its iteration, after our stamp.
        self._transport.set_write_buffer_limits(high=0)
        self._watermark = Watermark(transport.get_extra_info("socket"))
        self.open = True

    def data_received(self, data: bytes) -> None:
        now_ns = monotonic_ns()  # before anything else: this is the measurement
        reader = self._reader
        if reader is None:
            self.close()  # such as a 408 on an idle connection
        elif self._watermark.awaited_bytes:
            self._take_batch(reader, data, now_ns)
        elif reader.feed(data, now_ns):
            self._end()
        elif reader.batch_bytes:
            self._watermark.expect(reader.batch_bytes)

    def connection_lost(self, error: Exception | None) -> None:
        self.open = False
        if self._reader is not None:
            self._reader.closed(error, monotonic_ns())
            self._end()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        asyncio.get_running_loop().call_soon(self._write_more)

    def exchange(self, head: bytes, parts: list[bytes], reader: Reader, reply: Reply) -> asyncio.Future[None]:
        self._done = asyncio.get_running_loop().create_future()
        self._reader, self._parts, self._offset = reader, parts, SLICE_PARTS
        first = b"".join([head, *parts[:SLICE_PARTS]])
        reply.sent_ns = monotonic_ns()
        self._write(first)
        return self._done

    def unread_by_server(self) -> bool:
        if not self.uploaded or self._paused:
            return True
        try:
            return any(fcntl.ioctl(self._transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4)))
        except (OSError, AttributeError, ValueError):
            return False

    def close(self) -> None:
        self.open, self._reader, self._parts = False, None, []
        self._watermark.expect(0)
        self._transport.abort()

    def _take_batch(self, reader: Reader, data: bytes, now_ns: int) -> None:
        if len(data) < self._watermark.awaited_bytes:  # it never filled, so this has lain unread
            now_ns = max(now_ns - self._watermark.waited_ns(), reader.reply.last_token_ns or 0)
        over = reader.feed(data, now_ns)
        reader.reply.batched_ns = now_ns
        if over:
            self._end()
        else:
            self._watermark.expect(reader.batch_bytes)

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
        self._reader, self._parts = None, []
        self._watermark.expect(0)
        if self._done is not None and not self._done.done():
            self._done.set_result(None)
