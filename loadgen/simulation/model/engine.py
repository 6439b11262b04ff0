"""An engine, after vLLM's scheduler: continuous batching in steps, where a long prefill delays every decode.

Its owner keeps the clock: it calls `begin_step`, lets the time that this gives pass, and calls `end_step`.
"""

import math
import random
from collections import deque
from dataclasses import dataclass

from loadgen.base.clock import NS_PER_S, to_ns
from loadgen.simulation.model.cache import PrefixCache
from loadgen.simulation.model.request import EngineRequest, WorkDone
from loadgen.simulation.model.timing import StepCost, StepWork

PREFILL_CHUNK_TOKENS = 16_384
MOST_STEPS_ALIKE = 256  # the contexts grow meanwhile


@dataclass(frozen=True)
class EngineConfig:
    """An engine's limits, its speed and its speculation."""

    cache_tokens: int
    max_batch: int
    cost: StepCost
    acceptance_length: float | None = None  # mean tokens a decode step; None without speculation
    one_draw_per_batch: bool = False  # all requests of a step accept as many tokens, as in SGLang
    seed: int = 0
    chunk_tokens: int = PREFILL_CHUNK_TOKENS  # the most that one step prefills
    long_prefill_tokens: int = 0  # the most that it prefills of one request; 0 for no such cap
    host_tokens: int = 0  # a second tier, which gets a copy of every prompt
    host_rate: float = math.inf
    transfer_rate: float = math.inf


