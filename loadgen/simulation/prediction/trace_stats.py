"""A corpus in figures, as `loadgen traces stats` gives them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from loadgen.plan.options import Plan
from loadgen.results.figures import stats
from loadgen.simulation.prediction.cache_sizes import MAX_REQUESTS, hit_rates
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus, Progress
from loadgen.workload.logged_counts import HitTally, LogCheck
from loadgen.workload.sessions.messages import prompt_sizes

PLAYS_OF_CORPUS = 4
SETTLING_TURNS = 10  # each lane plays a session of the mean length, and then so many turns more

Spread = dict[str, float | None]
"""The value of each of `stats.STATISTICS`."""


class CacheSizeHit(TypedDict):
    """The hit rate that is predicted for one cache size."""

    tokens: int
    hit: float | None


class TraceStats(TypedDict):
    """The document that `loadgen traces stats --json` prints."""

    name: str
    format: str
    reading: str  # how the files were understood
    traces: int
    requests: int
    ideal_hit: float | None
    log: LogCheck | None  # None unless the files count tokens apart from the lengths that are played
    turns_per_session: Spread
    streams_per_session: Spread
    input_tokens: Spread
    output_tokens: Spread
    wait_s: Spread
    conc: int | None  # None for a log, which is played in its recorded order
    cache: list[CacheSizeHit]


def trace_stats(
    corpus: Corpus, plan: Plan, settings: Settings, capacities: Sequence[int], progress: Progress = lambda _: None
) -> TraceStats:
    """`capacities` are cache sizes in tokens, rising."""
    columns: dict[str, list[float]] = defaultdict(list)
    tally = HitTally()
    for index, trace in enumerate(map(corpus.load, range(len(corpus)))):
        progress(f"counting trace {index + 1:,} of {len(corpus):,}")
        tally.add(trace)
        columns["turns"].append(sum(len(stream.turns) for stream in trace.streams))
        columns["streams"].append(len(trace.streams))
        for stream in trace.streams:
            for turn, tokens in zip(stream.turns, prompt_sizes(stream, trace.block_size), strict=True):
                columns["input"].append(tokens)
                columns["output"].append(turn.max_tokens)
                columns["wait"].append(np.nan if turn.delay_s is None else turn.delay_s)
    if (times := corpus.arrivals()) is not None and max(columns["turns"]) == 1:
        columns["wait"] = np.diff(times).tolist()
    if plan.requests == MAX_REQUESTS:  # a small corpus has shown all that it can long before
        requests = len(columns["input"])
        enough = max(PLAYS_OF_CORPUS * requests, plan.conc * (requests // len(corpus) + SETTLING_TURNS))
        plan = replace(plan, requests=min(MAX_REQUESTS, enough))
    rates = hit_rates(corpus, plan, settings, capacities, progress)
    return TraceStats(
        name=corpus.name,
        format=corpus.format,
        reading=corpus.reading,
        traces=len(corpus),
        requests=len(columns["input"]),
        ideal_hit=tally.ideal_hit(),
        log=tally.check(),
        turns_per_session=_spread(columns["turns"]),
        streams_per_session=_spread(columns["streams"]),
        input_tokens=_spread(columns["input"]),
        output_tokens=_spread(columns["output"]),
        wait_s=_spread(columns["wait"]),
        conc=None if corpus.format == "log" else plan.conc,
        cache=[CacheSizeHit(tokens=size, hit=rate) for size, rate in zip(capacities, rates, strict=True)],
    )


def _spread(values: list[float]) -> Spread:
    described = stats.describe(np.array(values, float))
    return {key: described[key] for key in stats.STATISTICS}
