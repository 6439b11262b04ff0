"""OpenCode's sessions: what `opencode export` prints, or its storage of a file for each session, message and part."""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field

from loadgen.base.model import Json, LoggedCounts
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import (
    items,
    label,
    moment,
    moment_if_any,
    records,
    tokens,
    word,
)
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.transcript import (
    AgentCalls,
    counted_call,
    family_sessions,
    in_passes,
)
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall
from loadgen.workload.sessions.token_counts import UsageSessions


@dataclass(slots=True)
class _Reply:
    session: str = ""
    call: CountedCall | None = None
    last_output: float = 0.0
    steps: list[LoggedCounts] = field(default_factory=list)


def recognise(head: FileHead) -> bool:
    keys = head.keys
    exported = "info" in keys and bool(keys & {"messages", "parts"}) and re.search(rb'(?i)"time"\s*:\s*\{', head.data)
    stored = keys >= {"sessionid", "messageid", "type", "id"} or keys >= {"sessionid", "role", "time"}
    return bool(exported) or stored or keys >= {"id", "projectid", "time", "version"}


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append(f"{len(files):,} OpenCode file(s), without their text")
    parents: dict[str, str] = {}
    replies: dict[str, _Reply] = defaultdict(_Reply)
    for span in files:
        for record, place in records(span, reading):
            _take(record, "", place, parents, replies)
    agents = {name: AgentCalls([], parent) for name, parent in parents.items()}
    for reply in replies.values():
        if (call := reply.call) is None:
            continue
        if call.input_estimated:
            reading.counter("reply(s) count no input tokens, as when they were aborted, and are left out", call.place)
            continue
        # A message is completed only when its tools have run, which is no part of the call.
        call = call._replace(end=max(call.start, reply.last_output or call.end))
        calls = in_passes(call, reply.steps) if len(reply.steps) > 1 else [call]
        agents.setdefault(reply.session, AgentCalls([])).calls.extend(calls)
    return UsageSessions(family_sessions(agents), reading)


def _take(record: Json, session: str, place: str, parents: dict[str, str], replies: dict[str, _Reply]) -> None:
    """A session, a message or a part, with whatever it holds of the others."""
    info = part(record.get("info")) or record
    if "messageid" in info:
        _take_part(info, replies[word(info, "messageid")], place)
    elif "role" not in info:
        name = label(word(info, "id"))
        parents[name] = word(info, "parentid") and label(info["parentid"])
        for index, message in enumerate(items(record.get("messages"))):
            _take(message, name, f"{place}: messages[{index}]", parents, replies)
    elif word(info, "role").lower() == "assistant":
        reply, times = replies[word(info, "id") or place], part(info.get("time"))
        start = moment(times, "created", place)
        end = moment_if_any(times, "completed", place) or start
        reply.session = session or label(word(info, "sessionid"))
        reply.call = counted_call(start, end, _counts(info, place), 0, 1, place, sys.intern(word(info, "modelid")))
        if "parts" in record:
            reply.steps.clear()  # the session may have been exported twice
        for each in items(record.get("parts")):
            _take_part(each, reply, place)


def _take_part(entry: Json, reply: _Reply, place: str) -> None:
    """The model has finished a text when that ends, and a tool call when the tool starts."""
    kind = word(entry, "type").lower()
    if kind == "step-finish" and (counts := _counts(entry, place)).input_tokens:
        reply.steps.append(counts)
    times, edge = (part(entry.get("state")).get("time"), "start") if kind == "tool" else (entry.get("time"), "end")
    reply.last_output = max(reply.last_output, moment_if_any(part(times), edge, place) or 0.0)


def _counts(entry: Json, place: str) -> LoggedCounts:
    """`input` leaves out the cache. `output` leaves out `reasoning`, unless the `total` shows otherwise."""
    usage = part(entry.get("tokens"))
    cache = part(usage.get("cache"))
    cached = tokens(cache, "read", place)
    prompt = tokens({"input": tokens(usage, "input", place) + cached + tokens(cache, "write", place)}, "input", place)
    output = tokens(usage, "output", place)
    reasoning = 0 if tokens(usage, "total", place) == prompt + output else tokens(usage, "reasoning", place)
    return LoggedCounts(prompt, cached, output + reasoning)


FORMAT = Format("OpenCode", recognise, read, agent_log=True)
