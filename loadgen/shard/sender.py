"""From a turn that is due to its record: building the request, sending it, and noting what came back."""

import asyncio
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic_ns

from loadgen.client.pool import Client
from loadgen.model import Failure, Record, Reply, Request
from loadgen.prompt.bodies import marker
from loadgen.schedule.session import Dispatch
from loadgen.shard.assignment import Assignment

ROUTING_HEADERS = {"session": "X-Session-ID", "smg": "X-SMG-Routing-Key", "dynamo": "X-Dynamo-Session-ID"}
PARENT_HEADER = "X-Dynamo-Parent-Session-ID"
RANK_HEADER = "X-Data-Parallel-Rank"


@dataclass(slots=True)
class _Planned:
    """What a record needs of a prompt, which is gone by the time that the reply ends."""

    input_tokens: int | None = None
    system_tokens: int = 0


class Sender:
    """Sends a shard's requests, and gives `on_end` the record of each."""

    def __init__(self, assignment: Assignment, on_end: Callable[[Dispatch, Record | None], None]) -> None:
        """`on_end` gets no record for a turn that was cancelled before it left."""
        self._assignment, self._on_end = assignment, on_end
        self._loop = asyncio.get_running_loop()
        self._client = Client(assignment.url, assignment.plan.request_headers(), assignment.plan.request_timeout)
        self._queue: deque[Dispatch] = deque()
        self._pumping = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._sent = 0
        given = {name.lower() for name in assignment.plan.header}
        names = ["X-Correlation-ID", *(ROUTING_HEADERS[name] for name in assignment.plan.affinity if name != "rank")]
        self._stream_headers = [name for name in names if name.lower() not in given]

    def send(self, dispatch: Dispatch) -> None:
        self._queue.append(dispatch)
        if not self._pumping:
            self._pump()

    def cancel_all(self) -> None:
        while self._queue:
            self._on_end(self._queue.popleft(), None)
        for task in self._tasks:
            task.cancel()

    def close(self) -> None:
        self._client.close()

    def _pump(self) -> None:
        """One request in each turn of the loop, so that a burst of sends delays no arriving token."""
        self._pumping = bool(self._queue)
        if not self._pumping:
            return
        dispatch, reply, planned = self._queue.popleft(), Reply(), _Planned()
        self._sent += 1
        request_id = f"{self._assignment.nonce:x}-{self._assignment.share.shard}-{self._sent}"
        task = self._loop.create_task(self._exchange(dispatch, request_id, reply, planned))
        task.add_done_callback(partial(self._ended, dispatch, request_id, reply, planned))
        self._tasks.add(task)
        self._loop.call_soon(self._pump)

    async def _exchange(self, dispatch: Dispatch, request_id: str, reply: Reply, planned: _Planned) -> None:
        if dispatch.messages and dispatch.messages[0].role == "system":
            planned.system_tokens = dispatch.messages[0].tokens(dispatch.session.trace.block_size)
        try:
            request, planned.input_tokens = build_request(
                self._assignment, dispatch, self._headers(dispatch, request_id)
            )
        except KeyError as shape:
            reply.error = Failure("template", f"the chat template refuses messages in the order {shape}")
            return
        await self._client.send(self._assignment.bodies.endpoint, request, reply)

    def _headers(self, dispatch: Dispatch, request_id: str) -> bytes:
        session = f"{self._assignment.nonce:x}-{dispatch.session.seat.number}"
        lines = [f"X-Request-ID: {request_id}", *(f"{h}: {session}-{dispatch.stream}" for h in self._stream_headers)]
        if dispatch.stream and "dynamo" in self._assignment.plan.affinity:
            lines.append(f"{PARENT_HEADER}: {session}-0")
        if self._assignment.ranks > 1:
            seat = dispatch.session.seat  # by lane, so that every rank has as many sessions at any time
            lines.append(f"{RANK_HEADER}: {(seat.number if seat.lane is None else seat.lane) % self._assignment.ranks}")
        return "\r\n".join([*lines, ""]).encode()

    def _ended(
        self, dispatch: Dispatch, request_id: str, reply: Reply, planned: _Planned, task: asyncio.Task[None]
    ) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.result()
        elif reply.sent_ns is None:
            return self._on_end(dispatch, None)
        elif reply.end_ns is None:
            reply.error = reply.error or Failure("cancelled", "still in flight when the run ended")
        session, turn = dispatch.session, dispatch.turn
        record = Record.of(
            reply,
            dispatch.due_ns,
            monotonic_ns(),
            self._assignment.anchor_ns,
            request_id=request_id,
            phase="warmup" if dispatch.warmup else "profile",
            shard=self._assignment.share.shard,
            lane=session.seat.lane,
            generation=session.seat.generation,
            session=f"s{session.seat.number}",
            trace=session.trace.id,
            stream=session.trace.streams[dispatch.stream].id,
            turn=dispatch.position,
            at=turn.at,
            held_ns=0 if dispatch.stream or dispatch.position else session.held_ns,
            planned_input_tokens=planned.input_tokens,
            planned_output_tokens=dispatch.max_tokens,
            system_tokens=planned.system_tokens,
            block_size=session.trace.block_size,
            hit_blocks=turn.hit_blocks,
            total_blocks=turn.total_blocks,
            framed_blocks=turn.framed_blocks,
            reusable_blocks=dispatch.reusable_blocks,
        )
        self._on_end(dispatch, record)


def build_request(assignment: Assignment, dispatch: Dispatch, headers: bytes) -> tuple[Request, int]:
    """The request, and the prompt tokens that the server should count."""
    trace, seat, max_tokens = dispatch.session.trace, dispatch.session.seat, dispatch.max_tokens
    mark = marker(assignment.nonce, 0 if trace.shared_ids else seat.number)
    body = assignment.bodies.build(trace, dispatch.messages, mark, max_tokens)
    drop_after = None
    if assignment.plan.cancel_rate and not dispatch.warmup:
        rng = random.Random(f"{assignment.plan.seed}:{seat.number}:{dispatch.stream}:{dispatch.position}")
        if rng.random() < assignment.plan.cancel_rate:
            drop_after = rng.randint(1, max(1, max_tokens // 2))
    return Request(headers, body.parts, body.size, False, drop_after, max_tokens), body.tokens
