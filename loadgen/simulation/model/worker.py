"""A frontend and an engine on a virtual timeline. Steps that would all be alike are taken in one jump."""

from functools import partial

from loadgen.base.clock import Timeline, Timer
from loadgen.simulation.model.engine import Engine
from loadgen.simulation.model.frontend import Frontend
from loadgen.simulation.model.request import EngineRequest


class VirtualWorker:
    """Steps its engine while there is work."""

    def __init__(self, frontend: Frontend, engine: Engine, timeline: Timeline) -> None:
        self.engine = engine
        self._frontend, self._timeline = frontend, timeline
        self._arriving: dict[EngineRequest, Timer] = {}
        self._next: Timer | None = None  # None while the engine is idle
        self._began_ns = self._step_ns = self._steps = 0  # of the jump that is under way

    @property
    def load(self) -> int:
        return len(self._arriving) + self.engine.load

    def submit(self, request: EngineRequest) -> None:
        request.sent_ns = self._timeline.now_ns()
        request.ready_ns = ready_ns = self._frontend.ready_ns(request.sent_ns, request.prompt.tokens)
        self._arriving[request] = self._timeline.at(ready_ns, partial(self._arrive, request), movable=False)

    def cancel(self, request: EngineRequest) -> None:
        """It is left with the steps of the jump under way that have passed."""
        if (timer := self._arriving.pop(request, None)) is not None:
            timer.cancel()
        if request in self.engine.running and self._steps > 1:
            steps = (self._timeline.now_ns() - self._began_ns) // self._step_ns
            request.steps += steps
            request.last_token_ns += steps * self._step_ns
        self.engine.remove(request)
        self._cut_short()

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
        if self._timeline.next_due_ns() == now_ns:
            self._next = self._timeline.at(now_ns, self._begin, movable=False)
        else:
            self._begin(now_ns)

    def _begin(self, now_ns: int) -> None:
        if self._arriving and any(timer.due_ns <= now_ns for timer in self._arriving.values()):
            self._next = self._timeline.at(now_ns, self._begin, movable=False)
        elif self.engine.idle:
            self._next = None
        else:
            self._began_ns, self._step_ns = now_ns, self.engine.begin_step(now_ns)
            self._steps = self.engine.steps_alike()
            self._time_the_end()

    def _time_the_end(self) -> None:
        self._next = self._timeline.at(self._began_ns + self._steps * self._step_ns, self._end, movable=False)

    def _end(self, now_ns: int) -> None:
        steps, self._steps = self._steps, 0
        self.engine.end_step(now_ns, steps)
        self._begin_soon(now_ns)
