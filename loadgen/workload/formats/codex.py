"""Codex's session logs, or rollouts. Each call ends in a `token_count` event, and each subagent has its own file."""

from dataclasses import dataclass, field
from pathlib import PurePath

from loadgen.base.model import Json
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import decoded, items, label, moment, records, tokens, word
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.transcript import AgentCalls, CallTimer, family_sessions
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall
from loadgen.workload.sessions.token_counts import UsageSessions

Counts = tuple[int | str, ...]  # a call's own and the running totals, by which a repeated event is known


@dataclass
class _Rollout:
    name: str
    place: str
    parent: str = ""  # of a subagent
    origin: str = ""  # the rollout whose history it may repeat
    calls: dict[Counts, CountedCall] = field(default_factory=dict)


def recognise(head: FileHead) -> bool:
    return head.keys >= {"type", "payload"}


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append(f"{len(files):,} Codex log(s), without their text")
    rollouts: dict[str, _Rollout] = {}
    for span in files:
        rollout = _rollout(span, reading)
        if not rollout.calls:
            reading.counter("log(s) count no call's tokens, and are left out", span.name)
        rollouts.setdefault(rollout.name, rollout).calls |= rollout.calls
    agents = {}
    for rollout in rollouts.values():
        if rollout.calls and rollout.origin and rollout.origin not in rollouts:
            reading.counter("log(s) may repeat the calls of a parent whose own log is not here", rollout.place)
        ancestors = _ancestors(rollout, rollouts)
        calls = []
        for counts, call in rollout.calls.items():
            if any(counts in ancestor.calls for ancestor in ancestors):
                reading.counter("call(s) are copies, as in a forked session, and are played once", call.place)
            else:
                calls.append(call)
        agents[rollout.name] = AgentCalls(calls, rollout.parent)
    return UsageSessions(family_sessions(agents), reading)


def _ancestors(rollout: _Rollout, rollouts: dict[str, _Rollout]) -> list[_Rollout]:
    line = {rollout.name: rollout}
    while rollout.origin in rollouts and rollout.origin not in line:
        rollout = rollouts[rollout.origin]
        line[rollout.name] = rollout
    return list(line.values())[1:]


def _rollout(span: Span, reading: Reading) -> _Rollout:
    meta: Json = {}
    calls: dict[Counts, CountedCall] = {}
    timer = CallTimer()
    for record, place in records(span, reading):
        kind, payload = word(record, "type").lower(), part(record.get("payload"))
        item = word(payload, "type").lower()
        if kind == "session_meta":
            meta = meta or payload  # a later one is the parent's
        elif kind == "response_item" and _is_output(item, payload):
            timer.output(moment(record, "timestamp", place))
        elif (kind == "response_item" and item != "ghost_snapshot") or kind.startswith("inter_agent_communication"):
            timer.input(moment(record, "timestamp", place))
        elif item in ("task_started", "turn_started"):
            timer.restart(moment(record, "timestamp", place))
        elif item == "turn_aborted":
            timer.finish(moment(record, "timestamp", place))
            reading.counter("turn(s) were interrupted; a call that was cut has no counts, and is left out", place)
        elif item == "token_count":
            info = part(payload.get("info"))
            last, total = part(info.get("last_token_usage")), part(info.get("total_token_usage"))
            lengths = [tokens(last, key, place) for key in ("input_tokens", "cached_input_tokens", "output_tokens")]
            counts: Counts = (*lengths, word(total, "input_tokens"), word(total, "output_tokens"))
            if lengths[0] and counts not in calls:  # else it only brings news of rate limits
                start, end = timer.finish(moment(record, "timestamp", place))
                calls[counts] = CountedCall(start, end, lengths[0], lengths[1], lengths[2], place)
    spawn = part(part(part(meta.get("source")).get("subagent")).get("thread_spawn"))
    parent = word(spawn, "parent_thread_id") or word(meta, "parent_thread_id")
    origin = parent or word(meta, "forked_from_id")
    name = label(word(meta, "id") or PurePath(span.name).stem)
    return _Rollout(name, span.name, parent and label(parent), origin and label(origin), calls)


def _is_output(item: str, payload: Json) -> bool:
    """Another agent's message is an input. Older logs show it as the assistant's, with its address in the text."""
    if item != "message":
        return item == "reasoning" or item.endswith("_call")
    letters = (part(decoded(each.get("text"))) for each in items(payload.get("content")))
    addressed = any({"author", "recipient"} <= letter.keys() for letter in letters)
    return word(payload, "role").lower() == "assistant" and not addressed


FORMAT = Format("Codex", recognise, read, agent_log=True)
