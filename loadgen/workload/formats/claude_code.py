"""Claude Code's session logs. A reply is several records with one message id, and subagents have their own files."""

from collections import defaultdict
from pathlib import PurePath

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import moment, part, records, tokens, word
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.token_counts import CallTimer, CountedCall, UsageSession, UsageSessions, label

Thread = tuple[str, str]  # the session, and the subagent if it is one


def recognise(head: FileHead) -> bool:
    return "type" in head.keys and bool(head.keys & {"parentuuid", "leafuuid", "sessionid", "snapshot"})


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append(f"{len(files):,} Claude Code log(s), without their text")
    sessions: dict[str, UsageSession] = {}
    seen: set[str] = set()
    # A subagent's file may repeat its parent's replies, so the parent is read first.
    for span in sorted(files, key=lambda span: PurePath(span.name).name.startswith("agent-")):
        for reply_id, ((name, agent), call) in _replies(span, reading).items():
            if not call.input_tokens:
                reading.counter("reply(s) count no input tokens, and are left out", call.place)
            elif reply_id in seen:
                reading.counter("reply(s) are copies, as in a resumed session, and are played once", call.place)
            else:
                seen.add(reply_id)
                session = sessions.setdefault(name, UsageSession(name))
                (session.subagents.setdefault(agent, []) if agent else session.calls).append(call)
    return UsageSessions(list(sessions.values()), reading)


def _replies(span: Span, reading: Reading) -> dict[str, tuple[Thread, CountedCall]]:
    replies: dict[str, tuple[Thread, CountedCall]] = {}
    timers: dict[Thread, CallTimer] = defaultdict(CallTimer)
    agents: dict[str, str] = {}  # by record; older logs tell subagents apart only by each record's parent
    for record, place in records(span, reading):
        agent = ""
        if record.get("issidechain"):
            own = word(record, "uuid")
            agent = agents[own] = label(word(record, "agentid") or agents.get(word(record, "parentuuid")) or own)
        thread = label(word(record, "sessionid") or PurePath(span.name).stem), agent
        kind, message = word(record, "type").lower(), part(record.get("message"))
        if kind == "user" and record.get("timestamp"):
            timers[thread].input(moment(record, "timestamp", place))
        if kind != "assistant":
            continue
        if message.get("model") == "<synthetic>" or record.get("isapierrormessage"):
            reading.counter("reply(s) are errors or notices that no model wrote, and are left out", place)
            continue
        reply_id = word(message, "id") or word(record, "requestid") or place
        t = moment(record, "timestamp", place)
        call = CountedCall(*timers[thread].finish(t), *_lengths(part(message.get("usage")), place), place)
        replies[reply_id] = thread, _merged(replies[reply_id][1], call) if reply_id in replies else call
    return replies


def _lengths(usage: Json, place: str) -> tuple[int, int, int]:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    cached = tokens(usage, "cache_read_input_tokens", place)
    total = cached + tokens(usage, "cache_creation_input_tokens", place) + tokens(usage, "input_tokens", place)
    if total > MAX_TOKENS:
        raise InputError(f"{place}: over the limit of {MAX_TOKENS:,} tokens in a request")
    return total, cached, tokens(usage, "output_tokens", place)


def _merged(first: CountedCall, later: CountedCall) -> CountedCall:
    """A reply's early records may hold the counts so far, and its last ones zeros."""
    fullest = max(first, later, key=lambda call: (call.output_tokens, call.input_tokens))
    return fullest._replace(start=first.start, end=max(first.end, later.end), place=first.place)


FORMAT = Format("Claude Code", recognise, read, agent_log=True)
