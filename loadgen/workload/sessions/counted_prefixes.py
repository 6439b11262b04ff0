"""Block ids for prompts that are known only by their counts: each shares with an earlier one what it found cached."""

from bisect import bisect_left, insort
from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall
from loadgen.workload.sessions.prefixes import Ids
from loadgen.workload.sessions.text import BLOCK

MOST_RECENT_PROMPTS = 4096


@dataclass(slots=True, eq=False)
class CountedPrompt:
    """A call's prompt: the first `kept` blocks of an earlier prompt, and then blocks of its own."""

    call: CountedCall
    earlier: "CountedPrompt | None" = None
    kept: int = 0
    first_id: int = 0
    system_blocks: int = 0  # those that it shares with other sessions

    @property
    def blocks(self) -> int:
        return self.call.input_tokens // BLOCK

    def own_ids(self, until_blocks: int) -> Ids:
        return np.arange(self.first_id, self.first_id + until_blocks - self.kept, dtype=np.int64)

    def ids(self) -> Ids:
        """They are made on demand, since those of a whole log would take many times the memory of its calls."""
        runs, prompt = [self.own_ids(self.blocks)], self
        while prompt.earlier is not None:
            runs.append(prompt.earlier.own_ids(prompt.kept))
            prompt = prompt.earlier
        return np.concatenate(runs[::-1])


Thread = list[CountedPrompt]


