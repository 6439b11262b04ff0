"""The hit rate that an LRU prefix cache of each size would give a corpus."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from loadgen.clock import NS_PER_S, Timeline, Timer, to_ns
from loadgen.figures import stats
from loadgen.model import Reply
from loadgen.plan import Plan
from loadgen.predict.blocks import BlockNumbers, TracePrompt
from loadgen.schedule.session import Dispatch
from loadgen.schedule.virtual import LocalTraces, Rehearsal
from loadgen.servermodel.cache import StackedCaches
from loadgen.servermodel.estimate import EngineEstimate
from loadgen.servermodel.timing import StepCost
from loadgen.workload.corpus import Corpus

MAX_REQUESTS = 50_000
SAME_RATE = 0.002  # a smaller cache that loses less than this leaves the order of requests as it is
NO_TIMEOUT_S = 1e9


def hit_rates(corpus: Corpus, plan: Plan, cost: StepCost, capacities: Sequence[int]) -> list[float | None]:
    """One for each of the rising `capacities`."""
    if corpus.format == "log":
        return _in_recorded_order(corpus, capacities)
    # Sessions queue when a cache misses, which changes their order. So a rehearsal holds for the largest cache left
    # and for those that hit as well as it does, and the smaller ones need another.
    traces = LocalTraces(len(corpus), cache(corpus.load))
    falling = capacities[::-1]
    rates: list[float | None] = []
    while left := falling[len(rates) :]:
        counter = _HitCounter(left)
        rehearsal = Rehearsal(replace(plan, warmup_timeout=NO_TIMEOUT_S), traces)
        rehearsal.run(_EstimatedServer(rehearsal.timeline, counter, EngineEstimate(left[0], cost)))
        found = counter.rates()
        for rate in found:
            if (found[0] or 0) - (rate or 0) >= SAME_RATE:
                break
            rates.append(rate)
    return rates[::-1]


def _in_recorded_order(log: Corpus, capacities: Sequence[int]) -> list[float | None]:
    counter = _HitCounter(capacities)
    prompts = [
        TracePrompt(0, trace, turn, messages)
        for trace in map(log.load, range(min(len(log), MAX_REQUESTS)))
        for turn, messages in zip(trace.streams[0].turns, trace.streams[0].prompts(), strict=True)
    ]
    for prompt in sorted(prompts, key=lambda prompt: prompt.turn.t)[:MAX_REQUESTS]:
        counter.use(prompt, measured=True)
    return counter.rates()


class _HitCounter:
    """The hits of measured prompts at each capacity."""

    def __init__(self, capacities: Sequence[int]) -> None:
        self._blocks, self._caches = BlockNumbers(), StackedCaches(capacities)
        self._hit_tokens, self._prompt_tokens = np.zeros(len(capacities)), 0

    def use(self, prompt: TracePrompt, measured: bool) -> tuple[int, int]:
        """The prompt's tokens, and how many of them the first cache held."""
        numbers, sizes, reusable = self._blocks.for_stack(prompt)
        tokens, hits = int(sizes.sum()), self._caches.use(numbers, sizes, reusable)
        if measured:
            self._hit_tokens += hits
            self._prompt_tokens += tokens
        return tokens, int(hits[0])

    def rates(self) -> list[float | None]:
        return [stats.ratio(hits, self._prompt_tokens) for hits in self._hit_tokens]


class _EstimatedServer:
    """A virtual server that has the counter's first cache, and knows at once when each reply will end."""

    def __init__(self, timeline: Timeline, counter: _HitCounter, engine: EngineEstimate) -> None:
        self._timeline, self._counter, self._engine = timeline, counter, engine
        self._pending: dict[int, tuple[int, Timer]] = {}  # by the dispatch's id(): when it was sent, and its end

    def submit(self, dispatch: Dispatch, on_reply: Callable[[Reply], None]) -> None:
        now_ns = self._timeline.now_ns()
        now_s = now_ns / NS_PER_S
        tokens, cached = self._counter.use(TracePrompt.of(dispatch), measured=not dispatch.warmup)
        first_s, last_s = self._engine.add(now_s, tokens, cached, dispatch.max_tokens)
        first_ns, last_ns = now_ns + to_ns(first_s - now_s), now_ns + to_ns(last_s - now_s)

        def end(_: int) -> None:
            del self._pending[id(dispatch)]
            reply = Reply(sent_ns=now_ns, first_token_ns=first_ns, last_token_ns=last_ns, end_ns=last_ns)
            reply.input_tokens, reply.cached_tokens, reply.output_tokens = tokens, cached, dispatch.max_tokens
            on_reply(reply)

        self._pending[id(dispatch)] = now_ns, self._timeline.at(last_ns, end, movable=False)

    def cancel(self, dispatch: Dispatch) -> Reply:
        sent_ns, timer = self._pending.pop(id(dispatch))
        timer.cancel()
        return Reply(sent_ns=sent_ns)
