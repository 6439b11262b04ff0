"""An engine: continuous batching in steps, where a long prefill delays every decode.

Its owner keeps the clock: it calls `begin_step`, lets the time that this gives pass, and calls `end_step`.
"""

import itertools
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from loadgen.simulation.model.cache import PrefixCache, Prompt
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
    host_tokens: int = 0  # a second tier, which gets a copy of every prompt


@dataclass(slots=True, eq=False)
class EngineRequest:
    """One request in an engine, and how far it has come."""

    prompt: Prompt
    max_tokens: int
    on_tokens: Callable[[int], None]  # told how many tokens each step gave it
    reply_key: int = field(default_factory=itertools.count(-1, -1).__next__)
    cached: int = 0
    to_prefill: int = 0
    generated: int = 0
    drafts: int = 0
    accepted: int = 0
    steps: int = 0  # that gave it tokens

    @property
    def kv_tokens(self) -> int:
        """The room that it takes while it runs."""
        return self.prompt.tokens + self.max_tokens

    @property
    def reply_blocks(self) -> Prompt:
        """They take room, though no later prompt repeats them."""
        return Prompt([self.reply_key], [self.max_tokens], self.max_tokens)

    @property
    def finished(self) -> bool:
        return self.generated == self.max_tokens


@dataclass(slots=True)
class WorkDone:
    """What an engine has done since it started. All are tokens but requests, steps and drafts."""

    # Counted at each try to admit a request, so again at each step that it waits for KV room.
    looked_up: int = 0
    found: int = 0
    # Counted at a request's first token.
    prompt: int = 0
    cached: int = 0
    # Counted at each step.
    generated: int = 0
    decoded: int = 0  # after a request's first token, and before the cut to its max_tokens
    decode_steps: int = 0
    drafts: int = 0
    accepted: int = 0
    # Counted when a request finishes.
    requests: int = 0
    ended_prompt: int = 0
    ended_cached: int = 0
    ended_generated: int = 0
    ended_drafts: int = 0
    ended_accepted: int = 0


class Engine:
    """One worker's queue, batch and prefix cache."""

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self.counters = WorkDone()
        self.waiting: deque[EngineRequest] = deque()
        self.running: dict[EngineRequest, None] = {}  # an ordered set
        self.held_tokens = 0
        self.cache, self._host = PrefixCache(config.cache_tokens), PrefixCache(config.host_tokens)
        self._loaded_tokens, self._prefilled = 0, False  # in this step
        self._rng = random.Random(config.seed)

    @property
    def idle(self) -> bool:
        return not (self.running or self.waiting)

    def add(self, request: EngineRequest) -> None:
        self.waiting.append(request)

    def remove(self, request: EngineRequest) -> None:
        """It has finished, or its client has gone. Removing it again does nothing."""
        if request in self.running:
            del self.running[request]
            self.held_tokens -= request.kv_tokens
            self.cache.release(request.reply_blocks)
            self.cache.release(request.prompt)
        elif request in self.waiting:
            self.waiting.remove(request)

    def begin_step(self) -> float:
        """Admit what fits, spend the prefill budget, and give the step's length in seconds."""
        budget, pairs, self._loaded_tokens = self.config.chunk_tokens, 0.0, 0
        prefilling = deque(request for request in self.running if request.to_prefill)
        kv_tokens = sum(request.prompt.tokens + request.generated for request in self.running if request.generated)
        while budget:
            request = prefilling.popleft() if prefilling else self._admit()
            if request is None:
                break
            computed = min(budget, request.to_prefill)
            pairs += computed * (request.prompt.tokens - request.to_prefill + computed / 2)
            request.to_prefill -= computed
            budget -= computed
        prefill_tokens = self.config.chunk_tokens - budget
        self._prefilled = prefill_tokens > 0
        return self.config.cost.step_s(
            StepWork(len(self.running), kv_tokens, prefill_tokens, pairs, self._loaded_tokens)
        )

    def steps_alike(self) -> int:
        """How many steps like the one just begun will pass before a request ends, unless another comes."""
        if self._prefilled:
            return 1
        left = min(request.max_tokens - request.generated for request in self.running)
        return max(1, min(MOST_STEPS_ALIKE, int(left / (self.config.acceptance_length or 1))))

    def end_step(self, steps: int = 1) -> None:
        """Give tokens to each request whose prompt is computed. `steps` may be up to `steps_alike`."""
        counters = self.counters
        ready = [request for request in self.running if not request.to_prefill]
        if any(request.generated for request in ready):
            counters.decode_steps += steps
        batch_draw = self._rng.random() if self.config.one_draw_per_batch else None
        for request in ready:
            if request.generated:
                tokens = min(self._decode(request, steps, batch_draw), request.max_tokens - request.generated)
            else:
                tokens = 1
                counters.prompt += request.prompt.tokens
                counters.cached += request.cached
            request.generated += tokens
            request.steps += steps
            counters.generated += tokens
            if request.finished:
                self._finish(request)
            request.on_tokens(tokens)

    def flush_cache(self) -> bool:
        """Whether it was emptied. That is refused while a request runs, as in real engines."""
        if self.running:
            return False
        self.cache, self._host = PrefixCache(self.config.cache_tokens), PrefixCache(self.config.host_tokens)
        return True

    def _admit(self) -> EngineRequest | None:
        if not self.waiting or len(self.running) >= self.config.max_batch:
            return None
        request = self.waiting[0]
        on_gpu = self.cache.hit_tokens(request.prompt)
        self.counters.looked_up += request.prompt.tokens
        self.counters.found += on_gpu
        if self.running and self.held_tokens + request.kv_tokens > self.config.cache_tokens:
            return None
        self.waiting.popleft()
        request.cached = max(on_gpu, self._host.hit_tokens(request.prompt))
        self._loaded_tokens += request.cached - on_gpu
        request.to_prefill = max(1, request.prompt.tokens - request.cached)
        self.running[request] = None
        self.held_tokens += request.kv_tokens
        self.cache.pin(request.prompt)
        self.cache.pin(request.reply_blocks)
        if self.config.host_tokens:
            self._host.store(request.prompt)
        return request

    def _decode(self, request: EngineRequest, steps: int, batch_draw: float | None) -> int:
        tokens = steps
        if self.config.acceptance_length is not None:
            draw = self._rng.random() if batch_draw is None else batch_draw
            tokens = int(self.config.acceptance_length * steps + draw)
            request.drafts += steps
            request.accepted += tokens - steps
            self.counters.drafts += steps
            self.counters.accepted += tokens - steps
        self.counters.decoded += tokens
        return tokens

    def _finish(self, request: EngineRequest) -> None:
        counters = self.counters
        counters.requests += 1
        counters.ended_prompt += request.prompt.tokens
        counters.ended_cached += request.cached
        counters.ended_generated += request.generated
        counters.ended_drafts += request.drafts
        counters.ended_accepted += request.accepted
        self.remove(request)
