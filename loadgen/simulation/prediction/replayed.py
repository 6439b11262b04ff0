"""Recorded requests played against the server model, with their true send times and hits.

A play is slow, and its times jump whenever a request meets another step. So it is kept as the steps that each request
lived through, and those can be timed again at other speeds: smoothly, and a thousand times as quickly.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loadgen.base.clock import NS_PER_S, Timeline, to_ns
from loadgen.results.folder.table import Floats
from loadgen.simulation.model.cache import Prompt
from loadgen.simulation.model.deployment import Route
from loadgen.simulation.model.request import EngineRequest
from loadgen.simulation.model.timing import StepWork
from loadgen.simulation.prediction.evidence import Stretch
from loadgen.simulation.server.settings import Settings

UNITS = {
    "frontend_time": "s",
    "frontend_rate": "tokens/s",
    "prefill_rate": "tokens/s",
    "attention_rate": "pairs/s",
    "step_time": "s",
    "sequence_time": "s",
    "kv_read_rate": "tokens/s",
    "schedule_time": "s",
    "launch_time": "s",
    "transfer_rate": "tokens/s",
}
"""The fields of `Settings` that are fitted. A cost is the seconds that one unit of work takes, so a rate's inverse."""
POWERS = np.array([1.0 if unit == "s" else -1.0 for unit in UNITS.values()])


def with_costs(settings: Settings, costs: Floats) -> Settings:
    speeds: dict[str, Any] = dict(zip(UNITS, (costs**POWERS).tolist(), strict=True))
    return replace(settings, **speeds)


class Times(NamedTuple):
    """The model's seconds for each request of a stretch."""

    ttft_s: Floats
    decode_s: Floats
    frontend_s: Floats  # until a scheduler has it; under disaggregation that is twice
    transfer_s: Floats


class Replayed:
    """One play of a stretch."""

    def __init__(self, stretch: Stretch, settings: Settings) -> None:
        self._costs = np.array([getattr(settings, name) for name in UNITS]) ** POWERS
        routes, steps, end_ns = _play(stretch, settings)
        # The workers' clocks are laid end to end, so that one array holds all steps.
        rows = [(worker * end_ns + at_ns, *work) for worker, own in enumerate(steps) for at_ns, work in own]
        table = np.array(rows, float)
        self._began_s, self._work = np.append(table[:, 0], len(steps) * end_ns) / NS_PER_S, table[:, 1:].T.copy()
        self._steps = np.diff(self._began_s) / self._step_s(self._costs)  # in each jump
        self._stamps_s = np.array([_stamps(route, end_ns) for route in routes], float).T / NS_PER_S
        waits = [
            (each.prefill.ready_ns - each.prefill.sent_ns, each.request.ready_ns - each.request.sent_ns)
            for each in routes
        ]
        self._tokenizing_s = np.array(waits).T / NS_PER_S - settings.frontend_time
        self._transfer_s = np.array([route.request.load_ns for route in routes]) / NS_PER_S
        self._split = settings.prefill_workers > 0

    def times(self, costs: Floats) -> Times:
        clock_s = np.append(0, np.cumsum(self._steps * self._step_s(costs)))
        stamps_s = np.interp(self._stamps_s, self._began_s, clock_s)
        ready, queued, prefilled, ready_again, queued_again, fetching, fetched, first, last = stamps_s
        before_s, again_s = costs[0] + self._tokenizing_s * (costs[1] / self._costs[1])
        ttft_s, frontend_s = before_s + prefilled - ready, before_s + queued - ready
        transfer_s = self._transfer_s * (costs[-1] / self._costs[-1])
        if self._split:
            ttft_s += again_s + fetching - ready_again + transfer_s + first - fetched
            frontend_s += again_s + queued_again - ready_again
        return Times(ttft_s, last - first, frontend_s, transfer_s)

    def _step_s(self, costs: Floats) -> Floats:
        """`StepCost.step_s` for all steps at once."""
        prefill, attention, step, sequence, kv_read, schedule, launch = costs[2:-1]
        gpu_s = step + np.array([sequence, kv_read, prefill, attention]) @ self._work
        step_s: Floats = np.maximum(gpu_s, np.where(self._work[2] > 0, max(schedule, launch), schedule))
        return step_s


def _play(stretch: Stretch, settings: Settings) -> tuple[list[Route], list[list[tuple[int, StepWork]]], int]:
    """Gives each request's route, each worker's steps with their starts, and a time after the end."""
    now_ns = 0
    timeline = Timeline(lambda: now_ns)
    deployment, routes = settings.make_deployment(timeline), []
    steps: list[list[tuple[int, StepWork]]] = [[] for _ in deployment.workers]
    for worker, own in zip(deployment.workers, steps, strict=True):
        worker.engine.step_log = own

    def send(stream: str, prompt: float, cached: float, output: float, _: int) -> None:
        request = EngineRequest(Prompt([], [0], int(prompt), int(cached)), int(output))
        routes.append(route := deployment.route(request, stream))
        deployment.submit(route)

    columns = stretch.sent_s, stretch.prompt_tokens, stretch.cached_tokens, stretch.output_tokens
    for stream, sent_s, *sizes in zip(stretch.streams, *(column.tolist() for column in columns), strict=True):
        timeline.at(to_ns(sent_s), partial(send, stream, *sizes))
    while (due_ns := timeline.next_due_ns()) is not None:
        now_ns = due_ns
        timeline.fire()
    return routes, steps, now_ns + 1


def _stamps(route: Route, end_ns: int) -> list[int]:
    prefill, request = route.prefill, route.request
    fetched_ns = request.loaded_ns or request.ready_ns
    there = prefill.ready_ns, prefill.queued_ns or 0, prefill.first_token_ns
    here = [request.ready_ns, request.queued_ns or 0, fetched_ns - request.load_ns, fetched_ns]
    here += request.first_token_ns, request.last_token_ns
    return [route.prefill_worker * end_ns + ns for ns in there] + [route.worker * end_ns + ns for ns in here]
