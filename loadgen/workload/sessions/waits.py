"""How streams depend on each other: who spawns and joins a child, and what each turn waits for."""

import heapq
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from itertools import accumulate

from loadgen.base.model import Ref, WideWait
from loadgen.workload.sessions.chains import SLACK_S, RecordedCall

MAX_LISTED = 16  # a turn that waits for more streams gets a WideWait


def anchors(root: list[RecordedCall], children: list[tuple[int, float]]) -> list[tuple[int | None, int | None]]:
    """For each child, given as its position in the file and its end: the root turns that spawn and join it.

    The one precedes it in the file. The other is the first later one that starts after its end.
    """
    in_file = sorted(range(len(root)), key=lambda k: root[k].at)
    positions = [root[k].at[0] for k in in_file]
    latest_before = [None, *accumulate(in_file, max)]
    found: list[tuple[int | None, int | None]] = [(None, None)] * len(children)
    # The turns after the child in the file that start later than all between. The nearest is the last.
    later: list[int] = []
    for index in sorted(range(len(children)), key=children.__getitem__, reverse=True):
        position, end = children[index]
        while in_file and root[in_file[-1]].at[0] > position:
            k = in_file.pop()
            while later and root[later[-1]].t <= root[k].t:
                later.pop()
            later.append(k)
        after_end = bisect_right(later, -end, key=lambda k: -(root[k].t + SLACK_S))
        found[index] = latest_before[bisect_left(positions, position)], later[after_end - 1] if after_end else None
    return found


def find_waits(streams: dict[int, list[RecordedCall]]) -> dict[Ref, tuple[Ref, ...] | WideWait]:
    """Each turn waits for the last turn of every other stream that had ended, unless another implies it."""
    if len(streams) < 2:
        return {}
    # Milliseconds, summed in this order, so that ties fall as they do in AgentX.
    spans = sorted(
        (call.t * 1e3 + max(call.api_time, 0.0) * 1e3, call.t * 1e3, index, k)
        for index, calls in streams.items()
        for k, call in enumerate(calls)
    )
    ended = _EndedTurns(spans)
    waits = {}
    for _, start, index, k in sorted(spans, key=lambda span: span[1]):
        ended.advance(start)
        waits[index, k] = ended.awaited_by(index)
    return waits


class _EndedTurns:
    """The last ended turn of each stream, as time goes on. A turn is known by its place among the sorted spans."""

    def __init__(self, spans: list[tuple[float, float, int, int]]) -> None:
        self._spans = spans  # end, start, stream, turn
        self._refs = tuple(span[2:] for span in spans)
        self._count = 0
        self._latest: OrderedDict[int, int] = OrderedDict()  # by stream, in the order of their ends
        self._starts: list[tuple[float, int, int]] = []  # a heap of (-start, stream, place), some outdated

    def advance(self, now: float) -> None:
        while self._count < len(self._spans) and self._spans[self._count][:2] < (now, now):
            _, start, stream, _ = self._spans[self._count]
            self._latest[stream] = self._count
            self._latest.move_to_end(stream)
            heapq.heappush(self._starts, (-start, stream, self._count))
            self._count += 1

    def awaited_by(self, stream: int) -> tuple[Ref, ...] | WideWait:
        """A turn that had ended when another started is implied by that one."""
        newest = self._newest_start(stream)
        first = bisect_left(self._spans, (newest, newest))
        places: list[int] = []
        for other, place in reversed(self._latest.items()):
            if place < first:
                break
            if other != stream:
                places.append(place)
            if len(places) > MAX_LISTED:
                return WideWait(self._refs, first, places[0] + 1, stream)
        return tuple(self._refs[place] for place in reversed(places))

    def _newest_start(self, but_stream: int) -> float:
        starts, own = self._starts, None
        while starts:
            _, stream, place = starts[0]
            if self._latest[stream] != place:
                heapq.heappop(starts)
            elif stream == but_stream:
                own = heapq.heappop(starts)
            else:
                break
        newest = -starts[0][0] if starts else 0.0
        if own is not None:
            heapq.heappush(starts, own)
        return newest
