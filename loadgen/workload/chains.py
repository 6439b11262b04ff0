"""A recorded request, and the split of interleaved requests into conversations (chains).

The rules are AgentX's; docs/workload.md states them in words.
"""

import heapq
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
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

    @property
    def end(self) -> float:
        return self.t + max(self.api_time, 0.0)

    @property
    def order(self) -> tuple[float, tuple[int, ...]]:
        return self.t, self.at


@dataclass(slots=True, eq=False)
class _Chain:
    number: int
    calls: list[RecordedCall]
    depth: int = 0  # blocks shared with the call that it forked from
    joined: bool = field(default=False, init=False)


def shared_blocks(one: Ids, other: Ids) -> int:
    length = min(len(one), len(other))
    if not length:
        return 0
    differs = one[:length] != other[:length]
    first = int(differs.argmax())
    return first if differs[first] else length


def split(calls: list[RecordedCall]) -> tuple[list[RecordedCall], list[list[RecordedCall]], Ids]:
    """The main chain, the side chains, and the blocks with which the main chain proper starts."""
    ordered = sorted(calls, key=lambda call: call.order)
    aside = [call for call in ordered if not len(call.ids)]
    hashed = [call for call in ordered if len(call.ids)]
    if len(ordered) > 1 and hashed and hashed[0] is ordered[0] and _is_preamble(hashed[0], hashed[1:]):
        aside.append(hashed.pop(0))
    if not hashed:
        return ordered, [], np.empty(0, np.int64)
    chains, forks = _grow(hashed)
    _join_forks(chains, forks)
    main, *sides = (chain.calls for chain in chains if not chain.joined)
    lead = main[0].ids
    if aside:
        main = sorted(aside + main, key=lambda call: call.order)
    return main, sides, lead


def _is_preamble(first: RecordedCall, rest: list[RecordedCall]) -> bool:
    if any(call.ids[0] == first.ids[0] for call in rest):
        return False
    return first.output_tokens <= TITLE_MAX_TOKENS or not any(np.isin(first.ids, call.ids).any() for call in rest)


def _grow(calls: list[RecordedCall]) -> tuple[list[_Chain], dict[RecordedCall, list[_Chain]]]:
    chains: list[_Chain] = []
    by_last_block: dict[tuple[int, int], list[_Chain]] = {}  # (length, last id) of each chain's end
    lengths: dict[int, int] = {}
    forks: dict[RecordedCall, list[_Chain]] = {}
    for call in calls:
        chain = _extended(call, by_last_block, lengths)
        if chain is None:
            parent, depth = _closest(call.ids, chains)
            chain = _Chain(len(chains), [], depth)
            chains.append(chain)
            if parent is not None:
                forks.setdefault(parent, []).append(chain)
        else:
            end = chain.calls[-1].ids
            by_last_block[len(end), int(end[-1])].remove(chain)
            lengths[len(end)] -= 1
            if not lengths[len(end)]:
                del lengths[len(end)]
        chain.calls.append(call)
        by_last_block.setdefault((len(call.ids), int(call.ids[-1])), []).append(chain)
        lengths[len(call.ids)] = lengths.get(len(call.ids), 0) + 1
    return chains, forks


def _extended(
    call: RecordedCall, by_last_block: dict[tuple[int, int], list[_Chain]], lengths: dict[int, int]
) -> _Chain | None:
    """The chain whose ended last call is a whole prefix of this one: the longest, then the oldest."""
    for length in sorted((n for n in lengths if n <= len(call.ids)), reverse=True):
        for chain in sorted(by_last_block.get((length, call.ids.item(length - 1)), ()), key=lambda c: c.number):
            last = chain.calls[-1]
            if _can_follow(last, call) and shared_blocks(last.ids, call.ids) == length:
                return chain
    return None


def _can_follow(last: RecordedCall, call: RecordedCall) -> bool:
    return last.model == call.model and last.end <= call.t + SLACK_S


def _closest(ids: Ids, chains: list[_Chain]) -> tuple[RecordedCall | None, int]:
    """The chain end that shares most blocks; then the longest, then the oldest."""
    best, depth = None, 0
    for chain in reversed(chains):
        last = chain.calls[-1]
        needed = depth if best is not None and len(last.ids) >= len(best.ids) else depth + 1
        # One comparison rules out nearly every chain.
        if needed > min(len(last.ids), len(ids)) or last.ids.item(needed - 1) != ids.item(needed - 1):
            continue
        if (shared := shared_blocks(last.ids, ids)) >= needed:
            best, depth = last, shared
    return best, depth


def _join_forks(chains: list[_Chain], forks: dict[RecordedCall, list[_Chain]]) -> None:
    """A context edit or a compaction looks like a fork: let the likeliest fork continue its chain."""
    ending_at = {chain.calls[-1]: chain for chain in chains}
    points = {call.at: call for call in ending_at}
    queue = sorted(call.at for call in forks if call in ending_at)
    while queue:
        point = points[heapq.heappop(queue)]
        waiting = [fork for fork in forks.get(point, ()) if not fork.joined]
        fit = [fork for fork in waiting if _continues(point, fork)]
        if point not in ending_at or not fit:
            continue
        chosen = max(fit, key=lambda fork: (fork.depth, -fork.calls[0].t, -fork.number))
        owner = ending_at.pop(point)
        owner.calls += chosen.calls
        chosen.joined = True
        end = owner.calls[-1]
        ending_at[end] = owner
        for fork in waiting:
            if fork is not chosen and (depth := shared_blocks(end.ids, fork.calls[0].ids)):
                fork.depth = depth
                forks.setdefault(end, []).append(fork)
                heapq.heappush(queue, end.at)


def _continues(point: RecordedCall, fork: _Chain) -> bool:
    first = fork.calls[0]
    stale = first.t - point.end > SEAM_MAX_GAP_S and 2 * fork.depth < len(point.ids)
    return _can_follow(point, first) and not stale
