"""Workers behind a router, on a virtual timeline.

Under disaggregation a request goes as it does through vllm-router: a prefill worker computes its prompt, and only then
does a decode worker get it, which fetches the KV that it lacks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from loadgen.simulation.model.request import EngineRequest
from loadgen.simulation.model.routing import Router
from loadgen.simulation.model.worker import VirtualWorker


@dataclass(slots=True)
class Route:
    """Where one request goes. Without disaggregation its prefill is itself."""

    worker: int
    request: EngineRequest
    prefill_worker: int
    prefill: EngineRequest

    def ttft_parts_ns(self) -> dict[str, int]:
        """Under the names that a measured run's split has."""
        frontend_ns, queue_ns, prefill_ns = self.prefill.stages_ns()
        parts = {"frontend": frontend_ns, "queue": queue_ns, "prefill": prefill_ns}
        if self.request is not self.prefill:
            again_ns, held_ns, step_ns = self.request.stages_ns()
            parts |= {"decode_frontend": again_ns, "transfer": self.request.load_ns}
            parts |= {"decode_queue": held_ns - self.request.load_ns, "first_step": step_ns}
        return parts


class Deployment:
    """`routers` has one for the workers that answer, and before it one for the prefill workers if there are any."""

    def __init__(self, workers: list[VirtualWorker], routers: Sequence[Router]) -> None:
        self.workers, self._routers = workers, routers

    def route(self, request: EngineRequest, routing_key: str | None) -> Route:
        worker = self._routers[-1].choose(routing_key)
        if len(self._routers) == 1:
            return Route(worker, request, worker, request)
        hand_over = partial(self.workers[worker].submit, request)
        prefill = EngineRequest(request.prompt, 1, on_end=hand_over, keeps_kv=True)
        route = Route(worker, request, self._routers[0].choose(routing_key), prefill)
        request.on_transferred = partial(self.workers[route.prefill_worker].cancel, prefill)
        return route

    def submit(self, route: Route) -> None:
        self.workers[route.prefill_worker].submit(route.prefill)

    def cancel(self, route: Route) -> None:
        self.workers[route.worker].cancel(route.request)
        self.workers[route.prefill_worker].cancel(route.prefill)
