"""Which worker a router gives a request to. The policies have the names that vllm-router gives them."""

import hashlib
import itertools
from collections.abc import Callable, Sequence

POLICIES = ("round_robin", "consistent_hash", "sticky_least_loaded")
MOST_KEYS = 200_000


class Router:
    """Chooses among the workers with these numbers. `load` gives the requests that one of them has."""

    def __init__(self, policy: str, workers: Sequence[int], load: Callable[[int], int], seed: int = 0) -> None:
        self._policy, self._workers, self._load = policy, workers, load
        self._salt = seed.to_bytes(16, "little")
        self._turns = itertools.cycle(workers)
        self._homes: dict[str, int] = {}

    def choose(self, routing_key: str | None) -> int:
        """A request with no key goes round robin under every policy."""
        if self._policy == "round_robin" or routing_key is None or len(self._workers) == 1:
            return next(self._turns)
        if (home := self._homes.get(routing_key)) is None:
            if len(self._homes) > MOST_KEYS:
                self._homes = dict(list(self._homes.items())[MOST_KEYS // 2 :])
            home = self._homes[routing_key] = self._first_choice(routing_key)
        return home

    def _first_choice(self, key: str) -> int:
        def weight(worker: int) -> tuple[int, bytes]:
            # This is rendezvous hashing: one more worker takes keys from the others, and moves none between them.
            load = self._load(worker) if self._policy == "sticky_least_loaded" else 0
            return -load, hashlib.blake2b(f"{worker}:{key}".encode(), salt=self._salt).digest()

        return max(self._workers, key=weight)
