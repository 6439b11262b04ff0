"""A recorded request, and the split of interleaved requests into conversations (chains).

The rules are AgentX's; docs/workload.md states them in words.
"""

import heapq
from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from loadgen.base.model import LoggedCounts
from loadgen.workload.sessions.prefixes import Ids, Prefix, prefix_tree

SLACK_S = 1e-6
TITLE_MAX_TOKENS = 64
SEAM_MAX_GAP_S = 3600.0


@dataclass(slots=True, eq=False)
class RecordedCall:
    """One request as a trace file recorded it."""

    at: tuple[int, ...]  # position in the file
    t: float
    api_time: float  # as recorded, so possibly negative; 0 if unknown
    model: str
    input_tokens: int
    output_tokens: int
    ids: Ids
    logged: LoggedCounts | None = None
    system_tokens: int = 0  # of this prompt, in case it keeps nothing of the last

    @property
    def end(self) -> float:
        return self.t + max(self.api_time, 0.0)

    @property
    def order(self) -> tuple[float, tuple[int, ...]]:
        return self.t, self.at


@dataclass(slots=True, eq=False)
class _Chain:
    number: int  # chains are numbered in the order of their first calls
    calls: list[RecordedCall]
    head: Prefix  # the first call's blocks
    tail: Prefix  # the last call's
    forked_from: RecordedCall | None
    sequel: "_Chain | None" = None  # the fork that continues it


def split(calls: list[RecordedCall]) -> tuple[list[RecordedCall], list[list[RecordedCall]], Ids]:
    """The main chain, the side chains, and the blocks with which the main chain proper starts."""
    ordered = sorted(calls, key=lambda call: call.order)
    aside = [call for call in ordered if not len(call.ids)]
    hashed = [call for call in ordered if len(call.ids)]
    if len(ordered) > 1 and hashed and hashed[0] is ordered[0] and _is_preamble(hashed[0], hashed[1:]):
        aside.append(hashed.pop(0))
    if not hashed:
        return ordered, [], np.empty(0, np.int64)
    main, *sides = _join_forks(_grow(hashed))
    lead = main[0].ids
    if aside:
        main = sorted(aside + main, key=lambda call: call.order)
    return main, sides, lead


def _is_preamble(first: RecordedCall, rest: list[RecordedCall]) -> bool:
    if any(call.ids[0] == first.ids[0] for call in rest):
        return False
    if first.output_tokens <= TITLE_MAX_TOKENS:
        return True
    blocks = set(first.ids.tolist())
    return all(blocks.isdisjoint(call.ids.tolist()) for call in rest)


def _grow(calls: list[RecordedCall]) -> list[_Chain]:
    ends = _ChainEnds()
    for call, prefix in zip(calls, prefix_tree([call.ids for call in calls]), strict=True):
        chain = ends.take_extended(call, prefix)
        if chain is None:
            chain = _Chain(len(ends.chains), [], prefix, prefix, ends.closest(prefix))
            ends.chains.append(chain)
        chain.calls.append(call)
        chain.tail = prefix
        ends.add(chain)
    return ends.chains


@dataclass(slots=True)
class _AlikeEnds:
    """The chains whose last calls have the same blocks and model, in two heaps."""

    running: list[tuple[float, int]] = field(default_factory=list)  # the last call's end, and the chain's number
    ended: list[int] = field(default_factory=list)


