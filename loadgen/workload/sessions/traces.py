"""What every format's reader gives: traces by their positions."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from loadgen.base.model import Json, Trace
from loadgen.workload.sessions.messages import prompt_sizes
from loadgen.workload.sessions.text import Count, rough_count

MAX_REQUESTS = 200_000  # in one trace


class Traces(ABC):
    """The traces of one source. Each is built only when it is asked for."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def trace(self, position: int, count: Count) -> Trace: ...

    def peak(self, position: int) -> int:
        """The trace's largest input plus output."""
        return peak_of(self.trace(position, rough_count))

    def times(self) -> list[float] | None:
        """When each trace starts, in seconds. None unless the source is an arrival log."""
        return None

    def weka(self, position: int) -> Json | None:
        """The trace as WEKA's JSON, where the source gives that more exactly than its turns would."""
        return None


class JoinedTraces(Traces):
    """The traces of several sources, one source after another."""

    def __init__(self, parts: Sequence[Traces]) -> None:
        self._parts, self._starts = parts, list(accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def trace(self, position: int, count: Count) -> Trace:
        part, within = self._find(position)
        return part.trace(within, count)

    def peak(self, position: int) -> int:
        part, within = self._find(position)
        return part.peak(within)

    def weka(self, position: int) -> Json | None:
        part, within = self._find(position)
        return part.weka(within)

    def _find(self, position: int) -> tuple[Traces, int]:
        index = bisect_right(self._starts, position) - 1
        return self._parts[index], position - self._starts[index]


def peak_of(trace: Trace) -> int:
    return max(
        tokens + turn.max_tokens
        for stream in trace.streams
        for turn, tokens in zip(stream.turns, prompt_sizes(stream, trace.block_size), strict=True)
    )
