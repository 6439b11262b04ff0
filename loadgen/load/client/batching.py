"""Sleeping through the middle of a reply.

Waking a process costs more than all else that it does for a token, and only a reply's first and last tokens are
timed. So in between, the kernel is told to wake us once several chunks have come. The batches shrink to single
chunks well before the expected end, which is known because the server has been seen to obey the output length.
"""

import asyncio
import contextlib
import fcntl
import socket
import sys
import termios
from collections import OrderedDict
from time import monotonic

from loadgen.base.clock import NS_PER_MS, TIMER_STEP_S
from loadgen.base.model import Reply

TRUST_AFTER_REPLIES = 8
TELLING_TOKENS = 32  # a shorter reply says little about how tokens are packed
LAST_CHUNKS, MOST_CHUNKS = 4, 64
LONGEST_BATCH_NS = 250 * NS_PER_MS
CLOSE_ENOUGH = 0.9  # a mark of this share of the batch stays, which saves a system call
PATIENCE_S = 0.28  # so a gap of over 300 ms always outlasts a batch, and both of its ends are stamped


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
        # A reply also ends within a batch if we came late to read it, which says nothing of the server.
        fell_short = reply.coarse and reply.chunks < self.chunks(max_tokens)
        obeyed = reply.output_tokens == max_tokens and not fell_short
        self._chunks_per_token = min(self._chunks_per_token, reply.chunks / max_tokens if obeyed else 0)
        self._replies += 1


def batch_chunks(reply: Reply, expected_chunks: int, now_ns: int) -> int:
    """At most half of what is still to come."""
    elapsed_ns = now_ns - (reply.first_token_ns or now_ns)
    in_time = LONGEST_BATCH_NS * (reply.chunks - 1) // elapsed_ns if elapsed_ns else 0
    return min(MOST_CHUNKS, in_time, (expected_chunks - reply.chunks - LAST_CHUNKS) // 2)


class Patience:
    """Lowers each mark whose batch does not fill in time. One timer serves them all, since they wait equally long."""

    def __init__(self) -> None:
        self.deadlines: OrderedDict[Watermark, float] = OrderedDict()  # the earliest first
        self._timer: asyncio.TimerHandle | None = None

    def start(self, watermark: "Watermark") -> None:
        self.deadlines[watermark] = monotonic() + PATIENCE_S
        self.deadlines.move_to_end(watermark)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(PATIENCE_S, self._expire)

    def _expire(self) -> None:
        self._timer = None
        while self.deadlines:
            watermark, deadline = next(iter(self.deadlines.items()))
            if (left_s := deadline - monotonic()) > TIMER_STEP_S:
                self._timer = asyncio.get_running_loop().call_later(left_s, self._expire)
                return
            watermark.give_up()


class Watermark:
    """A socket's low-water mark."""

    def __init__(self, connection: socket.socket, patience: Patience) -> None:
        self.awaited_bytes = 0  # by the next read
        self._socket, self._patience, self._mark = connection, patience, 1

    def expect(self, size: int) -> None:
        if CLOSE_ENOUGH * size <= self._mark <= size:
            size = self._mark
        self.awaited_bytes = size
        if size:
            self._patience.start(self)
        else:
            self._patience.deadlines.pop(self, None)
        self._set(max(1, size))

    def give_up(self) -> None:
        self.expect(0)
        if any(fcntl.ioctl(self._socket.fileno(), termios.FIONREAD, bytes(4))):
            self.awaited_bytes = sys.maxsize  # the next read is still of a batch, and of one that never filled

    def _set(self, mark: int) -> None:
        if mark != self._mark:
            self._mark = mark
            with contextlib.suppress(OSError):  # it has closed
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, mark)
