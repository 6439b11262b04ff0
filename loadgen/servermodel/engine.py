"""The simulated engine: continuous batching in steps, where a long prefill delays every decode. No I/O."""

import random
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from loadgen.servermodel.cache import PrefixCache
from loadgen.sim.settings import Settings
from loadgen.sim.tokens import Prompt

PREFILL_CHUNK_TOKENS = 16_384


@dataclass(slots=True, eq=False)
class EngineRequest:
    prompt: Prompt
    max_tokens: int
    on_tokens: Callable[[int], None]
    cached: int = 0
    to_prefill: int = 0
    generated: int = 0
    drafts: int = 0
    accepted: int = 0

    @property
    def footprint(self) -> int:
        return self.prompt.tokens + self.max_tokens


class Engine:
    def __init__(self, settings: Settings, acceptance: float | None, seed: int) -> None:
        self.settings = settings
        self.started = time.time()
        self.counters: Counter[str] = Counter()
        self.waiting: deque[EngineRequest] = deque()
        self.running: dict[EngineRequest, None] = {}
        self.held_tokens = 0
        self._acceptance = acceptance
        self._cache = PrefixCache(settings.cache_tokens)
        self._rng = random.Random(seed)

    def remove(self, job: EngineRequest) -> None:
        """A job has ended, or its client has gone."""
        if job in self.running:
            del self.running[job]
            self.held_tokens -= job.footprint
        elif job in self.waiting:
            self.waiting.remove(job)

    def begin_step(self) -> float:
        """Admit what fits, spend the prefill budget, and give the step's length in seconds."""
        settings, budget = self.settings, PREFILL_CHUNK_TOKENS
        prefilling = deque(job for job in self.running if job.to_prefill)
        while budget and (job := prefilling.popleft() if prefilling else self._admit()):
            done = min(budget, job.to_prefill)
            job.to_prefill -= done
            budget -= done
            if not job.to_prefill:
                self._cache.store(job.prompt)
        decode_s = settings.step_time + settings.sequence_time * len(self.running)
        return (decode_s + (PREFILL_CHUNK_TOKENS - budget) / settings.prefill_rate) * settings.slowdown

    def end_step(self) -> None:
        ready = [job for job in self.running if not job.to_prefill]
        self.counters["decode_steps"] += any(job.generated for job in ready)
        batch_draw = self._rng.random() if self.settings.dialect == "sglang" else None
        for job in ready:
            if job.generated:
                tokens = min(self._decode(job, batch_draw), job.max_tokens - job.generated)
            else:
                tokens = 1
                self.counters.update(prompt=job.prompt.tokens, cached=job.cached)
            job.generated += tokens
            self.counters["generated"] += tokens
            if job.generated == job.max_tokens:
                self.counters.update(requests=1, ended_prompt=job.prompt.tokens, ended_cached=job.cached)
                self.counters.update(ended_generated=job.generated, ended_drafts=job.drafts)
                self.counters.update(ended_accepted=job.accepted)
                self.remove(job)
            job.on_tokens(tokens)

    def flush_cache(self) -> bool:
        """Refused while a request runs, as in real engines."""
        if not self.running:
            self._cache = PrefixCache(self.settings.cache_tokens)
        return not self.running

    def _admit(self) -> EngineRequest | None:
        if not self.waiting or len(self.running) >= self.settings.max_batch:
            return None
        job = self.waiting[0]
        job.cached = self._cache.hit_tokens(job.prompt)
        self.counters.update(looked_up=job.prompt.tokens, found=job.cached)  # again at each step that it waits for KV
        if self.running and self.held_tokens + job.footprint > self.settings.cache_tokens:
            return None
        self.waiting.popleft()
        job.to_prefill = max(1, job.prompt.tokens - job.cached)
        self.running[job] = None
        self.held_tokens += job.footprint
        return job

    def _decode(self, job: EngineRequest, batch_draw: float | None) -> int:
        tokens = 1
        if self._acceptance is not None:
            tokens = int(self._acceptance + (self._rng.random() if batch_draw is None else batch_draw))
            job.drafts, job.accepted = job.drafts + 1, job.accepted + tokens - 1
            self.counters["drafts"] += 1
            self.counters["accepted"] += tokens - 1
        self.counters["decoded"] += tokens
        return tokens
