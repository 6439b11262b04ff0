"""A frontend and an engine on a virtual timeline. Steps that would all be alike are taken in one jump."""

from functools import partial

from loadgen.base.clock import NS_PER_S, Timeline, Timer, to_ns
from loadgen.simulation.model.engine import Engine, EngineRequest
from loadgen.simulation.model.frontend import Frontend


class VirtualWorker:
    """Steps its engine while there is work."""

    def __init__(self, frontend: Frontend, engine: Engine, timeline: Timeline) -> None:
        self.engine = engine
        self._frontend, self._timeline = frontend, timeline
        self._arriving: dict[EngineRequest, Timer] = {}
        self._next: Timer | None = None  # None while the engine is idle
        self._began_ns = self._step_ns = self._steps = 0  # of the jump that is under way

    def submit(self, request: EngineRequest) -> float:
        """Gives the seconds that it will spend in the frontend."""
        now_ns = self._timeline.now_ns()
        wait_s = self._frontend.ready_s(now_ns / NS_PER_S, request.prompt.tokens) - now_ns / NS_PER_S
        arrive = partial(self._arrive, request)
        self._arriving[request] = self._timeline.at(now_ns + to_ns(wait_s), arrive, movable=False)
        return wait_s

    def cancel(self, request: EngineRequest) -> int:
        """Gives how many steps of the jump under way have passed."""
        if (timer := self._arriving.pop(request, None)) is not None:
            timer.cancel()
        was_running = request in self.engine.running
        self.engine.remove(request)
        self._cut_short()
        return (self._timeline.now_ns() - self._began_ns) // self._step_ns if was_running and self._steps else 0

    def _arrive(self, request: EngineRequest, now_ns: int) -> None:
        del self._arriving[request]
        self.engine.add(request)
        if self._next is None:
            self._begin_soon(now_ns)
        else:
            self._cut_short()

    def _cut_short(self) -> None:
        """The jump ends with the step that is under way."""
        if self._next is not None and self._steps > 1:
            self._next.cancel()
            self._steps = min(self._steps, max(1, -((self._began_ns - self._timeline.now_ns()) // self._step_ns)))
            self._time_the_end()

    def _begin_soon(self, now_ns: int) -> None:
        """At this instant, once all that is already due has happened."""
        self._steps, self._next = 0, self._timeline.at(now_ns, self._begin, movable=False)

    def _begin(self, now_ns: int) -> None:
        if any(timer.due_ns <= now_ns for timer in self._arriving.values()):
            self._begin_soon(now_ns)
        elif self.engine.idle:
            self._next = None
        else:
            self._began_ns, self._step_ns = now_ns, max(1, to_ns(self.engine.begin_step()))
            self._steps = self.engine.steps_alike()
            self._time_the_end()

    def _time_the_end(self) -> None:
        self._next = self._timeline.at(self._began_ns + self._steps * self._step_ns, self._end, movable=False)

    def _end(self, now_ns: int) -> None:
        steps, self._steps = self._steps, 0
        self.engine.end_step(steps)
        self._begin_soon(now_ns)
