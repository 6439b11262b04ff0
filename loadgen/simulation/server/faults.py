"""The ways in which the simulator can be told to misbehave."""

import random
from typing import Any, NamedTuple

from loadgen.plan import values

BY_SHARE = ("429", "500", "reset", "stall", "cut-off", "garbage", "endless-line", "slow-read")
DEFAULTS = {**dict.fromkeys(BY_SHARE, 0.05), "all": 0.005, "restart": 60.0, "corrupt": 8192.0, "die": 60.0}


class Fault(NamedTuple):
    """One value of `--fault`."""

    kind: str
    value: float  # a share of requests; seconds for restart and die; prompt tokens for corrupt
    batch: int = 0  # corruption needs at least this many running requests


def read_fault(text: Any) -> Fault:
    name, _, value = str(text).lower().replace("_", "-").replace("=", ":").partition(":")
    kind = values.choice(*DEFAULTS)(name.replace("cutoff", "cut-off"))
    if not value:
        return Fault(kind, DEFAULTS[kind])
    if kind == "corrupt":
        tokens, _, batch = value.partition("@")
        return Fault(kind, values.whole(0)(tokens), values.whole(0)(batch or 0))
    return Fault(kind, values.some_seconds(value) if kind in ("restart", "die") else values.share(value))


class Faults:
    """One worker's faults, and the seeded draw of the requests that meet them."""

    def __init__(self, faults: tuple[Fault, ...], seed: int) -> None:
        self._faults = {fault.kind: fault for fault in faults}
        if every := self._faults.get("all"):
            usual = {kind: Fault(kind, every.value if kind in BY_SHARE else DEFAULTS[kind]) for kind in DEFAULTS}
            del usual["die"]  # it would end the run of all the others
            self._faults = usual | self._faults
        self._rng = random.Random(seed)

    @property
    def restart_every_s(self) -> float | None:
        return self._faults["restart"].value if "restart" in self._faults else None

    @property
    def dies_after_s(self) -> float | None:
        return self._faults["die"].value if "die" in self._faults else None

    def draw(self) -> str | None:
        """The fault that the next request meets, if any."""
        chance = self._rng.random()
        for kind in BY_SHARE:
            if kind in self._faults:
                chance -= self._faults[kind].value
                if chance < 0:
                    return kind
        return None

    def corrupts(self, prompt_tokens: int, running: int) -> bool:
        fault = self._faults.get("corrupt")
        return fault is not None and prompt_tokens > fault.value and running >= fault.batch
