"""Which worker a router gives a request to."""

import hashlib
import itertools


class Router:
    """Chooses among workers, numbered from 0, by `round_robin` or `consistent_hash`."""

    def __init__(self, policy: str, workers: int) -> None:
        self._policy = policy
        self._numbers = range(workers)
        self._turns = itertools.cycle(self._numbers)

    def choose(self, routing_key: str | None) -> int:
        """A request with no key goes round robin under either policy."""
        if self._policy == "round_robin" or routing_key is None:
            return next(self._turns)
        # Rendezvous hashing: one more worker takes keys from the others, and moves none between them.
        return max(self._numbers, key=lambda number: hashlib.blake2b(f"{number}:{routing_key}".encode()).digest())
