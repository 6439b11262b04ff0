"""A corpus in figures, and the hit rate that an LRU prefix cache of each size would give it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from loadgen.model import Json, Message, Trace, Turn
from loadgen.plan import Plan
from loadgen.report import stats
from loadgen.schedule.session import Dispatch
from loadgen.schedule.virtual import Rehearsal, Shelved
from loadgen.workload.corpus import Corpus

PREFILL_TOKENS_PER_S = 50_000
MAX_REQUESTS = 50_000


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


def prompts_of(corpus: Corpus, plan: Plan, token_s: float) -> list[Prompt]:
    """In the order of a replay. A log has its own; for sessions the scheduler is played against a steady server."""
    if corpus.format == "log":
        traces = map(corpus.load, range(min(len(corpus), MAX_REQUESTS)))
        return [Prompt(0, t, turn := t.streams[0].turns[0], list(turn.added), True) for t in traces]

    def serve(dispatch: Dispatch) -> tuple[float, str]:
        turn = dispatch.turn
        uncached = (turn.total_blocks - dispatch.reusable_blocks) * dispatch.session.trace.block_size
        return max(0, uncached) / PREFILL_TOKENS_PER_S + token_s * (1 if dispatch.warmup else turn.max_tokens), "ok"

    rehearsal = Rehearsal(plan, Shelved(len(corpus), lru_cache(maxsize=None)(corpus.load)), serve)
    rehearsal.run()
    return [
        Prompt(
            0 if session.trace.shared_ids else session.seat.number,
            session.trace,
            sent.dispatch.turn,
            sent.messages,
            not sent.dispatch.warmup,
        )
        for sent in rehearsal.sent
        for session in [sent.dispatch.session]
    ]


def _pieces(prompt: Prompt) -> Iterator[tuple[object, Iterable[int], list[int]]]:
    """Runs of cacheable pieces: whose they are, their ids, and their sizes."""
    size, trace = prompt.trace.block_size, prompt.trace
    for index, message in enumerate(prompt.messages):
        shared = message.role == "system" and not trace.shared_ids  # it comes before the session's marker
        owner = trace.id if shared else prompt.session
        yield owner, memoryview(message.blocks).cast("q"), [size] * message.block_count
        if rest := message.filler + message.text_tokens:
            yield (owner, "rest"), [hash((index, message.filler_id, message.text, rest))], [rest]


def hit_rates(prompts: Sequence[Prompt], capacities: Sequence[int]) -> list[float | None]:
    """By stack distance: a piece hits if less than the capacity has been used since, counting its own prefix."""
    last_use: dict[object, dict[int, int]] = defaultdict(dict)
    held = np.zeros(len(prompts) + 1)  # the tokens that each prompt was the last to use
    hits, total = np.zeros(len(capacities)), 0
    for now, prompt in enumerate(prompts):
        users: list[int] = []
        amounts: list[int] = []
        for owner, ids, sizes in _pieces(prompt):
            known = last_use[owner]
            users += (known.get(piece, -1) for piece in ids)
            known.update(dict.fromkeys(ids, now))
            amounts += sizes
        user, size = np.array(users, int), np.array(amounts, int)
        ends = size.cumsum()
        first = prompt.messages[0] if prompt.messages else Message("user")
        system = first.tokens(prompt.trace.block_size) * (first.role == "system")
        framed = max(system, (prompt.turn.framed_blocks + bool(first.text)) * prompt.trace.block_size)
        lead = min(
            int(np.argmax(np.append(user, -1) < 0)), int(ends.searchsorted(framed, "right")) + prompt.trace.shared_ids
        )
        if prompt.counted and lead:
            since = held[now::-1].cumsum()[now - 1 - np.minimum(user[:lead], now - 1)]
            run_starts = np.maximum.accumulate(np.where(np.diff(user[:lead], prepend=-1), (ends - size)[:lead], 0))
            distance = np.maximum.accumulate(since + ends[:lead] - run_starts)
            hits += np.append(0, ends)[distance.searchsorted(capacities, "right")]
        total += int(size.sum()) * prompt.counted
        np.subtract.at(held, user, size)
        held[now] += size.sum()
    return [stats.ratio(count, total) for count in hits]