class Engine:
    """One worker's queue, batch and prefix cache."""

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self.counters = WorkDone()
        self.waiting: deque[EngineRequest] = deque()
        self.loading: deque[EngineRequest] = deque()  # They have their room, and their KV comes in this order.
        self.running: dict[EngineRequest, None] = {}  # in the order of admission
        self.cache, self._host = PrefixCache(config.cache_tokens), PrefixCache(config.host_tokens)
        self.step_log: list[tuple[int, StepWork]] | None = None  # if set, gets each step with its start
        self._kept: set[EngineRequest] = set()  # prefilled, for a decode worker to fetch
        self._rng = random.Random(config.seed)
        self._most_tokens = math.ceil(config.acceptance_length or 1)  # that a step gives one request
        self._began_ns = self._step_ns = self._link_free_ns = 0
        self._prefilled = False  # in this step
        self._prefilling: list[EngineRequest] = []  # those that had prompt left to compute when this step began

    @property
    def idle(self) -> bool:
        return not (self.running or self.waiting or self.loading)

    @property
    def load(self) -> int:
        return len(self.running) + len(self.waiting) + len(self.loading)

    def add(self, request: EngineRequest) -> None:
        self.waiting.append(request)

    def remove(self, request: EngineRequest) -> None:
        """Its client has gone, or its KV has been fetched. Removing it again does nothing."""
        if request in self.waiting:
            self.waiting.remove(request)
            return
        if request in self.running:
            del self.running[request]
        elif request in self.loading:
            self.loading.remove(request)
        elif request in self._kept:
            self._kept.remove(request)
        else:
            return
        self._free(request)

    def begin_step(self, now_ns: int) -> int:
        """Makes room, admits what fits, spends the prefill budget, and gives the step's length in nanoseconds."""
        config = self.config
        for arrived in reversed(self.waiting):
            if arrived.queued_ns is not None:
                break
            arrived.queued_ns = now_ns
        admits = not self._preempt()
        prefilling, kv_tokens = deque[EngineRequest](), 0
        for each in self.running:
            if each.to_prefill:
                prefilling.append(each)
            else:
                kv_tokens += each.prompt.tokens + each.generated
        self._prefilling = list(prefilling)
        budget, prefill_tokens, pairs = config.chunk_tokens, 0, 0.0
        while budget and (request := prefilling.popleft() if prefilling else admits and self._next_to_run(now_ns)):
            computed = min(budget, request.to_prefill, config.long_prefill_tokens or budget)
            before = request.prompt.tokens + request.generated - request.to_prefill
            if computed == 1:  # The last token of a prompt whose KV was fetched is computed as any decode is.
                kv_tokens += before
            else:
                prefill_tokens += computed
                pairs += computed * (before + computed / 2)
            request.to_prefill -= computed
            budget -= computed
        work = StepWork(len(self.running), kv_tokens, prefill_tokens, pairs)
        self._began_ns, self._prefilled = now_ns, budget < config.chunk_tokens
        if self.step_log is not None:
            self.step_log.append((now_ns, work))
        # While all its requests wait for KV or for room, an engine spins: its steps take no time to speak of.
        self._step_ns = max(1, to_ns(config.cost.step_s(work))) if self.running else 1
        return self._step_ns

    def steps_alike(self) -> int:
        """How many steps like the one just begun will pass before something changes, unless a request comes or goes."""
        if self._prefilled:
            return 1
        limits = [MOST_STEPS_ALIKE if self.running else NS_PER_S]
        if self.running:
            left = min([request.max_tokens - request.generated for request in self.running])
            limits += int(left / (self.config.acceptance_length or 1)), self._room() // self._growth()
        if self.loading and len(self.running) < self.config.max_batch:
            limits.append(-((self._began_ns - self.loading[0].loaded_ns) // self._step_ns))
        return max(1, min(limits))

    def end_step(self, now_ns: int, steps: int = 1) -> None:
        """Gives tokens to each request whose prompt is computed. `steps` may be up to `steps_alike`."""
        counters, speculates = self.counters, self.config.acceptance_length is not None
        batch_draw = self._rng.random() if self.config.one_draw_per_batch else None
        gaps: dict[int, int] = {}  # All but a request that was preempted have the same one.
        generated, ended = 0, []
        for request in [request for request in self.running if not request.to_prefill]:
            if request.generated:
                tokens = self._speculate(request, steps, batch_draw) if speculates else steps
                counters.decoded += tokens
                gap_ns = (now_ns - request.last_token_ns) // steps
                gaps[gap_ns] = gaps.get(gap_ns, 0) + steps
                if gap_ns > request.longest_gap_ns:
                    request.longest_gap_ns, request.longest_gap_end_ns = gap_ns, now_ns
            else:
                tokens, request.first_token_ns = 1, now_ns
                counters.count_first_token(request)
            if tokens >= request.max_tokens - request.generated:
                tokens = request.max_tokens - request.generated
                ended.append(request)
            request.generated += tokens
            request.steps += steps
            request.last_token_ns = now_ns
            generated += tokens
            if request.on_tokens is not None:
                request.on_tokens(tokens)
        counters.generated += generated
        counters.decode_steps += steps if gaps else 0
        for gap_ns, count in gaps.items():
            counters.count_gaps(gap_ns, count)
        self.cache.reserve(generated)
        for request in ended:
            self._finish(request)

    def flush_cache(self) -> bool:
        """Whether it was emptied. That is refused while a request runs, as in real engines."""
        if self.running or self.loading or self._kept:
            return False
        self.cache, self._host = PrefixCache(self.config.cache_tokens), PrefixCache(self.config.host_tokens)
        return True

    def _room(self) -> int:
        """A prompt takes its room only as it is computed, so several that are capped can be let in and not fit."""
        return self.config.cache_tokens - self.cache.held_tokens + sum(self._to_prefill())

    def _to_prefill(self) -> list[int]:
        return [request.to_prefill for request in self._prefilling if request in self.running]

    def _growth(self) -> int:
        return len(self.running) * self._most_tokens

    def _preempt(self) -> bool:
        """While this step's tokens have no room, the newest request gives up its own and waits again."""
        before, chunk = len(self.running), self.config.chunk_tokens
        while len(self.running) > 1:
            prefill = sum(min(tokens, self.config.long_prefill_tokens or chunk) for tokens in self._to_prefill())
            if self._room() >= self._growth() + min(prefill, chunk):
                break
            request = self.running.popitem()[0]
            self._free(request)
            if request.prompt.known_hit is not None:  # It waits first in line, so it loses little of its prompt.
                request.prompt = request.prompt._replace(known_hit=request.prompt.tokens - request.to_prefill)
            self.waiting.appendleft(request)
            self.counters.preemptions += 1
        return len(self.running) < before

    def _next_to_run(self, now_ns: int) -> EngineRequest | None:
        if len(self.running) >= self.config.max_batch:
            return None
        if self.loading and self.loading[0].loaded_ns <= now_ns:
            request = self.loading.popleft()
        else:
            while (admitted := self._admit(now_ns)) is not None and admitted.loaded_ns > now_ns:
                self.loading.append(admitted)
            if admitted is None:
                return None
            request = admitted
        self.running[request] = None
        self._prefilling.append(request)
        if request.scheduled_ns is None:
            request.scheduled_ns = now_ns
        if (tell := request.on_transferred) is not None:
            request.on_transferred = None  # After a preemption it computes what it has lost.
            tell()
        return request

    def _admit(self, now_ns: int) -> EngineRequest | None:
        """The first that waits, if its prompt fits. Its reply takes room only as it grows."""
        if not self.waiting:
            return None
        request, config = self.waiting[0], self.config
        prompt = request.prompt
        on_gpu, pinned = self.cache.look_up(prompt)
        self.counters.looked_up += prompt.tokens
        self.counters.found += on_gpu
        needed = prompt.tokens - pinned + request.generated + self._most_tokens
        if self.cache.held_tokens and needed > self._room() - self._growth():
            return None
        self.waiting.popleft()
        self.cache.pin(prompt)
        self.cache.reserve(request.generated)
        from_host = transferred = 0
        if request.on_transferred is not None:
            transferred = max(0, prompt.tokens - 1 - on_gpu)
        elif config.host_tokens:
            from_host = max(0, self._host.look_up(prompt)[0] - on_gpu)
            self._host.store(prompt)
        request.to_prefill = max(1, prompt.tokens + request.generated - on_gpu - from_host - transferred)
        if request.scheduled_ns is None:
            request.cached, request.from_host, request.transferred = on_gpu + from_host, from_host, transferred
        if load_ns := to_ns(from_host / config.host_rate + transferred / config.transfer_rate):
            self._link_free_ns = request.loaded_ns = max(now_ns, self._link_free_ns) + load_ns
            request.load_ns = request.loaded_ns - now_ns
            if transferred:
                self.counters.transfers += 1
                self.counters.transfer_ns += request.load_ns
        return request

    def _speculate(self, request: EngineRequest, steps: int, batch_draw: float | None) -> int:
        assert self.config.acceptance_length is not None
        draw = self._rng.random() if batch_draw is None else batch_draw
        tokens = int(self.config.acceptance_length * steps + draw)
        request.drafts += steps
        request.accepted += tokens - steps
        self.counters.drafts += steps
        self.counters.accepted += tokens - steps
        return tokens

    def _finish(self, request: EngineRequest) -> None:
        self.counters.count_end(request)
        del self.running[request]
        if request.keeps_kv:
            self._kept.add(request)
        else:
            self._free(request)
        if request.on_end is not None:
            request.on_end()

    def _free(self, request: EngineRequest) -> None:
        if request.generated:
            self.cache.leave(request.generated)
        self.cache.release(request.prompt)
