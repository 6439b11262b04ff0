"""An engine in closed form: one calculation a request where `Engine` takes one a token.

It leaves out the batch limit, speculation, and the delay that prefills and a large batch put on decoding.
"""

import heapq

from loadgen.servermodel.timing import StepCost


class EngineEstimate:
    """Prefills one request at a time, in order of arrival, once its prompt fits beside those that run."""

    def __init__(self, cache_tokens: int, cost: StepCost) -> None:
        self._cache_tokens, self._cost = cache_tokens, cost
        self._running: list[tuple[float, int]] = []  # a heap of each request's end and prompt tokens
        self._held_tokens = 0
        self._prefill_free_s = 0.0

    def add(self, now_s: float, prompt_tokens: int, cached_tokens: int, max_tokens: int) -> tuple[float, float]:
        """When the request's prefill ends, and when its last token comes."""
        start_s, running = max(self._prefill_free_s, now_s), self._running
        while running and (running[0][0] <= start_s or self._held_tokens + prompt_tokens > self._cache_tokens):
            ended_s, freed_tokens = heapq.heappop(running)
            start_s = max(start_s, ended_s)
            self._held_tokens -= freed_tokens
        self._prefill_free_s = start_s + self._cost.prefill_s(prompt_tokens - cached_tokens)
        end_s = self._prefill_free_s + self._cost.decode_s(running=1) * max_tokens
        heapq.heappush(running, (end_s, prompt_tokens))
        self._held_tokens += prompt_tokens
        return self._prefill_free_s, end_s
