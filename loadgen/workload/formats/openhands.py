"""OpenHands' events: a list, an evaluation's `history`, or a conversation's folder with a file for each event."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from loadgen.base.model import Json, LoggedCounts
from loadgen.workload.parsing.fields import part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import hashed, items, moment, records, word
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.transcript import Transcript, estimated_tokens
from loadgen.workload.parsing.usage import NO_COUNTS, UsageReader
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall, UsageSession
from loadgen.workload.sessions.token_counts import UsageSessions

STATE_CHANGES = ("change_agent_state", "agent_state_changed", "null")
NO_CALLS = ("system", "recall", "condensation", "condensation_request", *STATE_CHANGES)  # actions
TEXT_KEYS = (
    "args",
    "content",
    "thought",
    "reasoning_content",
    "action",
    "observation",
    "llm_message",
    "system_prompt",
    "tools",
)


class _Event(NamedTuple):
    t: float
    place: str
    tokens: int  # estimated, of its text
    response: str | None = None  # the model's reply that it is part of; None if it is an input
    counts: LoggedCounts | None = None
    totals: Json | None = None  # the conversation's usage so far


@dataclass
class _Conversation:
    events: list[_Event] = field(default_factory=list)
    usages: dict[str, LoggedCounts] = field(default_factory=dict)  # by response, from the SDK's `base_state.json`


def recognise(head: FileHead) -> bool:
    keys = head.keys
    is_event = keys >= {"id", "timestamp", "source"} and bool(keys & {"action", "observation", "kind"})
    is_page = "items" in keys and re.search(rb'"kind"\s*:\s*"\w+Event"', head.data) is not None
    return is_event or is_page or keys >= {"instance_id", "history"} or keys >= {"agent", "stats", "workspace"}


def read(files: list[Span], reading: Reading) -> UsageSessions:
    reading.facts.append(f"{len(files):,} OpenHands file(s), without their text")
    conversations: dict[str, _Conversation] = defaultdict(_Conversation)
    usage = UsageReader()
    for span in files:
        path = PurePath(span.name)
        for record, place in records(span, reading):
            if key := next((key for key in ("history", "items") if key in record), None):
                listed = enumerate(items(record[key]))
                conversations[place].events += (_event(each, f"{place}: {key}[{n}]", usage) for n, each in listed)
            elif "stats" in record:
                conversations[str(path.parent)].usages |= _usages(record, place, usage)
            else:
                owner = path.parent.parent if path.parent.name == "events" else path
                conversations[str(owner)].events.append(_event(record, place, usage))
    threads = (_calls(each, usage) for each in conversations.values())
    # No event names its conversation, and a path is private.
    return UsageSessions((UsageSession(hashed(repr(calls[0][:5])), calls) for calls in threads if calls), reading)


def _metrics(stats: Any) -> list[Json]:
    by_model = part(part(stats).get("usage_to_metrics") or part(stats).get("service_to_metrics"))
    return [part(each) for name, each in sorted(by_model.items(), key=lambda pair: pair[0] == "condenser")]


def _usages(state: Json, place: str, usage: UsageReader) -> dict[str, LoggedCounts]:
    listed = (each for metrics in _metrics(state["stats"]) for each in items(metrics.get("token_usages")))
    return {word(each, "response_id"): usage.read(each, place) for each in listed}


def _event(entry: Json, place: str, usage: UsageReader) -> _Event:
    metrics = part(entry.get("llm_metrics")) or next(iter(_metrics(entry.get("value"))), {})
    is_news = "value" in entry or (word(entry, "action") or word(entry, "observation")) in STATE_CHANGES
    size = 0 if is_news else max(1, estimated_tokens([entry.get(key) for key in TEXT_KEYS]))
    event = _Event(moment(entry, "timestamp", place), place, size, totals=part(metrics.get("accumulated_token_usage")))
    if "kind" in entry:
        from_model = word(entry, "kind") in ("ActionEvent", "MessageEvent")
    else:
        from_model = word(entry, "action") not in ("", *NO_CALLS)
    response = part(part(entry.get("tool_call_metadata")).get("model_response"))
    if not from_model or not (response or word(entry, "source").lower() == "agent"):
        return event
    counts = usage.read(part(response["usage"]), place) if response.get("usage") else None
    return event._replace(response=word(response, "id") or word(entry, "llm_response_id") or place, counts=counts)


def _calls(conversation: _Conversation, usage: UsageReader) -> list[CountedCall]:
    """A reply with several tool calls is several events. Its counts are on them, in the state, or in running totals."""
    transcript, seen = Transcript(), set[str]()
    totals: Json = {}
    latest = NO_COUNTS
    for event in sorted(conversation.events, key=lambda event: event.t):
        if event.totals and event.totals != totals:
            latest, totals = usage.read(_growth(totals, event.totals), event.place), event.totals
        if event.response is None or event.response in seen:
            if event.tokens:  # else it only tells of a change of state
                transcript.input(event.t, event.tokens)
            continue
        seen.add(event.response)
        counts = event.counts or conversation.usages.get(event.response) or latest
        transcript.reply(event.t, counts, event.tokens, event.place)
        latest = NO_COUNTS
    return transcript.calls


def _growth(before: Json, after: Json) -> Json:
    numbers = [{key: value for key, value in each.items() if type(value) is int} for each in (before, after)]
    return {key: max(0, value - numbers[0].get(key, 0)) for key, value in numbers[1].items()}


FORMAT = Format("OpenHands", recognise, read, agent_log=True)
