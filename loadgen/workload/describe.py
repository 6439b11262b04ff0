"""How a trace will be played, as JSON."""

from loadgen.base.model import Json, Message, Stream, Trace
from loadgen.workload.sessions.messages import prompt_sizes


def describe(trace: Trace) -> Json:
    return {"trace": trace.id, "streams": [_stream(trace, stream) for stream in trace.streams]}


def _stream(trace: Trace, stream: Stream) -> Json:
    turns = []
    messages: list[Message] = []
    for turn, tokens in zip(stream.turns, prompt_sizes(stream, trace.block_size), strict=True):
        messages[turn.keep :] = turn.added
        described = {
            "at": list(turn.at),
            "t": round(turn.t * 1e3 / 1e3, 6),  # through milliseconds, so that it rounds as AgentX does
            "delay_s": None if turn.delay_s is None else round(turn.delay_s, 6),
            "max_tokens": turn.max_tokens,
            "messages": len(messages),
            "tokens": tokens,
            "last": [[message.role, message.tokens(trace.block_size)] for message in messages[-2:]],
            "hit_blocks": turn.hit_blocks,
            "total_blocks": turn.total_blocks,
            "after": [list(trace.streams[index].turns[k].at) for index, k in turn.after],
        }
        turns.append(described)
    return {"id": stream.id, "spawned_by": stream.spawned_by, "joins": stream.joins, "turns": turns}
