"""Servers whose rounds are drawn from a few numbers, for testing what `ab` and `tune` make of them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from loadgen.jobs.rounds.history import Outcome, PlayedRound
from loadgen.results.comparison.paired import RoundSample
from loadgen.results.verdict.fault import RunFault

EXIT = "the server exited with status 1"


class ScriptedServer(NamedTuple):
    slowness: float = 1.0  # Its P90 TTFT is about this many seconds.
    noise: float = 0.01
    starts: bool = True
    dies_in_round: int | None = None
    error_share: float = 0.0
    garbles: bool = False  # as the canary finds
    fault: RunFault | None = None


class ScriptedTestbed:
    stopped = None

    def __init__(self, server_of, seed=0, start_s=0.0):
        self._server_of, self._seed, self._start_s, self._rounds = server_of, seed, start_s, Counter()

    async def play(self, plan, folder, fresh):
        server, start_s = self._server_of(plan), self._start_s * fresh
        self._rounds[plan.serve] += 1
        if not server.starts:
            never = RunFault("setup", "unhealthy", EXIT)
            return PlayedRound(Outcome(self._sample(server, plan, folder, 0), never, True), start_s, start_s, EXIT)
        fault = RunFault("breakdown", "corrupt_output", "garbled") if server.garbles and plan.canary else server.fault
        outcome = Outcome(self._sample(server, plan, folder, 100), fault)
        died = self._rounds[plan.serve] == server.dies_in_round
        return PlayedRound(outcome, start_s + plan.duration, start_s, EXIT if died else None)

    def _sample(self, server, plan, folder, count):
        """The turns depend on the round's seed, and the luck on its number."""
        luck = np.random.default_rng([self._seed, int(folder.split("/")[1].split("_")[0])])
        slowness = server.slowness * luck.lognormal(0, server.noise)
        ttft_s = slowness * np.random.default_rng(plan.seed).uniform(0.1, 1.1, count)
        latencies = {"ttft": ttft_s, "itl": ttft_s / 50, "e2el": 3 * ttft_s}
        turns, seconds = dict.fromkeys(latencies, np.arange(count)), plan.duration * bool(count)
        tokens = 100 * plan.conc * seconds / slowness
        return RoundSample(latencies, turns, tokens, seconds, count, round(server.error_share * count))
