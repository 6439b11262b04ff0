"""A slice of a deployment: some of its workers, with their share of the load.

A router that keeps each session on one worker makes the workers nearly independent. So a few of them show what all
would do, and a prediction for a thousand agents costs no more than one for a hundred.
"""

import math
from dataclasses import replace

import numpy as np

from loadgen.base.errors import InputError
from loadgen.plan.options import AFFINITY_HEADERS, MAX_LANES, Plan
from loadgen.simulation.prediction.predictor import Load
from loadgen.simulation.prediction.steady_arrivals import Pace, Sessions, steady_players
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus

LEAST_TURNS = 20  # of each agent, so that the start does not make the P90
LEAST_ARRIVALS = 20  # that are measured
HEADROOM = 1.07  # A slice has luck of its own, and the fit its error, so it must hold this much more than its share.
GRACE_S = 1e6  # Every reply ends, or a short window would lose its longest.
SPLIT_PARTS = 8  # A split is in eighths of the workers, so a slice of it has a multiple of eight.
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
MOST_SORTED = 5000  # traces


def keeps_sessions(server: Settings, plan: Plan) -> bool:
    return server.workers == 1 or (
        server.router != "round_robin" and any(name in AFFINITY_HEADERS for name in plan.affinity)
    )


class Slicer:
    """Cuts the load of one plan down to about so many requests."""

    def __init__(self, plan: Plan, corpus: Corpus, pace: Pace) -> None:
        self.plan, self._corpus, self._sample = plan, corpus, _evenly_mixed(corpus)
        self.set_pace(pace)
        if self.agents > MAX_LANES:
            raise InputError(f"--rate: {self.agents:,.0f} sessions would run at once, and the limit is {MAX_LANES:,}")

    def set_pace(self, pace: Pace) -> None:
        self._pace, self.sessions = pace, Sessions.of(self.plan, self._sample, pace)

    @property
    def agents(self) -> float:
        """Under a rate, the sessions at once, by Little's law."""
        return self.plan.rate * self.sessions.mean_s if self.plan.rate else self.plan.conc

    def cut(self, server: Settings, requests: int, least_agents: int) -> tuple[int, Load]:
        """How many of the server's workers to play, and their load.

        Fewer than `least_agents` would share out more evenly than the whole does, so then the time is cut instead.
        """
        plan, workers = self.plan, server.workers
        per_s = self.agents * self.sessions.mean_requests / self.sessions.mean_s
        warm_up = self.agents * (1 if plan.rate else 1 + plan.warmup)
        if keeps_sessions(server, plan) or self.sessions.mean_requests == 1:
            afforded = max(requests / (warm_up + per_s * plan.duration), least_agents / self.agents) * workers
            unit = SPLIT_PARTS if server.prefill_workers else 1
            workers = min(workers, max(2, unit, unit * round(afforded / unit)))
        share = workers / server.workers
        afforded_s = max(requests / share - warm_up, LEAST_TURNS * self.agents) / per_s
        if plan.rate:
            # Arrivals do not slow down for a worker whose cache has begun to thrash, so it never recovers. Workers
            # tip one by one, and only the second half of a long play shows how many have.
            rate = plan.rate * share * HEADROOM
            half_s = max(min(plan.duration / 2, afforded_s), LEAST_ARRIVALS * plan.burst / rate)
            plan = replace(plan, rate=rate, conc=MAX_LANES, duration=2 * half_s, grace=GRACE_S)
            return workers, Load(plan, self._sample, steady_players(plan, self._sample, self._pace), half_s)
        lanes = max(1, round(plan.conc * share * HEADROOM))
        plan = replace(plan, conc=lanes, duration=min(plan.duration, afforded_s), grace=GRACE_S)
        return workers, Load(plan, self._sample if share < 1 else self._corpus)


def _evenly_mixed(corpus: Corpus) -> Corpus:
    """In an order in which any stretch has small and large traces as the whole corpus has them."""
    if corpus.format not in ("weka", "conversations") or len(corpus) > MOST_SORTED:
        return corpus
    by_size = np.argsort(corpus.peaks(), kind="stable")
    ranks = ((np.arange(len(corpus)) * GOLDEN_RATIO + 0.5) % 1).argsort().argsort()
    return replace(corpus, positions=[corpus.positions[index] for index in by_size[ranks]])