def link_sessions(sessions: list[list[Thread]], reading: Reading) -> None:
    """A thread's first prompt shares with one of its own session, or else with a first prompt of any session."""
    unknown = _models_without_cache_counts([thread for session in sessions for thread in session], reading)
    openings = _RecentPrompts()
    own: dict[int, _RecentPrompts] = defaultdict(_RecentPrompts)
    left = [len(session) for session in sessions]  # threads that have not begun
    steps = [(number, thread, k) for number, its in enumerate(sessions) for thread in its for k in range(len(thread))]
    for number, thread, k in sorted(steps, key=lambda step: step[1][step[2]].call.start):
        prompt = thread[k]
        cached = prompt.call.cached_tokens or 0
        if k:
            # In WEKA, one shared block marks it as the same thread.
            _keep(prompt, thread[k - 1], max(1, _shared_with_last(thread, k, unknown) // BLOCK), reading)
        elif (parent := own[number].nearest(prompt.call)) and not _nearer(openings, parent, prompt.call):
            _keep(prompt, parent, cached // BLOCK, reading)
        else:
            _open(prompt, openings, reading)
        left[number] -= not k
        if left[number]:
            own[number].add(prompt)
        else:
            own.pop(number, None)


def link_arrivals(prompts: list[CountedPrompt], reading: Reading) -> None:
    """The log does not say whose calls these are, so any recent prompt may be the one that was cached."""
    recent = _RecentPrompts()
    for prompt in prompts:
        _keep(prompt, recent.nearest(prompt.call), (prompt.call.cached_tokens or 0) // BLOCK, reading)
        recent.add(prompt)


class _RecentPrompts:
    def __init__(self) -> None:
        self._by_size: dict[str, list[CountedPrompt]] = defaultdict(list)  # for each model
        self._by_age: deque[CountedPrompt] = deque()

    def add(self, prompt: CountedPrompt) -> None:
        insort(self._by_size[prompt.call.model], prompt, key=_size_then_newest)
        self._by_age.append(prompt)
        if len(self._by_age) > MOST_RECENT_PROMPTS:
            oldest = self._by_age.popleft()
            prompts = self._by_size[oldest.call.model]
            del prompts[prompts.index(oldest, bisect_left(prompts, _size_then_newest(oldest), key=_size_then_newest))]

    def nearest(self, call: CountedCall) -> CountedPrompt | None:
        """Of the prompts that can have held what the call found cached, the nearest to that in size."""
        prompts, cached = self._by_size[call.model], call.cached_tokens or 0
        index = bisect_left(prompts, cached, key=lambda prompt: prompt.call.input_tokens)
        near = [prompt for prompt in prompts[max(0, index - 1) : index + 1] if prompt.call.reach + BLOCK >= cached]
        return min(near, key=lambda prompt: _distance(prompt, call), default=None) if cached >= BLOCK else None


def _size_then_newest(prompt: CountedPrompt) -> tuple[float, ...]:
    return prompt.call.input_tokens, -prompt.call.start


def _distance(earlier: CountedPrompt, call: CountedCall) -> int:
    return abs(earlier.call.input_tokens - (call.cached_tokens or 0))


def _nearer(openings: _RecentPrompts, parent: CountedPrompt, call: CountedCall) -> bool:
    """A first subagent may have found its system text cached by another session, though its parent is long enough."""
    return 2 * (call.cached_tokens or 0) < parent.call.input_tokens and bool(
        (other := openings.nearest(call)) and _distance(other, call) < _distance(parent, call)
    )


def _open(prompt: CountedPrompt, openings: _RecentPrompts, reading: Reading) -> None:
    """What came from another session is the system message of both, since only that precedes a session's marker."""
    prompt.system_blocks = min((prompt.call.cached_tokens or 0) // BLOCK, _most_system_blocks(prompt))
    other, shared = openings.nearest(prompt.call), 0
    if other is not None:
        shared = min(prompt.system_blocks, _most_system_blocks(other))
        other.system_blocks = max(other.system_blocks, shared)
    _keep(prompt, other, shared, reading)
    openings.add(prompt)


def _most_system_blocks(prompt: CountedPrompt) -> int:
    return (prompt.call.input_tokens - 1) // BLOCK  # the user has the last word


def _keep(prompt: CountedPrompt, earlier: CountedPrompt | None, blocks: int, reading: Reading) -> None:
    prompt.kept = min(blocks, prompt.blocks, earlier.blocks if earlier else 0)
    while earlier is not None and prompt.kept <= earlier.kept:  # that one has all these blocks from another
        earlier = earlier.earlier
    prompt.earlier, prompt.first_id = earlier, reading.ids_used
    reading.ids_used += prompt.blocks - prompt.kept


def _shared_with_last(thread: Thread, k: int, models_by_history: set[str]) -> int:
    last, call = thread[k - 1].call, thread[k].call
    if call.model not in models_by_history and not call.input_estimated:
        return call.cached_tokens or 0
    if call.input_tokens >= last.input_tokens:
        return last.input_tokens
    return max(call.cached_tokens or 0, min(thread[0].call.cached_tokens or 0, call.input_tokens - 1))


def _models_without_cache_counts(threads: list[Thread], reading: Reading) -> set[str]:
    """With these, a prompt that grew holds all of the last, and not only as much as the provider found cached."""
    reading.consulted.add("log_prefix")
    choice = reading.options.log_prefix
    later = [prompt.call for thread in threads for prompt in thread[1:]]
    unknown = {call.model for call in later}
    if choice == "cached":
        unknown = set()
    elif choice is None:
        if any(call.cached_tokens for call in later):  # else even a stated 0 is more likely a server that counts none
            unknown -= {call.model for call in later if call.cached_tokens is not None}
        if unknown:
            whose = " for some models" if any(call.cached_tokens for call in later) else ""
            reading.notes.append(
                f"the log counts no cached tokens{whose}, so a prompt that grew is taken to hold the last; "
                "--log-prefix settles it"
            )
        for last, call in (pair for thread in threads for pair in pairwise(prompt.call for prompt in thread)):
            missed = 2 * (call.cached_tokens or 0) < last.input_tokens <= call.input_tokens
            if missed and call.model not in unknown and not call.input_estimated:
                what = "prompt(s) grew but missed the provider's cache, and miss here too without --log-prefix history"
                reading.counter(what, call.place)
    by_history = choice == "history" or (later and all(call.model in unknown for call in later))
    reading.facts.append("prefixes by history" if by_history else "prefixes as the provider cached them")
    return unknown
