"""The simulated engine: continuous batching in steps, where a long prefill delays every decode. No I/O."""

import random
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from loadgen.sim.cache import PrefixCache
from loadgen.sim.settings import Settings
from loadgen.sim.tokens import Prompt

PREFILL_CHUNK_TOKENS = 16_384


@dataclass(slots=True, eq=False)
class Job:
    prompt: Prompt
    max_tokens: int
    on_tokens: Callable[[int], None]
    cached: int = 0
    to_prefill: int = 0
    generated: int = 0

    @property
    def footprint(self) -> int:
        return self.prompt.tokens + self.max_tokens


class Engine:
    def __init__(self, settings: Settings, acceptance: float | None, seed: int) -> None:
        self.settings = settings
        self.started = time.time()
        self.counters: Counter[str] = Counter()
        self.waiting: deque[Job] = deque()
        self.running: dict[Job, None] = {}
        self.held_tokens = 0
        self._acceptance = acceptance
        self._cache = PrefixCache(settings.cache_tokens)
        self._rng = random.Random(seed)

    def remove(self, job: Job) -> None:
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
        for job in [job for job in self.running if not job.to_prefill]:
            if not job.generated:
                self.counters.update(prompt=job.prompt.tokens, cached=job.cached)
            tokens = min(self._step_tokens() if job.generated else 1, job.max_tokens - job.generated)
            job.generated += tokens
            self.counters["generated"] += tokens
            if job.generated == job.max_tokens:
                self.counters["requests"] += 1
                self.remove(job)
            job.on_tokens(tokens)

    def _admit(self) -> Job | None:
        if not self.waiting or len(self.running) >= self.settings.max_batch:
            return None
        if self.running and self.held_tokens + self.waiting[0].footprint > self.settings.cache_tokens:
            return None
        job = self.waiting.popleft()
        job.cached = self._cache.hit_tokens(job.prompt)
        job.to_prefill = max(1, job.prompt.tokens - job.cached)
        self.running[job] = None
        self.held_tokens += job.footprint
        return job

    def _step_tokens(self) -> int:
        if self._acceptance is None:
            return 1
        tokens = int(self._acceptance + self._rng.random())
        self.counters["drafts"] += 1
        self.counters["accepted"] += tokens - 1
        return tokens
