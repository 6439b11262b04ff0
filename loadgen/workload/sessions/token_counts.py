"""Sessions known only by the times and token counts of their calls. They hold no text, so none can leave them."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.model import Json, Trace
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.chains import RecordedCall
from loadgen.workload.sessions.streams import Subagent, assemble
from loadgen.workload.sessions.text import BLOCK, Count
from loadgen.workload.sessions.traces import MAX_REQUESTS, Traces

MODEL = "unknown"


class CountedCall(NamedTuple):
    """One call to a model. Times are seconds since the epoch."""

    start: float
    end: float
    input_tokens: int  # the whole prompt
    cached_tokens: int
    output_tokens: int  # with any reasoning
    place: str


@dataclass
class UsageSession:
    """An agent's calls, and those of its subagents."""

    name: str
    calls: list[CountedCall] = field(default_factory=list)
    subagents: dict[str, list[CountedCall]] = field(default_factory=dict)

    def threads(self) -> list[list[CountedCall]]:
        return [self.calls, *self.subagents.values()]


class CallTimer:
    """A call runs from the last input before its first output, to its last output."""

    def __init__(self) -> None:
        self._ready: float | None = None
        self._running: tuple[float, float] | None = None

    def input(self, t: float) -> None:
        self._ready = t if self._ready is None else max(self._ready, t)

    def output(self, t: float) -> None:
        start, end = self._running or (t if self._ready is None else min(self._ready, t), t)
        self._running = start, max(end, t)

    def finish(self, t: float) -> tuple[float, float]:
        """The call's start and end. `t` stands in for its output if it showed none."""
        if self._running is None:
            self.output(t)
        assert self._running is not None
        times, self._running = self._running, None
        self.input(times[1])
        return times


