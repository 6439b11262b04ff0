"""The simulator's workers and router on a virtual timeline, where `sim` has them behind HTTP."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from loadgen.base.clock import Timeline
from loadgen.base.errors import InputError
from loadgen.base.model import Failure, Reply
from loadgen.load.schedule.session import Dispatch
from loadgen.simulation.model.engine import EngineRequest
from loadgen.simulation.model.worker import VirtualWorker
from loadgen.simulation.prediction.blocks import PromptKeys, TracePrompt
from loadgen.simulation.server.settings import Settings

_REFUSALS = {
    "429": Failure("rate_limited", "HTTP 429: simulated fault"),
    "500": Failure("server_error", "HTTP 500: simulated fault"),
}


@dataclass(slots=True)
class _Exchange:
    """A dispatch that has not had its reply."""

    worker: VirtualWorker
    request: EngineRequest
    reply: Reply
    on_reply: Callable[[Reply], None]


class ModelServer:
    """A virtual server that steps `servermodel` engines. It has no chat template."""

    def __init__(self, settings: Settings, timeline: Timeline, routing_keys: bool) -> None:
        """`routing_keys` is whether requests tell the router their stream, as the affinity headers do."""
        settings.check()
        for fault in settings.fault:
            if fault.kind not in _REFUSALS:
                raise InputError(f"--fault {fault.kind} needs a real connection; a rehearsal has only 429 and 500")
        self._timeline, self._routing_keys, self._max_context = timeline, routing_keys, settings.max_context
        self.workers = settings.make_workers(timeline)
        self._faults = [settings.make_faults(worker) for worker in range(settings.workers)]
        self._router, self._keys = settings.make_router(), PromptKeys()
        self._exchanges: dict[int, _Exchange] = {}  # by the dispatch's id()

    def submit(self, dispatch: Dispatch, on_reply: Callable[[Reply], None]) -> None:
        routing_key = f"{dispatch.session.slot.number}-{dispatch.stream}" if self._routing_keys else None
        number = self._router.choose(routing_key)
        prompt = self._keys.of(TracePrompt.of(dispatch))
        request = EngineRequest(prompt, dispatch.max_tokens, partial(self._take_tokens, dispatch))
        reply = Reply(sent_ns=self._timeline.now_ns(), error=self._refusal(number, request))
        self._exchanges[id(dispatch)] = _Exchange(self.workers[number], request, reply, on_reply)
        if reply.error is None:
            self.workers[number].submit(request)
        else:
            self._timeline.at(self._timeline.now_ns(), lambda _: self._end(dispatch), movable=False)

    def cancel(self, dispatch: Dispatch) -> Reply:
        exchange = self._exchanges.pop(id(dispatch))
        if steps := exchange.worker.cancel(exchange.request):
            exchange.reply.chunks += steps
            exchange.reply.last_token_ns = self._timeline.now_ns()
        return exchange.reply

    def _refusal(self, worker: int, request: EngineRequest) -> Failure | None:
        if (fault := self._faults[worker].draw()) is not None:
            return _REFUSALS[fault]
        if self._max_context is not None and request.kv_tokens > self._max_context:
            return Failure("overflow", f"HTTP 400: this model's maximum context length is {self._max_context} tokens")
        return None

    def _take_tokens(self, dispatch: Dispatch, _: int) -> None:
        exchange = self._exchanges[id(dispatch)]
        request, reply = exchange.request, exchange.reply
        reply.last_token_ns = self._timeline.now_ns()
        if reply.first_token_ns is None:
            reply.first_token_ns = reply.last_token_ns
        reply.chunks = request.steps
        if request.finished:
            reply.input_tokens, reply.cached_tokens = request.prompt.tokens, request.cached
            reply.output_tokens, reply.finish_reason = request.generated, "length"
            self._end(dispatch)

    def _end(self, dispatch: Dispatch) -> None:
        exchange = self._exchanges.pop(id(dispatch), None)
        if exchange is not None:  # a refusal can be cancelled at the instant that it is due
            exchange.reply.end_ns = self._timeline.now_ns()
            exchange.on_reply(exchange.reply)
