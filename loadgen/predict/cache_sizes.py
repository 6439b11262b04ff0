"""A corpus in figures, and the hit rate that an LRU prefix cache of each size would give it."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgen.clock import NS_PER_S
from loadgen.figures import stats
from loadgen.model import Json, Message, Trace, Turn
from loadgen.plan import Plan
from loadgen.schedule.session import Dispatch
from loadgen.schedule.virtual import Rehearsal, Shelved
from loadgen.workload.corpus import Corpus

MAX_REQUESTS = 50_000
SAME_RATE = 0.002  # a smaller cache that loses less than this leaves the order as it is


class Speed(NamedTuple):
    token_s: float
    prefill_rate: float


class Prompt(NamedTuple):
    session: int
    trace: Trace
    turn: Turn
    messages: list[Message]
    counted: bool


def describe_corpus(corpus: Corpus) -> Json:
    columns: dict[str, list[float]] = defaultdict(list)
    hit_blocks = total_blocks = 0
    for trace in map(corpus.load, range(len(corpus))):
        columns["turns_per_session"].append(sum(len(stream.turns) for stream in trace.streams))
        columns["streams_per_session"].append(len(trace.streams))
        for stream in trace.streams:
            for turn, messages in zip(stream.turns, stream.prompts(), strict=True):
                columns["input_tokens"].append(sum(message.tokens(trace.block_size) for message in messages))
                columns["output_tokens"].append(turn.max_tokens)
                columns["wait_s"].append(np.nan if turn.delay_s is None else turn.delay_s)
                hit_blocks, total_blocks = hit_blocks + turn.hit_blocks, total_blocks + turn.total_blocks
    if (times := corpus.arrivals()) is not None:
        columns["wait_s"] = np.diff(times).tolist()
    described = {name: stats.describe(np.array(values, float)) for name, values in columns.items()}
    return {
        "name": corpus.name,
        "format": corpus.format,
        "traces": len(corpus),
        "requests": len(columns["input_tokens"]),
        "ideal_hit": stats.ratio(hit_blocks, total_blocks),
        **{name: {key: figures[key] for key in stats.STATISTICS} for name, figures in described.items()},
    }


class Blocks:
    """Numbers the cacheable pieces of prompts: blocks, and what is left of a message after them."""

    def __init__(self) -> None:
        self.count = 0
        self._numbers: dict[object, dict[object, int]] = defaultdict(dict)
        self._messages: dict[tuple[object, int, Message], NDArray[np.int64]] = {}

    def of(self, prompt: Prompt) -> NDArray[np.int64]:
        """Two rows: each piece's number, and its size."""
        trace, parts = prompt.trace, [np.empty((2, 0), np.int64)]
        for index, message in enumerate(prompt.messages):
            shared = message.role == "system" and not trace.shared_ids  # it comes before the session's marker
            key = (trace.id if shared else prompt.session, index, message)
            if (part := self._messages.get(key)) is None:
                part = self._messages[key] = self._number(*key, trace.block_size)
            parts.append(part)
        return np.concatenate(parts, axis=1)

    def _number(self, owner: object, index: int, message: Message, block_size: int) -> NDArray[np.int64]:
        pieces: list[tuple[object, int]] = [(block, block_size) for block in memoryview(message.blocks).cast("q")]
        if rest := message.filler + message.text_tokens:
            pieces.append(((index, message.filler_id, message.text, rest), rest))
        known = self._numbers[owner]
        numbers = [known.setdefault(name, self.count + place) for place, (name, _) in enumerate(pieces)]
        self.count += len(pieces)
        return np.array([numbers, [size for _, size in pieces]], np.int64)


def _at_least(values: NDArray[Any], size: int) -> NDArray[Any]:
    return values if len(values) >= size else np.append(values, np.zeros(size, values.dtype))


