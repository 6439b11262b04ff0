"""From a turn that is due to its record: building the request, sending it, and noting what came back."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic_ns

from loadgen.base.model import ID_BYTES, Failure, Message, Record, Reply, Trace
from loadgen.load.client.gaps import GapHistogram, StalledSince
from loadgen.load.client.gateway import Gateway
from loadgen.load.client.pool import Client
from loadgen.load.schedule.records import PromptSize, record_of
from loadgen.load.schedule.session import Dispatch
from loadgen.run.shard.assignment import Assignment
from loadgen.run.shard.requests import RequestWriter, TurnToSend
from loadgen.workload.prompt.bodies import marker


@dataclass(slots=True)
class _Exchange:
    dispatch: Dispatch
    request_id: str
    reply: Reply = field(default_factory=Reply)
    prompt: PromptSize = field(default_factory=PromptSize)


class Sender:
    """Sends a shard's requests, and gives `on_end` the record of each."""

    def __init__(
        self, assignment: Assignment, on_end: Callable[[Dispatch, Record], None], stalled_ns: StalledSince
    ) -> None:
        self._assignment, self._on_end = assignment, on_end
        self._loop = asyncio.get_running_loop()
        plan = assignment.plan
        self.gap_histogram = GapHistogram()
        headers = plan.request_headers()
        self._clients = [
            Client(url, headers, plan.request_timeout, stalled_ns, Gateway.to(url, plan), self.gap_histogram)
            for url in plan.urls or [assignment.url]
        ]
        self._queue: deque[Dispatch] = deque()
        self._pumping = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._sent = 0
        self._writer = RequestWriter(plan, assignment.bodies, assignment.nonce, assignment.pinning)
        # The first look-up and the first body take milliseconds each, so they are done before any request is due.
        self._resolving = asyncio.gather(*(client.resolve() for client in self._clients), return_exceptions=True)
        with contextlib.suppress(KeyError):  # the template refuses a lone user message
            assignment.bodies.build(Trace("", 64, ()), [Message("user", bytes(ID_BYTES), 1)], marker(0, 0), 1)

    def send(self, dispatch: Dispatch) -> None:
        self._queue.append(dispatch)
        if not self._pumping:
            self._pump()

    def cancel_all(self) -> None:
        while self._queue:
            exchange = self._next_exchange()
            exchange.reply.error = Failure("unsent", "the client had not come to it when the run ended")
            self._record(exchange)
        for task in self._tasks:
            task.cancel()

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def _pump(self) -> None:
        """One request in each turn of the loop, so that a burst of sends delays no arriving token."""
        self._pumping = bool(self._queue)
        if not self._pumping:
            return
        exchange = self._next_exchange()
        task = self._loop.create_task(self._exchange(exchange))
        task.add_done_callback(partial(self._ended, exchange))
        self._tasks.add(task)
        self._loop.call_soon(self._pump)

    def _next_exchange(self) -> _Exchange:
        self._sent += 1
        return _Exchange(
            self._queue.popleft(), f"{self._assignment.nonce:x}-{self._assignment.share.shard}-{self._sent}"
        )

    async def _exchange(self, exchange: _Exchange) -> None:
        dispatch, bodies = exchange.dispatch, self._assignment.bodies
        trace, slot, messages = dispatch.session.trace, dispatch.session.slot, dispatch.messages
        place = dispatch.stream, dispatch.position
        try:
            request, frontend, tokens, traceparent = self._writer.write(
                TurnToSend(exchange.request_id, trace, slot, *place, messages, dispatch.max_tokens, dispatch.warmup)
            )
        except KeyError as shape:
            exchange.reply.error = Failure("template", f"the chat template refuses messages in the order {shape}")
            return
        exchange.prompt = PromptSize(tokens, bodies.system_tokens(trace, messages), request.size, traceparent)
        await self._clients[frontend].send(bodies.endpoint, request, exchange.reply)

    def _ended(self, exchange: _Exchange, task: asyncio.Task[None]) -> None:
        reply = exchange.reply
        self._tasks.discard(task)
        if not task.cancelled():
            task.result()
        elif reply.sent_ns is None:
            reply.error = reply.error or Failure("unsent", "it had no connection when the run ended")
        elif reply.end_ns is None:
            reply.error = reply.error or Failure("cancelled", "still in flight when the run ended")
        self._record(exchange)

    def _record(self, exchange: _Exchange) -> None:
        dispatch, reply = exchange.dispatch, exchange.reply
        shard, anchor_ns = self._assignment.share.shard, self._assignment.anchor_ns
        record = record_of(dispatch, reply, exchange.prompt, exchange.request_id, shard, monotonic_ns(), anchor_ns)
        self._on_end(dispatch, record)
