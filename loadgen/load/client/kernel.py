"""A connection whose reads carry the time at which the kernel received them, so that a busy host moves no stamp.

The kernel keeps one time for a read: that of its last packet. An earlier packet of the same read came at some moment
since the socket was last empty, and the reader is told how long that span is.
"""

import asyncio
import contextlib
import socket
import struct
import sys
from time import monotonic_ns, time_ns

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.base.model import Reply
from loadgen.load.client.connection import Connection
from loadgen.load.client.gaps import StalledSince
from loadgen.load.client.readers import Wrapping

SUPPORTED = sys.platform == "linux" and struct.calcsize("l") == 8
SO_TIMESTAMPNS = 35
READ_BYTES = 65_536
CLOCK_STEP_NS = 100_000  # the wall clock has moved this far against the monotonic one only if it was set
_TIMESPEC = struct.Struct("qq")
_MOST_TIME_BYTES = 4096 * _TIMESPEC.size
_TCP_INFO = struct.Struct("68xI28xI")  # tcpi_rtt in microseconds, and tcpi_total_retrans
_ANCILLARY_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)


class KernelConnection(Connection):
    """A plain TCP socket, read with `recvmsg`."""

    def __init__(self, connected: socket.socket, stalled_ns: StalledSince) -> None:
        super().__init__()
        self._socket, self._stalled_ns = connected, stalled_ns
        self._loop = asyncio.get_running_loop()
        self._unsent = memoryview(b"")
        self._empty_ns = self._wall_offset_ns = 0
        self._wrapping: Wrapping | None = None  # while the reply is in its plain middle
        self._times = bytearray()  # the kernel's, of the plain chunks that the reader has not been told of
        self._loop.add_reader(connected.fileno(), self._read)
        self.open = True

    @classmethod
    async def to(cls, address: str, port: int, stalled_ns: StalledSince) -> "KernelConnection":
        new = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            new.setblocking(False)
            new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(OSError):  # some sandboxes lack it, and reads then come with no time
                new.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            await asyncio.get_running_loop().sock_connect(new, (address, port))
        except BaseException:
            new.close()
            raise
        return cls(new, stalled_ns)

    def handshake_ns(self, waited_ns: int) -> int:
        with contextlib.suppress(OSError, struct.error):
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            round_trip_us, retransmissions = _TCP_INFO.unpack(info)
            if round_trip_us and not retransmissions:
                return min(waited_ns, int(round_trip_us) * 1000)
        return waited_ns

    def close(self) -> None:
        self._hand_over()
        self.open, self._reader, self._unsent = False, None, memoryview(b"")
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()

    def _descriptor(self) -> int:
        return self._socket.fileno()

    def _upload(self, head: bytes, parts: list[bytes], reply: Reply) -> None:
        self._unsent, self.uploaded = memoryview(b"".join([head, *parts])), False
        self._wall_offset_ns = _wall_offset_ns()
        reply.sent_ns = self._empty_ns = monotonic_ns()
        if not self._write():
            self._loop.add_writer(self._socket.fileno(), self._write_more, reply)

    def _write(self) -> bool:
        """Whether there is nothing more to write."""
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            return False
        except OSError:  # the next read gives the server's refusal, or this error
            self._unsent = memoryview(b"")
            return True
        if not self._unsent:
            self._unsent, self.uploaded = memoryview(b""), True
        return self.uploaded

    def _write_more(self, reply: Reply) -> None:
        if self._write():
            self._loop.remove_writer(self._socket.fileno())
            reply.upload_late_ns = self._stalled_ns(reply.sent_ns or 0)

    def _read(self) -> None:
        """It runs for every token. A read of one chunk in the same wrapping as the last costs only these few lines."""
        try:
            data, ancillary, _, _ = self._socket.recvmsg(READ_BYTES, _ANCILLARY_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self._lost(error)
            return
        if self._wrapping and ancillary:
            head, tail, no_text, lines = self._wrapping
            if data.endswith(tail) and data.count(10) == lines and data.find(head) >= 0 > data.find(no_text):
                self._times += ancillary[0][2]
                if len(self._times) > _MOST_TIME_BYTES:
                    self._hand_over()
                return
        self._parse(data, ancillary[0][2] if ancillary else None)

    def _parse(self, data: bytes, kernel_time: bytes | None) -> None:
        clock_was_set = self._hand_over()
        now_ns, reader = monotonic_ns(), self._reader
        if not data or reader is None:  # an idle connection may be sent a 408
            self._lost(None)
            return
        arrived_ns, span_ns = now_ns, None
        if kernel_time and not clock_was_set:
            seconds, nanoseconds = _TIMESPEC.unpack(kernel_time)
            arrived_ns = max(seconds * NS_PER_S + nanoseconds - self._wall_offset_ns, self._empty_ns)
            span_ns = arrived_ns - self._empty_ns
        if len(data) < READ_BYTES:
            self._empty_ns = arrived_ns
        if reader.feed(data, arrived_ns, span_ns):
            reader.reply.end_ns = now_ns  # the next turn's wait counts from now
            self._end()
        else:
            self._wrapping = reader.wrapping

    def _hand_over(self) -> bool:
        """Tells the reader of the plain chunks. Gives whether the wall clock was set, which voids their times."""
        wall_offset_ns = _wall_offset_ns()
        clock_was_set = abs(wall_offset_ns - self._wall_offset_ns) > CLOCK_STEP_NS
        if clock_was_set:
            self._wall_offset_ns = wall_offset_ns
        if self._times and self._reader is not None:
            times = np.frombuffer(self._times, np.int64)
            stamps = times[::2] * NS_PER_S + (times[1::2] - self._wall_offset_ns)
            self._empty_ns = self._empty_ns if clock_was_set else int(stamps[-1])
            self._reader.plain_chunks(len(stamps), None if clock_was_set else stamps, monotonic_ns())
            self._times = bytearray()
        self._wrapping = None
        return clock_was_set

    def _lost(self, error: Exception | None) -> None:
        self._hand_over()
        super()._lost(error)
        self.close()


def _wall_offset_ns() -> int:
    """The wall clock less the monotonic one. A reading that the process was interrupted in is taken again."""
    while True:
        before_ns, wall_ns, after_ns = monotonic_ns(), time_ns(), monotonic_ns()
        if after_ns - before_ns < CLOCK_STEP_NS // 2:
            return wall_ns - after_ns
