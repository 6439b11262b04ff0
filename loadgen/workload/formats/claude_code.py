"""Claude Code's session logs. A reply is several records with one message id, and subagents have their own files."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.model import Json, LoggedCounts
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import (
    items,
    label,
    moment,
    records,
    tokens,
    word,
)
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.transcript import (
    CallTimer,
    estimated_tokens,
    in_passes,
)
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall, UsageSession
from loadgen.workload.sessions.token_counts import UsageSessions

Thread = tuple[str, str]  # the session, and the subagent if it is one
TOOL_CALL_TOKENS = 60  # what Claude writes around a call's arguments, fitted to replies that have a true count


@dataclass(slots=True)
class _Reply:
    thread: Thread
    call: CountedCall
    input_tokens_before: int  # estimated, of the text since the thread's last reply
    echoed: bool  # it is known only from the progress records in its parent's file
    text_tokens: int = 0  # estimated
    hides_text: bool = False  # its thinking is redacted
    finished: bool = False
    passes: list[LoggedCounts] = field(default_factory=list)


def recognise(head: FileHead) -> bool:
    return "type" in head.keys and bool(head.keys & {"parentuuid", "leafuuid", "sessionid", "snapshot"})


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append(f"{len(files):,} Claude Code log(s), without their text")
    threads: dict[Thread, list[CountedCall]] = defaultdict(list)
    echoes: dict[Thread, list[CountedCall]] = defaultdict(list)
    seen: set[tuple[str, bool]] = set()
    # A subagent's file may repeat its parent's replies, so the parent is read first.
    for span in sorted(files, key=lambda span: PurePath(span.name).name.startswith("agent-")):
        replies = _replies(span, reading)
        _correct_outputs(replies.values())
        for key, reply in replies.items():
            if not reply.call.input_tokens:
                reading.counter("reply(s) count no input tokens, and are left out", reply.call.place)
            elif key in seen or (key[0], False) in seen:
                reading.counter("reply(s) are copies, as in a resumed session, and are played once", reply.call.place)
            else:
                seen.add(key)
                calls = in_passes(reply.call, reply.passes) if reply.passes else [reply.call]
                (echoes if reply.echoed else threads)[reply.thread] += calls
    sessions: dict[str, UsageSession] = {}
    for (name, agent), calls in (echoes | threads).items():
        session = sessions.setdefault(name, UsageSession(name))
        (session.subagents.setdefault(agent, []) if agent else session.calls).extend(calls)
    return UsageSessions(sessions.values(), reading)


def _thread_records(span: Span, reading: Reading) -> Iterator[tuple[Thread, bool, Json, str]]:
    """Each record, with its thread and whether it is an echo of a subagent's."""
    agents: dict[str, str] = {}  # by record; older logs tell subagents apart only by each record's parent
    stem = PurePath(span.name).stem
    for record, place in records(span, reading):
        session, agent, progress = label(word(record, "sessionid") or stem), "", part(record.get("data"))
        if word(progress, "agentid"):
            yield (session, label(progress["agentid"])), True, part(progress.get("message")), place
            continue
        if record.get("issidechain"):
            own = word(record, "uuid")
            agent = agents[own] = label(word(record, "agentid") or agents.get(word(record, "parentuuid")) or own)
        yield (session, agent), False, record, place


def _replies(span: Span, reading: Reading) -> dict[tuple[str, bool], _Reply]:
    replies: dict[tuple[str, bool], _Reply] = {}
    timers: dict[Thread, CallTimer] = defaultdict(CallTimer)
    heard: Counter[Thread] = Counter()
    seen: set[str] = set()
    for thread, echoed, record, place in _thread_records(span, reading):
        kind, message, own = word(record, "type").lower(), part(record.get("message")), word(record, "uuid")
        if kind in ("user", "attachment") and record.get("timestamp"):
            timers[thread].input(moment(record, "timestamp", place))
            heard[thread] += estimated_tokens([message.get("content"), record.get("attachment")])
        if kind != "assistant":
            continue
        if message.get("model") == "<synthetic>" or record.get("isapierrormessage"):
            reading.counter("reply(s) are errors or notices that no model wrote, and are left out", place)
            continue
        usage, model = part(message.get("usage")), word(message, "model")
        start, end = timers[thread].finish(moment(record, "timestamp", place))
        call = CountedCall(start, end, *_lengths(usage, place), place, sys.intern(model))
        key = word(message, "id") or word(record, "requestid") or place, echoed
        if key not in replies:
            replies[key] = _Reply(thread, call, heard.pop(thread, 0), echoed)
        reply = replies[key]
        reply.call = _merged(reply.call, call)
        reply.finished |= bool(message.get("stop_reason"))
        reply.hides_text |= any(map(_is_redacted, items(message.get("content"))))
        reply.passes = _passes(usage, place) or reply.passes
        if not own or own not in seen:
            seen.add(own)
            reply.text_tokens += _written_tokens(message.get("content"))
    return replies


def _lengths(usage: Json, place: str) -> tuple[int, int, int]:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    cached = tokens(usage, "cache_read_input_tokens", place)
    total = cached + tokens(usage, "cache_creation_input_tokens", place) + tokens(usage, "input_tokens", place)
    if total > MAX_TOKENS:
        raise InputError(f"{place}: over the limit of {MAX_TOKENS:,} tokens in a request")
    return total, cached, tokens(usage, "output_tokens", place)


def _passes(usage: Json, place: str) -> list[LoggedCounts]:
    """Where a reply took several passes, `usage` is their sum. An advisor's pass is another model's."""
    passes = [each for each in items(usage.get("iterations")) if each.get("type") in ("message", None)]
    return [LoggedCounts(*_lengths(each, place)) for each in passes] if len(passes) > 1 else []


def _merged(first: CountedCall, later: CountedCall) -> CountedCall:
    """A reply's early records may hold the counts so far, and its last ones zeros."""
    fullest = max(first, later, key=lambda call: (call.output_tokens, call.input_tokens))
    return fullest._replace(start=first.start, end=max(first.end, later.end), place=first.place)


def _written_tokens(content: Any) -> int:
    if not isinstance(content, list):
        return estimated_tokens(content)
    blocks = [block for block in items(content) if not word(block, "type").endswith("_result")]  # a server's tool
    return estimated_tokens(blocks) + TOOL_CALL_TOKENS * sum("input" in block for block in blocks)


def _is_redacted(block: Json) -> bool:
    return word(block, "type").endswith("thinking") and not block.get("thinking")


def _correct_outputs(replies: Iterable[_Reply]) -> None:
    """Claude Code often logs the count from the start of a stream. It is known by being far below the reply's text."""
    following: dict[Thread, _Reply] = {}
    for reply in reversed(list(replies)):
        call, estimate = reply.call, _output_estimate(reply, following.get(reply.thread))
        if call.output_tokens * (10 if reply.finished else 2) < estimate:
            reply.call = call._replace(output_tokens=min(estimate, MAX_TOKENS), output_estimated=True)
        following[reply.thread] = reply


def _output_estimate(reply: _Reply, following: _Reply | None) -> int:
    """The next prompt holds the reply, with any thinking that the log hides, unless the history was edited."""
    if following is None or following.passes:
        return reply.text_tokens
    growth = following.call.input_tokens - reply.call.input_tokens
    if growth < reply.text_tokens / 2:
        return reply.text_tokens
    if reply.hides_text and not reply.finished:
        return max(min(growth, reply.text_tokens), growth - following.input_tokens_before)
    return min(growth, reply.text_tokens)


FORMAT = Format("Claude Code", recognise, read, agent_log=True)
