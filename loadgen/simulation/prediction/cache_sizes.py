"""The hit rate that an LRU prefix cache of each size would give a corpus."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

from loadgen.base.model import Reply
from loadgen.load.schedule.session import Dispatch
from loadgen.load.schedule.virtual import LocalTraces, Rehearsal
from loadgen.plan.options import Plan
from loadgen.results.figures import stats
from loadgen.simulation.model.cache import PrefixCache, Prompt
from loadgen.simulation.prediction.blocks import PromptKeys, TracePrompt
from loadgen.simulation.prediction.server import ModelServer
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus, Progress

MAX_REQUESTS = 50_000
NO_TIMEOUT_S = 1e9
MOST_KEPT_TRACES = 1024
SAME_HIT = 0.005


def hit_rates(
    corpus: Corpus, plan: Plan, settings: Settings, capacities: Sequence[int], progress: Progress = lambda _: None
) -> list[float | None]:
    """One for each of the rising `capacities`. Sizes between two that hit alike are not played."""
    traces = LocalTraces(len(corpus), lru_cache(MOST_KEPT_TRACES)(corpus.load))
    logged = _in_recorded_order(corpus) if corpus.format == "log" else None

    @cache
    def rate_with(capacity: int) -> float | None:
        progress(f"playing against a cache of {capacity:,} tokens")
        if logged is not None:
            return _looked_up(logged, PrefixCache(capacity))
        return _rehearsed(traces, plan, replace(settings, cache_tokens=capacity))

    def rates_of(sizes: Sequence[int]) -> list[float | None]:
        lowest, highest = rate_with(sizes[0]), rate_with(sizes[-1])
        if len(sizes) <= 2 or abs((highest or 0) - (lowest or 0)) < SAME_HIT:
            return [*[lowest] * (len(sizes) - 1), highest]
        middle = (len(sizes) - 1) // 2
        return rates_of(sizes[: middle + 1]) + rates_of(sizes[middle:])[1:]

    return rates_of(capacities)


def _rehearsed(traces: LocalTraces, plan: Plan, settings: Settings) -> float | None:
    """Sessions queue when a cache misses, which changes their order, so each size is played."""
    replies: list[Reply] = []

    def count(dispatch: Dispatch, reply: Reply) -> None:
        if not dispatch.warmup and reply.error is None:
            replies.append(reply)

    rehearsal = Rehearsal(replace(plan, warmup_timeout=NO_TIMEOUT_S), traces)
    server = ModelServer(settings, rehearsal.timeline, routing_keys=True)
    rehearsal.run(server, on_end=count)
    return stats.ratio(
        sum(each.cached_tokens or 0 for each in replies), sum(each.input_tokens or 0 for each in replies)
    )


def _in_recorded_order(log: Corpus) -> list[Prompt]:
    timed = [
        (turn.t, TracePrompt(0, trace, messages))
        for trace in map(log.load, range(min(len(log), MAX_REQUESTS)))
        for turn, messages in zip(trace.streams[0].turns, trace.streams[0].prompts(), strict=True)
    ]
    return [PromptKeys().of(prompt) for _, prompt in sorted(timed, key=lambda pair: pair[0])[:MAX_REQUESTS]]


def _looked_up(prompts: list[Prompt], held: PrefixCache) -> float | None:
    hit_tokens = 0
    for prompt in prompts:
        hit_tokens += held.look_up(prompt._replace(tokens=prompt.tokens + 1))[0]  # even its last block may hit
        held.store(prompt)
    return stats.ratio(hit_tokens, sum(prompt.tokens for prompt in prompts))
