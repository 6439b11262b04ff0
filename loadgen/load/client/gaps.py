"""The gaps between chunks: each reply's longest, and a histogram of those of every reply."""

from array import array
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from loadgen.base.clock import GAP_BUCKETS_PER_E
from loadgen.base.model import Reply

StalledSince = Callable[[int], int]
"""Given a monotonic time, how long the client's own loop has been stalled since."""
Stamps = NDArray[np.int64]
MOST_STAMPS = 65_536  # A reply that runs on is counted in parts, so that its stamps take half a megabyte at the most.


def never_stalled(since_ns: int) -> int:
    return 0


class GapHistogram:
    """Takes the gaps of many replies, and sorts them into buckets only when it is asked, which costs far less."""

    def __init__(self) -> None:
        self._gaps_ns: list[Stamps] = []

    def add(self, gaps_ns: Stamps) -> None:
        self._gaps_ns.append(gaps_ns)

    def take(self) -> list[tuple[int, int]]:
        """Each bucket with its count, since the last call. `clock.bucket_gap_s` gives a bucket's gap."""
        if not self._gaps_ns:
            return []
        gaps_ns, self._gaps_ns = np.concatenate(self._gaps_ns), []
        counts = np.bincount(np.rint(np.log(gaps_ns[gaps_ns > 0]) * GAP_BUCKETS_PER_E).astype(np.intp))
        return list(zip(counts.nonzero()[0].tolist(), counts[counts > 0].tolist(), strict=True))


class GapWatch:
    """Follows one reply. Chunks that arrive together count as one."""

    def __init__(
        self, reply: Reply, histogram: GapHistogram | None = None, stalled_ns: StalledSince = never_stalled
    ) -> None:
        self._reply, self._histogram, self._stalled_ns = reply, histogram, stalled_ns
        self._stamps = array("q")

    def arrived(self, chunks: int, now_ns: int) -> None:
        stamps = self._stamps
        if chunks > 1 and stamps and (unread_ns := self._stalled_ns(stamps[-1])):
            # The kernel keeps one time for all that piled up while we were not reading, so those are spread evenly.
            step_ns = min(unread_ns, now_ns - stamps[-1]) // chunks
            stamps.extend(now_ns - step_ns * back for back in range(chunks - 1, 0, -1))
        stamps.append(now_ns)
        if len(stamps) > MOST_STAMPS:
            self.count()

    def arrived_singly(self, stamps: Stamps) -> None:
        self._stamps.frombytes(stamps.tobytes())
        if len(self._stamps) > MOST_STAMPS:
            self.count()

    def forget(self) -> None:
        """Some chunks have no true time, so the next gap is not known."""
        self.count()
        del self._stamps[:]

    def count(self) -> None:
        """Counts the gaps so far. What came before the reply's first token was a greeting, and has none."""
        reply, first_ns = self._reply, self._reply.first_token_ns
        if len(self._stamps) < 2 or first_ns is None:
            return
        stamps = np.array(self._stamps, np.int64)
        del self._stamps[:-1]
        if stamps[0] < first_ns and len(stamps := stamps[stamps >= first_ns]) < 2:
            return
        gaps_ns = stamps[1:] - stamps[:-1]
        if (longest_ns := int(gaps_ns[at := gaps_ns.argmax()])) > (reply.longest_gap_ns or 0):
            reply.longest_gap_ns, reply.longest_gap_at_ns = longest_ns, int(stamps[at]) - first_ns
        if self._histogram is not None:
            self._histogram.add(gaps_ns)
