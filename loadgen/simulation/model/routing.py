"""Which worker a router gives a request to."""

import hashlib
import itertools


class Router:
    """Chooses among workers, numbered from 0, by `round_robin` or `consistent_hash`."""

    def __init__(self, policy: str, workers: int, seed: int = 0) -> None:
        self._policy, self._salt = policy, seed.to_bytes(16, "little")
        self._numbers = range(workers)
        self._turns = itertools.cycle(self._numbers)

    def choose(self, routing_key: str | None) -> int:
        """A request with no key goes round robin under either policy."""
        if self._policy == "round_robin" or routing_key is None:
            return next(self._turns)
        # Rendezvous hashing: one more worker takes keys from the others, and moves none between them.
        weights = [
            hashlib.blake2b(f"{each}:{routing_key}".encode(), salt=self._salt).digest() for each in self._numbers
        ]
        return weights.index(max(weights))
