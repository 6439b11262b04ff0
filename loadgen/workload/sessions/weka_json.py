"""Recorded calls as WEKA's JSON."""

from loadgen.base.model import Json
from loadgen.workload.sessions.chains import RecordedCall
from loadgen.workload.sessions.streams import Subagent
from loadgen.workload.sessions.text import BLOCK

MODEL = "unknown"
OWN_KEY = "loadgen"
"""What loadgen adds stands under this key of `totals`, the one place where AgentX's reader allows unknown keys."""
SIDE_CALLS = "side_calls"  # a `subagent_type`


def weka_trace(name: str, block_size: int, requests: list[Json], system_tokens: int = 0) -> Json:
    return {
        "id": name,
        "models": list(dict.fromkeys(request["model"] for request in requests if "model" in request)),
        "block_size": block_size,
        "hash_id_scope": "local",
        "tool_tokens": 0,
        "system_tokens": system_tokens,
        "requests": requests,
    }


def weka_request(t: float, model: str, input_tokens: int, output_tokens: int, ids: list[int]) -> Json:
    return {"t": round(t, 6), "type": "n", "model": model, "in": input_tokens, "out": output_tokens, "hash_ids": ids}


def own_totals(calls: list[RecordedCall], mixed: bool) -> Json:
    """`calls` are in the order of the file. If they are `mixed`, a reader must find their conversations."""
    rows = [[*(call.logged or (None, None, None)), call.system_tokens] for call in calls]
    return {"totals": {OWN_KEY: {"mixed": mixed, "requests": rows}}}


def exact_trace(name: str, calls: list[RecordedCall], subagents: list[Subagent]) -> Json:
    """A trace that is read back as it stands."""
    entries = {call.at[0]: request_of(call) for call in calls}
    for agent in subagents:
        marker = {
            "t": agent.t,
            "type": "subagent",
            "agent_id": agent.name,
            "system_tokens": agent.calls[0].system_tokens,
        }
        kind = {"subagent_type": SIDE_CALLS} if agent.side else {}
        entries[agent.position] = marker | kind | {"requests": [request_of(call) for call in agent.calls]}
    in_file = sorted([*calls, *(call for agent in subagents for call in agent.calls)], key=lambda call: call.at)
    trace = weka_trace(name, BLOCK, [entries[at] for at in sorted(entries)], calls[0].system_tokens)
    return trace | own_totals(in_file, mixed=False)


def request_of(call: RecordedCall) -> Json:
    request = weka_request(call.t, call.model, call.input_tokens, call.output_tokens, call.ids.tolist())
    return request | {"api_time": call.api_time}
