"""The headers and the body of a turn. `resend` writes them again with this code, so they cannot differ."""

import hashlib
import random
from typing import NamedTuple

from loadgen.base.model import Message, Request, Trace
from loadgen.load.schedule.session import SessionSlot
from loadgen.plan.options import Plan
from loadgen.results.folder.info import RankPinning
from loadgen.workload.prompt.bodies import Bodies, marker

ROUTING_HEADERS = {"session": "X-Session-ID", "smg": "X-SMG-Routing-Key", "dynamo": "X-Dynamo-Session-ID"}
PARENT_HEADER = "X-Dynamo-Parent-Session-ID"
RANK_HEADER, RANK_FIELD = "X-Data-Parallel-Rank", b"data_parallel_rank"


class TurnToSend(NamedTuple):
    """All that decides a request, beside the run's own settings."""

    request_id: str
    trace: Trace
    slot: SessionSlot
    stream: int
    position: int
    messages: list[Message]
    max_tokens: int
    warmup: bool


class WrittenRequest(NamedTuple):
    """A request, and what its record says of it."""

    request: Request
    frontend: int  # the position of its URL
    tokens: int  # as the server should count them
    traceparent: str


def traceparent(request_id: str) -> str:
    """W3C's header. It is marked as sampled, since an engine's tracer would otherwise drop the request's spans."""
    digits = hashlib.blake2b(request_id.encode(), digest_size=24).hexdigest()
    return f"00-{digits[:32]}-{digits[32:]}-01"


class RequestWriter:
    """Writes the requests of one run."""

    def __init__(self, plan: Plan, bodies: Bodies, nonce: int, pinning: RankPinning) -> None:
        self._plan, self._bodies, self._nonce, self._pinning = plan, bodies, nonce, pinning
        self._frontends = max(1, len(plan.urls))
        given = {name.lower() for name in plan.header}
        names = ["X-Correlation-ID", *(ROUTING_HEADERS[name] for name in plan.affinity if name != "rank")]
        self._stream_headers = [name for name in names if name.lower() not in given]
        self._traces = "traceparent" not in given

    def write(self, turn: TurnToSend) -> WrittenRequest:
        """Raises KeyError if the chat template refuses the order of the messages."""
        request_id, trace, slot, stream, position, messages, max_tokens, warmup = turn
        mark = marker(self._nonce, 0 if trace.shared_ids else slot.number)
        parts, size, tokens = self._bodies.build(trace, messages, mark, max_tokens)
        session, parent = f"{self._nonce:x}-{slot.number}", traceparent(request_id) if self._traces else ""
        lines = [f"X-Request-ID: {request_id}", *(f"{name}: {session}-{stream}" for name in self._stream_headers)]
        if parent:
            lines.append(f"traceparent: {parent}")
        if stream and "dynamo" in self._plan.affinity:
            lines.append(f"{PARENT_HEADER}: {session}-0")
        # The lane decides a session's server and rank, so that each has as many sessions at any time.
        place, frontend = divmod(slot.number if slot.lane is None else slot.lane, self._frontends)
        if self._pinning.ranks > 1 and self._pinning.in_body:
            parts[-1] = b',"%s":%d}' % (RANK_FIELD, place % self._pinning.ranks)
            size += len(parts[-1]) - 1
        elif self._pinning.ranks > 1:
            lines.append(f"{RANK_HEADER}: {place % self._pinning.ranks}")
        drop_after = None
        if self._plan.cancel_rate and not warmup:
            rng = random.Random(f"{self._plan.seed}:{slot.number}:{stream}:{position}")
            if rng.random() < self._plan.cancel_rate:
                drop_after = rng.randint(1, max(1, max_tokens // 2))
        request = Request("\r\n".join([*lines, ""]).encode(), parts, size, False, drop_after, max_tokens)
        return WrittenRequest(request, frontend, tokens, parent)
