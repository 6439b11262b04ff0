"""The gaps between a reply's chunks: each reply's longest, and a histogram of those of a sample of replies."""

from collections import Counter
from collections.abc import Callable

from loadgen.base.clock import gap_bucket, to_ns
from loadgen.base.model import Reply
from loadgen.load.client.batching import PATIENCE_S

StalledSince = Callable[[int], int]
"""Given a monotonic time, how long the client's own loop has been stalled since."""
PATIENCE_NS = to_ns(PATIENCE_S)


def never_stalled(since_ns: int) -> int:
    return 0


class GapWatch:
    """Follows one reply. Chunks that arrive together count as one."""

    def __init__(self, reply: Reply, histogram: Counter[int] | None, stalled_ns: StalledSince) -> None:
        self._reply, self._histogram, self._stalled_ns = reply, histogram, stalled_ns
        self._first_ns: int | None = None
        self._last_ns = 0

    def arrived(self, chunks: int, now_ns: int, batched: bool) -> None:
        last_ns, self._last_ns = self._last_ns, now_ns
        if self._first_ns is None:
            self._first_ns = now_ns
            return
        gap_ns, gaps = now_ns - last_ns, 1
        if chunks > 1:
            # Where we were not reading, the chunks may have come evenly, and the mean is all that is known.
            unread_ns = min(gap_ns, PATIENCE_NS) if batched else 0
            if unread_ns := unread_ns + self._stalled_ns(last_ns):
                gap_ns, gaps = max(gap_ns // chunks, gap_ns - unread_ns), chunks
        reply = self._reply
        if gap_ns > (reply.longest_gap_ns or 0):
            reply.longest_gap_ns, reply.longest_gap_at_ns = gap_ns, last_ns - self._first_ns
        if self._histogram is not None and gap_ns > 0:
            self._histogram[gap_bucket(gap_ns)] += 1
            if gaps > 1 and (rest_ns := (now_ns - last_ns - gap_ns) // (gaps - 1)) > 0:
                self._histogram[gap_bucket(rest_ns)] += gaps - 1
