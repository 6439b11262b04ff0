"""Sleeping through the middle of a reply.

Waking a process costs more than all else that it does for a token, and only a reply's first and last tokens are
timed. So in between, the kernel is told to wake us once several chunks have come. The batches shrink to single
chunks well before the expected end, which is known because the server has been seen to obey the output length.
"""

import asyncio
import contextlib
import socket
import struct
import sys
from typing import Any

from loadgen.clock import NS_PER_MS
from loadgen.model import Reply

SUPPORTED = sys.platform == "linux"
TRUST_AFTER_REPLIES = 8
TELLING_TOKENS = 32  # a shorter reply says little about how tokens are packed
LAST_CHUNKS, MOST_CHUNKS = 4, 64
LONGEST_BATCH_NS = 250 * NS_PER_MS
PATIENCE_S = 0.3
_LAST_DATA_MS = struct.Struct("52xI")  # tcpi_last_data_recv, in struct tcp_info


class Forecast:
    """How many chunks a server's reply will have at the least: 0 for good once a reply is shorter than forecast."""

    def __init__(self) -> None:
        self._replies = 0
        self._chunks_per_token = 1.0

    def chunks(self, max_tokens: int) -> int:
        return int(max_tokens * self._chunks_per_token) if self._replies >= TRUST_AFTER_REPLIES else 0

    def learn(self, max_tokens: int, reply: Reply) -> None:
        if reply.error is not None or max_tokens < TELLING_TOKENS:
            return
        obeyed = reply.output_tokens == max_tokens and not reply.coarse
        self._chunks_per_token = min(self._chunks_per_token, reply.chunks / max_tokens if obeyed else 0)
        self._replies += 1


def batch_chunks(reply: Reply, expected_chunks: int, now_ns: int) -> int:
    """At most half of what is still to come."""
    elapsed_ns = now_ns - (reply.first_token_ns or now_ns)
    in_time = LONGEST_BATCH_NS * (reply.chunks - 1) // elapsed_ns if elapsed_ns else 0
    return min(MOST_CHUNKS, in_time, (expected_chunks - reply.chunks - LAST_CHUNKS) // 2)


class Watermark:
    """A socket's low-water mark, and the timer that lowers it if the batch does not fill."""

    def __init__(self, connection: Any) -> None:
        self.awaited_bytes = 0  # by the next read, even if the timer has given up on them
        self._socket, self._mark = connection, 1
        self._timer: asyncio.TimerHandle | None = None

    def expect(self, size: int) -> None:
        self.awaited_bytes = size
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(PATIENCE_S, self._set, 1) if size else None
        self._set(max(1, size))

    def waited_ns(self) -> int:
        """How long ago the last byte came, by the kernel's clock, which has steps of 1 to 10 ms."""
        with contextlib.suppress(OSError, struct.error):
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_MS.size)
            return int(_LAST_DATA_MS.unpack(info)[0]) * NS_PER_MS
        return 0

    def _set(self, mark: int) -> None:
        if mark != self._mark:
            self._mark = mark
            with contextlib.suppress(OSError):  # it has closed
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, mark)
