"""What a request passes before the scheduler sees it: the network, rendering and tokenizing."""

import heapq

from loadgen.base.clock import to_ns


class Frontend:
    """A fixed delay, and some threads that each take one prompt at a time."""

    def __init__(self, fixed_s: float, tokens_per_s: float, threads: int) -> None:
        self._fixed_ns, self._tokens_per_s = to_ns(fixed_s), tokens_per_s
        self._free_ns = [0] * threads  # a heap of when each thread is next free

    def ready_ns(self, now_ns: int, prompt_tokens: int) -> int:
        """Takes a request, and gives the time at which it reaches the scheduler."""
        done_ns = max(now_ns, self._free_ns[0]) + to_ns(prompt_tokens / self._tokens_per_s)
        heapq.heapreplace(self._free_ns, done_ns)
        return done_ns + self._fixed_ns