class _ChainEnds:
    """The last call of each chain, by prefix. Calls must come in the order of time."""

    def __init__(self) -> None:
        self.chains: list[_Chain] = []
        self._alike: dict[tuple[Prefix, str], _AlikeEnds] = defaultdict(_AlikeEnds)
        # The (blocks, -number) of the best end that starts with a prefix. Ends only grow, so none is ever withdrawn.
        self._best: dict[Prefix, tuple[int, int]] = {}
        self._unranked: set[_Chain] = set()  # `_best` is brought up to date only for a fork

    def add(self, chain: _Chain) -> None:
        last = chain.calls[-1]
        heapq.heappush(self._alike[chain.tail, last.model].running, (last.end, chain.number))
        self._unranked.add(chain)

    def take_extended(self, call: RecordedCall, whole: Prefix) -> _Chain | None:
        """The chain whose ended last call is a whole prefix of this one: the longest, then the oldest."""
        for prefix in whole.and_shorter():
            if (alike := self._alike.get((prefix, call.model))) is None:
                continue
            while alike.running and alike.running[0][0] <= call.t + SLACK_S:
                heapq.heappush(alike.ended, heapq.heappop(alike.running)[1])
            if alike.ended:
                number = heapq.heappop(alike.ended)
                if not (alike.ended or alike.running):
                    del self._alike[prefix, call.model]
                return self.chains[number]
        return None

    def closest(self, whole: Prefix) -> RecordedCall | None:
        """The chain end that shares most blocks; then the longest, then the oldest."""
        while self._unranked:
            chain = self._unranked.pop()
            rank = chain.tail.blocks, -chain.number
            for prefix in chain.tail.and_shorter():
                if self._best.get(prefix, (0, 0)) >= rank:
                    break
                self._best[prefix] = rank
        for prefix in whole.and_shorter():
            if prefix in self._best:
                return self.chains[-self._best[prefix][1]].calls[-1]
        return None


class _Forks:
    """The forks that may continue one chain. Each is listed under every prefix of its first call, oldest first."""

    def __init__(self) -> None:
        self._all: set[_Chain] = set()
        self._by_prefix: dict[Prefix, list[_Chain]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._all)

    def add(self, fork: _Chain) -> None:
        self._all.add(fork)
        for prefix in fork.head.and_shorter():
            insort(self._by_prefix[prefix], fork, key=_number)

    def merged(self, other: "_Forks") -> "_Forks":
        """The larger of the two, with the forks of the smaller added."""
        smaller, larger = sorted((self, other), key=len)
        for fork in smaller._all:
            larger.add(fork)
        return larger

    def take_sequel(self, chain: _Chain) -> _Chain | None:
        """Of the forks that start after the chain's end and are not stale: the deepest, then the oldest."""
        last = chain.calls[-1]
        for prefix in chain.tail.and_shorter():
            forks = self._by_prefix.get(prefix, [])
            index = bisect_left(forks, last.end, key=lambda fork: fork.calls[0].t + SLACK_S)
            if index == len(forks):
                continue
            fork = forks[index]
            stale = fork.calls[0].t - last.end > SEAM_MAX_GAP_S and 2 * prefix.blocks < len(last.ids)
            if not stale:
                self._remove(fork)
                return fork
        return None

    def _remove(self, fork: _Chain) -> None:
        self._all.remove(fork)
        for prefix in fork.head.and_shorter():
            forks = self._by_prefix[prefix]
            del forks[bisect_left(forks, fork.number, key=_number)]


def _number(chain: _Chain) -> int:
    return chain.number


def _join_forks(chains: list[_Chain]) -> list[list[RecordedCall]]:
    """A context edit or a compaction looks like a fork: let the likeliest fork continue its chain.

    The forks that lose wait at the new end. Ends are taken in the order of the file.
    """
    ending_at = {chain.calls[-1].at: chain for chain in chains}
    waiting: dict[_Chain, _Forks] = defaultdict(_Forks)
    for fork in chains:
        point = fork.forked_from
        if point is not None and point.at in ending_at and point.model == fork.calls[0].model:
            waiting[ending_at[point.at]].add(fork)
    # Joined chains form a row. Its two ends know each other.
    last_of = {chain: chain for chain in chains}
    first_of = dict(last_of)
    queue = sorted(chain.calls[-1].at for chain in waiting)
    while queue:
        chain = ending_at[heapq.heappop(queue)]
        if chain not in waiting or (sequel := waiting[chain].take_sequel(chain)) is None:
            continue
        chain.sequel = sequel
        first, last = first_of.pop(chain), last_of.pop(sequel)
        last_of[first], first_of[last] = last, first
        if losers := waiting.pop(chain):
            waiting[last] = losers.merged(waiting[last])
            heapq.heappush(queue, last.calls[-1].at)
    return [_with_sequels(chain) for chain in chains if chain in last_of]


def _with_sequels(chain: _Chain) -> list[RecordedCall]:
    calls = list(chain.calls)
    while chain.sequel is not None:
        chain = chain.sequel
        calls += chain.calls
    return calls
