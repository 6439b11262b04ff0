"""Servers on the virtual clock that are as noisy as real ones: in each step, over time, and from start to start."""

import asyncio
import io
import math
import random
from dataclasses import replace
from functools import cache, partial

from loadgen.jobs.ab.decide import decide
from loadgen.jobs.ab.job import play
from loadgen.jobs.rounds.history import DEFAULTS, History, Outcome, PlayedRound, RoundOptions
from loadgen.jobs.rounds.pairs import Match
from loadgen.load.schedule.admission import Share, player_for
from loadgen.load.schedule.virtual import LocalTraces, Rehearsal
from loadgen.plan.options import make_plan
from loadgen.plan.shape import LoadShape
from loadgen.results.comparison.paired import RoundSample
from loadgen.results.folder.table import tabulate
from loadgen.simulation.prediction.rehearse import RecordWriter
from loadgen.simulation.prediction.server import ModelServer
from loadgen.workload.corpus import trace_order

STEP_NOISE, DRIFT, DRIFT_S, START_NOISE = 0.05, 0.03, 600, 0.02


class NoisyCost:
    def __init__(self, cost, factor):
        self._cost, self._factor = cost, factor

    def step_s(self, work):
        return self._cost.step_s(work) * self._factor()

    def __getattr__(self, name):
        return getattr(self._cost, name)


class VirtualTestbed:
    """`settings_of` gives the server of a plan, or else the words with which it fails to start."""

    stopped = None

    def __init__(self, corpus, settings_of, seed, start_s=0.0, noise=1.0, start_noise=START_NOISE):
        self.now_s, self.starts = 0.0, 0
        self._corpus, self._settings_of, self._start_s = corpus, settings_of, start_s
        self._rng, self._noise, self._start_noise = random.Random(seed), noise, start_noise
        self._drift, self._drifted_s = self._rng.gauss(0, DRIFT), 0.0
        self._luck = {}  # of each server's latest start

    async def play(self, plan, folder, fresh):
        server, start_s = plan.serve or plan.url, 0.0
        if server not in self._luck or (fresh and plan.serve):
            self._luck[server] = self._rng.gauss(0, self._start_noise)
            start_s, self.starts = self._start_s if plan.serve else 0.0, self.starts + 1
        self.now_s += start_s
        sample, cost_s = self.sample(plan, self._luck[server])
        return PlayedRound(Outcome(sample), start_s + cost_s, start_s)

    def sample(self, plan, luck):
        order, load = trace_order(plan, self._corpus), loader(self._corpus)
        rehearsal = Rehearsal(plan, LocalTraces(len(order), lambda position: load(order[position])))
        server, records = ModelServer(self._settings_of(plan), rehearsal.timeline, True), io.BytesIO()

        def factor():
            wander = self._drift_at(self.now_s + rehearsal.now_ns / 1e9)
            return math.exp(self._noise * (luck + wander + self._rng.gauss(0, STEP_NOISE)))

        for engine in (worker.engine for worker in server.workers):
            engine.config = replace(engine.config, cost=NoisyCost(engine.config.cost, factor))
        control = rehearsal.run(server, [partial(player_for, plan, Share(), None)], RecordWriter(records, 0).write)
        table = tabulate([records.getvalue()], control.began_ns, LoadShape.of(plan))[0]
        self.now_s += rehearsal.now_ns / 1e9
        return RoundSample.of(table.where(table.has("phase", "profile")), plan.duration), rehearsal.now_ns / 1e9

    def _drift_at(self, now_s):
        """It forgets its past over DRIFT_S."""
        if now_s - self._drifted_s > 1:
            kept = math.exp((self._drifted_s - now_s) / DRIFT_S)
            self._drift, self._drifted_s = (
                self._drift * kept + self._rng.gauss(0, DRIFT * math.sqrt(1 - kept**2)),
                now_s,
            )
        return self._drift


_LOADERS = {}


def loader(corpus):
    return _LOADERS.setdefault(corpus.name, cache(corpus.load))


def virtual_ab(corpus, a, b, seed, start_s=None, rounds=RoundOptions(), testbed=None, **options):  # noqa: B008
    """The decision, and the history. With `start_s` the sides are commands, which take that long to start."""
    sides = {side: {"url": f"http://{side}"} if start_s is None else {"serve": f"{side} {{port}}"} for side in "ab"}
    plans = {side: make_plan(seed=1000 * seed, **DEFAULTS | where | options) for side, where in sides.items()}
    bed = VirtualTestbed(
        corpus, lambda plan: b if (plan.serve or plan.url[-1])[0] == "b" else a, seed, start_s or 0, **testbed or {}
    )
    match = Match(History(bed, rounds), plans, "pairs", plans["a"].seed)
    asyncio.run(play(match))
    return decide(match), match.history
