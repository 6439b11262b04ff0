"""The simulator's workers and router on a virtual timeline, where `sim` has them behind HTTP."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from loadgen.base.clock import NS_PER_S, Timeline
from loadgen.base.errors import InputError
from loadgen.base.model import Failure, Reply
from loadgen.load.schedule.session import Dispatch
from loadgen.simulation.model.deployment import Route
from loadgen.simulation.model.request import EngineRequest
from loadgen.simulation.prediction.blocks import PromptKeys, TracePrompt
from loadgen.simulation.server.settings import Settings

_REFUSALS = {
    "429": Failure("rate_limited", "HTTP 429: simulated fault"),
    "500": Failure("server_error", "HTTP 500: simulated fault"),
}


@dataclass(slots=True)
class _Exchange:
    """A dispatch that has not had its reply."""

    route: Route
    reply: Reply
    on_reply: Callable[[Reply], None]


class ModelServer:
    """A virtual server that steps the model's engines. It has no chat template."""

    def __init__(
        self,
        settings: Settings,
        timeline: Timeline,
        routing_keys: bool,
        settling: Callable[[Dispatch], bool] = lambda _: False,
    ) -> None:
        """`routing_keys` is whether requests tell the router their stream, as the affinity headers do."""
        self._settling = settling
        settings.check()
        for fault in settings.fault:
            if fault.kind not in _REFUSALS:
                raise InputError(f"--fault {fault.kind} needs a real connection; a rehearsal has only 429 and 500")
        self._timeline, self._routing_keys, self._max_context = timeline, routing_keys, settings.max_context
        self._deployment = settings.make_deployment(timeline)
        self.workers = self._deployment.workers
        self._faults = [settings.make_faults(worker) for worker in range(settings.workers)] if settings.fault else []
        self._streams: dict[str, PromptKeys] = {}  # those that have turns left
        self._exchanges: dict[int, _Exchange] = {}  # by the dispatch's id()
        self._parts_ns, self._replies = Counter[str](), 0  # of the measured replies' TTFT

    def submit(self, dispatch: Dispatch, on_reply: Callable[[Reply], None]) -> None:
        stream = f"{dispatch.session.slot.number}-{dispatch.stream}"
        turns = dispatch.session.trace.streams[dispatch.stream].turns
        keys = self._streams.pop(stream, None) or PromptKeys()
        if dispatch.position + 1 < len(turns):
            self._streams[stream] = keys
        prompt = keys.of(TracePrompt.of(dispatch), turns[dispatch.position].keep)
        request = EngineRequest(prompt, dispatch.max_tokens, on_end=partial(self._end, dispatch))
        route = self._deployment.route(request, stream if self._routing_keys else None)
        reply = Reply(sent_ns=self._timeline.now_ns(), error=self._refusal(route))
        self._exchanges[id(dispatch)] = _Exchange(route, reply, on_reply)
        if reply.error is None:
            self._deployment.submit(route)
        else:
            self._timeline.at(self._timeline.now_ns(), lambda _: self._end(dispatch), movable=False)

    def cancel(self, dispatch: Dispatch) -> Reply:
        exchange = self._exchanges.pop(id(dispatch))
        self._deployment.cancel(exchange.route)
        return _filled(exchange.reply, exchange.route)

    def ttft_split_s(self) -> dict[str, float]:
        return {part: total_ns / self._replies / NS_PER_S for part, total_ns in self._parts_ns.items()}

    def _refusal(self, route: Route) -> Failure | None:
        if self._faults and (fault := self._faults[route.worker].draw()) is not None:
            return _REFUSALS[fault]
        if self._max_context is not None and route.request.prompt.tokens + route.request.max_tokens > self._max_context:
            return Failure("overflow", f"HTTP 400: this model's maximum context length is {self._max_context} tokens")
        return None

    def _end(self, dispatch: Dispatch) -> None:
        exchange = self._exchanges.pop(id(dispatch), None)
        if exchange is not None:  # a refusal can be cancelled at the instant that it is due
            exchange.reply.end_ns = self._timeline.now_ns()
            if not (dispatch.warmup or exchange.reply.error or self._settling(dispatch)):
                self._replies += 1
                for part, part_ns in exchange.route.ttft_parts_ns().items():
                    self._parts_ns[part] += part_ns
            exchange.on_reply(_filled(exchange.reply, exchange.route))


def _filled(reply: Reply, route: Route) -> Reply:
    """With what the request has been given so far. Under disaggregation its hit is the prefill worker's."""
    request = route.request
    if request.generated:
        reply.first_token_ns, reply.last_token_ns = request.first_token_ns, request.last_token_ns
        reply.chunks = request.steps
    if gap_ns := request.longest_gap_ns:
        reply.longest_gap_ns = gap_ns
        reply.longest_gap_at_ns = request.longest_gap_end_ns - gap_ns - request.first_token_ns
    if request.finished:
        reply.input_tokens, reply.cached_tokens = request.prompt.tokens, route.prefill.cached
        reply.output_tokens, reply.finish_reason = request.generated, "length"
    return reply