def label(value: object) -> str:
    """An id as it may be stored. Whatever could be someone's words is hashed."""
    text = str(value)
    if re.fullmatch(r"[\w:.-]{1,100}", text, re.ASCII):
        return text
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class UsageSessions(Traces):
    """Sessions in name order, each of which can be read as a trace."""

    def __init__(self, sessions: list[UsageSession], reading: Reading) -> None:
        self._sessions = sorted((each for session in sessions for each in _rooted(session)), key=lambda s: s.name)
        if not self._sessions:
            raise InputError(f"{reading.source}: holds no model call with token counts")
        threads = [thread for session in self._sessions for thread in session.threads()]
        for thread in threads:
            if len(thread) > MAX_REQUESTS:
                raise InputError(f"{thread[0].place}: over the limit of {MAX_REQUESTS:,} requests in a trace")
            thread.sort(key=lambda call: call.start)
        self._by_history = _goes_by_history(threads, reading)

    def __len__(self) -> int:
        return len(self._sessions)

    def peak(self, position: int) -> int:
        threads = self._sessions[position].threads()
        return max(call.input_tokens + max(1, call.output_tokens) for thread in threads for call in thread)

    def trace(self, position: int, _: Count) -> Trace:
        session = self._sessions[position]
        calls, subagents = self._recorded(session)
        return assemble(session.name, BLOCK, _system_tokens(session.calls), calls, subagents, False, mixed=False)

    def weka(self, position: int) -> Json:
        session = self._sessions[position]
        calls, subagents = self._recorded(session)
        entries = {call.at[0]: _weka_request(call) for call in calls}
        for agent in subagents:
            marker = {"t": agent.t, "type": "subagent", "agent_id": agent.name, "system_tokens": agent.system_tokens}
            entries[agent.position] = marker | {"requests": [_weka_request(call) for call in agent.calls]}
        return {
            "id": session.name,
            "block_size": BLOCK,
            "hash_id_scope": "local",
            "system_tokens": _system_tokens(session.calls),
            "requests": [entries[at] for at in sorted(entries)],
        }

    def _recorded(self, session: UsageSession) -> tuple[list[RecordedCall], list[Subagent]]:
        """Calls and subagents are numbered in the order of their starts, but a call comes first of all."""
        origin = session.calls[0].start
        starts = [call.start for call in session.calls]
        starts += [max(origin, thread[0].start) for thread in session.subagents.values()]
        in_order = sorted(range(len(starts)), key=starts.__getitem__)
        positions = sorted(range(len(starts)), key=in_order.__getitem__)
        calls = list(self._with_ids(session.calls, 0, origin))
        for call, position in zip(calls, positions, strict=False):
            call.at = (position,)
        subagents = []
        for number, (name, thread) in enumerate(session.subagents.items()):
            position = positions[len(calls) + number]
            inner = list(self._with_ids(thread, number + 1, origin))
            for index, call in enumerate(inner):
                call.at = position, index
            end = max(call.end for call in inner)
            subagents.append(Subagent(position, name, inner[0].t, end, _system_tokens(thread), inner))
        return calls, sorted(subagents, key=lambda agent: agent.position)

    def _with_ids(self, thread: list[CountedCall], number: int, origin: float) -> Iterator[RecordedCall]:
        """Each prompt keeps the leading ids of the last, and gets new ones for the rest."""
        ids, next_id, last_tokens = np.empty(0, np.int64), number << 40, 0
        for call in thread:
            shared = call.cached_tokens
            if self._by_history:
                grew = call.input_tokens >= last_tokens
                shared = last_tokens if grew else max(shared, _system_tokens(thread))
            blocks = call.input_tokens // BLOCK
            kept = ids[: min(blocks, max(1, shared // BLOCK))]  # in WEKA, one block marks it as the same thread
            ids = np.concatenate([kept, np.arange(next_id, next_id + blocks - len(kept), dtype=np.int64)])
            next_id, last_tokens = next_id + blocks - len(kept), call.input_tokens
            t, api_time = round(max(0.0, call.start - origin), 6), round(call.end - call.start, 6)
            yield RecordedCall((), t, api_time, MODEL, call.input_tokens, call.output_tokens, ids)


def _rooted(session: UsageSession) -> list[UsageSession]:
    """Subagents whose parent made no call are sessions of their own."""
    subagents = {name: thread for name, thread in session.subagents.items() if thread}
    if session.calls:
        return [UsageSession(session.name, session.calls, subagents)]
    return [UsageSession(f"{session.name}.{name}", thread) for name, thread in subagents.items()]


def _goes_by_history(threads: list[list[CountedCall]], reading: Reading) -> bool:
    """Whether a prompt that grew holds all of the last, and not only as much as the provider found cached."""
    reading.consulted.add("log_prefix")
    choice = reading.options.log_prefix
    if choice is None:
        pairs = [pair for thread in threads for pair in pairwise(thread)]
        choice = "history" if pairs and not any(call.cached_tokens for _, call in pairs) else "cached"
        if choice == "history":
            reading.notes.append(
                "the log counts no cached tokens, so a prompt that grew is taken to hold the last; "
                "--log-prefix settles it"
            )
        for last, call in pairs if choice == "cached" else ():
            if 2 * call.cached_tokens < last.input_tokens <= call.input_tokens:
                what = "prompt(s) grew but missed the provider's cache, and miss here too without --log-prefix history"
                reading.counter(what, call.place)
    reading.facts.append("prefixes as the provider cached them" if choice == "cached" else "prefixes by history")
    return choice == "history"


def _system_tokens(thread: list[CountedCall]) -> int:
    """What a first call found cached came from other sessions, as a system message does."""
    return max(0, min(thread[0].cached_tokens, thread[0].input_tokens - 1)) // BLOCK * BLOCK


def _weka_request(call: RecordedCall) -> Json:
    lengths = {"in": call.input_tokens, "out": call.output_tokens, "hash_ids": call.ids.tolist()}
    return {"t": call.t, "type": "n", "model": call.model, "api_time": call.api_time} | lengths