class Caches:
    """LRU caches of several sizes at once: a piece hits if less than the capacity has been used since it was."""

    def __init__(self, capacities: Sequence[int]) -> None:
        self._capacities, self._pieces = capacities, Blocks()
        self._last_use = np.zeros(0, np.int32)  # for each piece, a prompt counted from 1
        self._held = np.zeros(0)  # the tokens that each prompt was the last to use
        self._hits, self._total, self._now = np.zeros(len(capacities)), 0, 0

    def rates(self) -> list[float | None]:
        return [stats.ratio(count, self._total) for count in self._hits]

    def use(self, prompt: Prompt) -> tuple[int, int]:
        """The prompt's tokens, and how many of them the first cache held."""
        now = self._now = self._now + 1
        numbers, size = self._pieces.of(prompt)
        held = self._held = _at_least(self._held, now + 1)
        self._last_use = _at_least(self._last_use, self._pieces.count)
        user, self._last_use[numbers] = self._last_use[numbers], now
        ends, hits = size.cumsum(), np.zeros(len(self._capacities), int)
        first = prompt.messages[0] if prompt.messages else Message("user")
        system = first.tokens(prompt.trace.block_size) * (first.role == "system")
        framed = max(system, (prompt.turn.framed_blocks + bool(first.text)) * prompt.trace.block_size)
        seen = int(np.argmin(np.append(user, 0)))
        if lead := min(seen, int(ends.searchsorted(framed, "right")) + prompt.trace.shared_ids):
            since = held[now : user[:lead].min() - 1 : -1].cumsum()[now - 1 - user[:lead]]
            run_starts = np.maximum.accumulate(np.where(np.diff(user[:lead], prepend=-1), (ends - size)[:lead], 0))
            distance = np.maximum.accumulate(since + ends[:lead] - run_starts)
            hits = np.append(0, ends)[distance.searchsorted(self._capacities, "right")]
        self._hits += hits * prompt.counted
        self._total += int(size.sum()) * prompt.counted
        held[:now] -= np.bincount(user, size, now)
        held[now] += size.sum()
        return int(size.sum()), int(hits[0])


def hit_rates(corpus: Corpus, plan: Plan, speed: Speed, capacities: Sequence[int]) -> list[float | None]:
    """For rising capacities. A log has its own order. Sessions queue when a cache misses, which changes theirs."""
    if corpus.format == "log":
        caches = Caches(capacities)
        for trace in map(corpus.load, range(min(len(corpus), MAX_REQUESTS))):
            caches.use(Prompt(0, trace, turn := trace.streams[0].turns[0], list(turn.added), True))
        return caches.rates()
    library, rates = Shelved(len(corpus), lru_cache(maxsize=None)(corpus.load)), list[float | None]()
    while left := capacities[: len(capacities) - len(rates)]:
        found = _rehearse(plan, library, speed, left[::-1])
        rates += takewhile(lambda rate: (found[0] or 0) - (rate or 0) < SAME_RATE, found)  # noqa: B023
    return rates[::-1]


def _rehearse(plan: Plan, library: Shelved, speed: Speed, capacities: Sequence[int]) -> list[float | None]:
    """The scheduler against a server with the first capacity, which prefills in order and runs what fits."""
    caches, running, free_s = Caches(capacities), list[tuple[float, int]](), 0.0

    def serve(dispatch: Dispatch) -> tuple[float, str]:
        nonlocal free_s
        session, now_s = dispatch.session, rehearsal.now_ns / NS_PER_S
        owner = 0 if session.trace.shared_ids else session.seat.number
        tokens, hits = caches.use(Prompt(owner, session.trace, dispatch.turn, dispatch.messages, not dispatch.warmup))
        free_s = max(free_s, now_s)
        while running and (running[0][0] <= free_s or tokens + sum(size for _, size in running) > capacities[0]):
            free_s = max(free_s, heapq.heappop(running)[0])
        free_s += (tokens - hits) / speed.prefill_rate
        end_s = free_s + speed.token_s * dispatch.max_tokens
        heapq.heappush(running, (end_s, tokens))
        return end_s - now_s, "ok"

    rehearsal = Rehearsal(replace(plan, warmup_timeout=1e9), library, serve)
    rehearsal.run()
    return caches.rates()
