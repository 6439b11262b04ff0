"""What a request passes before the scheduler sees it: the network, rendering and tokenizing."""

import heapq


class Frontend:
    """A fixed delay, and some threads that each take one prompt at a time."""

    def __init__(self, fixed_s: float, tokens_per_s: float, threads: int) -> None:
        self._fixed_s, self._tokens_per_s = fixed_s, tokens_per_s
        self._free_s = [0.0] * threads  # a heap of when each thread is next free

    def ready_s(self, now_s: float, prompt_tokens: int) -> float:
        """Takes a request, and gives the time at which it reaches the scheduler."""
        done_s = max(now_s, self._free_s[0]) + prompt_tokens / self._tokens_per_s
        heapq.heapreplace(self._free_s, done_s)
        return done_s + self._fixed_s
