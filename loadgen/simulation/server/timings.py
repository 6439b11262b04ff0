"""What a simulated worker's histograms of seconds have seen: a sum and a count for each."""

from collections.abc import Reversible
from dataclasses import dataclass

from loadgen.simulation.model.engine import EngineRequest


@dataclass(slots=True)
class _Times:
    arrived_s: float
    queued_s: float
    scheduled_s: float | None = None
    output_s: float | None = None


class Timings:
    """Follows each request from its arrival to its last output."""

    def __init__(self) -> None:
        self.totals = {
            f"{name}_{part}": 0.0 for name in ("ttft", "queue", "prefill", "step") for part in ("sum", "count")
        }
        self._times: dict[EngineRequest, _Times] = {}

    def queued(self, request: EngineRequest, arrived_s: float, now_s: float) -> None:
        self._times[request] = _Times(arrived_s, now_s)

    def step_began(self, running: Reversible[EngineRequest], now_s: float) -> None:
        """`running` is in the order of admission."""
        for request in reversed(running):
            if (times := self._times[request]).scheduled_s is not None:
                break
            times.scheduled_s = now_s
            self._observe("queue", now_s - times.queued_s)

    def output(self, request: EngineRequest, now_s: float) -> None:
        times = self._times[request]
        if times.output_s is None:
            self._observe("ttft", now_s - times.arrived_s)
            self._observe("prefill", now_s - (times.scheduled_s or now_s))
        else:
            self._observe("step", now_s - times.output_s)
        times.output_s = now_s

    def forget(self, request: EngineRequest) -> None:
        del self._times[request]

    def _observe(self, name: str, seconds: float) -> None:
        self.totals[f"{name}_sum"] += seconds
        self.totals[f"{name}_count"] += 1
