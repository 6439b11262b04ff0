"""The record of a turn that has ended."""

from typing import NamedTuple

from loadgen.base.model import Record, Reply
from loadgen.load.schedule.session import Dispatch


class PromptSize(NamedTuple):
    """What a record needs of a request, which is gone by the time that the reply ends."""

    input_tokens: int | None = None
    system_tokens: int = 0
    body_bytes: int | None = None
    traceparent: str = ""


def record_of(
    dispatch: Dispatch, reply: Reply, prompt: PromptSize, request_id: str, shard: int, now_ns: int, anchor_ns: int
) -> Record:
    session, turn = dispatch.session, dispatch.turn
    opens_session = dispatch.stream == 0 and dispatch.position == 0
    return Record.of(
        reply,
        dispatch.due_ns,
        now_ns,
        anchor_ns,
        request_id=request_id,
        phase="warmup" if dispatch.warmup else "profile",
        shard=shard,
        lane=session.slot.lane,
        generation=session.slot.generation,
        session=f"s{session.slot.number}",
        source=session.trace.source,
        trace=session.trace.id,
        stream=session.trace.streams[dispatch.stream].id,
        turn=dispatch.position,
        at=turn.at,
        held_ns=session.held_ns if opens_session else 0,
        blocked_ns=dispatch.blocked_ns,
        planned_input_tokens=prompt.input_tokens,
        planned_output_tokens=dispatch.max_tokens,
        system_tokens=prompt.system_tokens,
        body_bytes=prompt.body_bytes,
        traceparent=prompt.traceparent,
        block_size=session.trace.block_size,
        hit_blocks=turn.hit_blocks,
        total_blocks=turn.total_blocks,
        framed_blocks=turn.framed_blocks,
        reusable_blocks=dispatch.reusable_blocks,
    )
