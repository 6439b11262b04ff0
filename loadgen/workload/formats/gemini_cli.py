"""Gemini CLI's chats: one object, or a heading and then a line for each change to a message."""

from collections.abc import Iterable
from pathlib import PurePath

from loadgen.base.model import Json, LoggedCounts
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import items, label, moment_if_any, records, tokens, word
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.transcript import AgentCalls, Transcript, estimated_tokens, family_sessions
from loadgen.workload.parsing.usage import NO_COUNTS
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall
from loadgen.workload.sessions.token_counts import UsageSessions


def recognise(head: FileHead) -> bool:
    return "sessionid" in head.keys and "type" not in head.keys and bool(head.keys & {"projecthash", "lastupdated"})


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append(f"{len(files):,} Gemini CLI log(s), without their text")
    agents: dict[str, AgentCalls] = {}
    seen: set[tuple[float, int]] = set()
    for span in files:
        heading, messages = _chat(span, reading)
        name = label(word(heading, "sessionid") or PurePath(span.name).stem)
        # A subagent's chat is kept in a folder that is named for its parent.
        parent = label(PurePath(span.name).parent.name) if heading.get("kind") == "subagent" else ""
        for call in _calls(messages):
            if (call.end, call.input_tokens) in seen:
                reading.counter("reply(s) are copies, as in a resumed session, and are played once", call.place)
            else:
                seen.add((call.end, call.input_tokens))
                agents.setdefault(name, AgentCalls([], parent)).calls.append(call)
    return UsageSessions(family_sessions(agents), reading)


def _chat(span: Span, reading: Reading) -> tuple[Json, Iterable[tuple[Json, str]]]:
    """A message is written again whenever it gains counts or results. A rewound one was a call all the same."""
    heading: Json = {}
    messages: dict[str, tuple[Json, str]] = {}
    for record, place in records(span, reading):
        listed = items(part(record.get("$set") or record).get("messages"))
        found = [(message, f"{place}: messages[{index}]") for index, message in enumerate(listed)]
        if "type" in record:
            found.append((record, place))
        elif "sessionid" in record:
            heading = record
        for message, where in found:
            key = word(message, "id") or where
            earlier = messages[key][0] if key in messages else {}
            messages[key] = earlier | {name: value for name, value in message.items() if value}, where
    return heading, messages.values()


def _calls(messages: Iterable[tuple[Json, str]]) -> list[CountedCall]:
    transcript = Transcript()
    for message, place in messages:
        kind, t = word(message, "type").lower(), moment_if_any(message, "timestamp", place)
        tool_calls = items(message.get("toolcalls"))
        if kind == "user":
            transcript.input(t, estimated_tokens(message.get("content")))
        elif kind == "gemini":
            written = [message.get("content"), *(call.get("args") for call in tool_calls)]
            counts = _counts(part(message.get("tokens")), place)
            if counts.input_tokens or message.get("content") or message.get("thoughts"):  # else a command ran the tool
                transcript.reply(t, counts, estimated_tokens(written), place, word(message, "model"))
            for call in tool_calls:
                transcript.input(moment_if_any(call, "timestamp", place), estimated_tokens(call.get("result")))
    return transcript.calls


def _counts(usage: Json, place: str) -> LoggedCounts:
    """`input` includes `cached`, but `output` leaves out `thoughts`."""
    output = tokens(usage, "output", place) + tokens(usage, "thoughts", place)
    return LoggedCounts(tokens(usage, "input", place), tokens(usage, "cached", place), output) if usage else NO_COUNTS


FORMAT = Format("Gemini CLI", recognise, read, agent_log=True)
