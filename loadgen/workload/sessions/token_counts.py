"""Traces from calls that are known only by their times and token counts. They hold no text, so none can leave them."""

from collections.abc import Iterable, Iterator

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.model import Json, Stream, Trace, Turn
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.arrivals import user_message
from loadgen.workload.sessions.chains import RecordedCall
from loadgen.workload.sessions.counted_calls import CountedCall, UsageSession
from loadgen.workload.sessions.counted_prefixes import CountedPrompt, Thread, link_arrivals, link_sessions
from loadgen.workload.sessions.streams import Subagent, assemble
from loadgen.workload.sessions.text import BLOCK, Count
from loadgen.workload.sessions.traces import MAX_REQUESTS, Traces
from loadgen.workload.sessions.weka_json import MODEL, exact_trace


class UsageSessions(Traces):
    """Sessions in name order, each of which can be read as a trace."""

    def __init__(self, sessions: Iterable[UsageSession], reading: Reading) -> None:
        self._sessions = sorted((each for session in sessions for each in _rooted(session)), key=lambda s: s.name)
        self._threads = [[_prompts(calls, reading) for calls in session.threads()] for session in self._sessions]
        if not self._sessions:
            raise InputError(f"{reading.source}: holds no model call with token counts")
        if long := [thread for threads in self._threads for thread in threads if len(thread) > MAX_REQUESTS]:
            raise InputError(f"{long[0][0].call.place}: over the limit of {MAX_REQUESTS:,} requests in a trace")
        link_sessions(self._threads, reading)

    def __len__(self) -> int:
        return len(self._sessions)

    def peak(self, position: int) -> int:
        return max(_peak(prompt.call) for thread in self._threads[position] for prompt in thread)

    def trace(self, position: int, _: Count) -> Trace:
        calls, subagents = self._recorded(position)
        return assemble(self._sessions[position].name, BLOCK, 0, calls, subagents, False, mixed=False, exact=True)

    def weka(self, position: int) -> Json:
        return exact_trace(self._sessions[position].name, *self._recorded(position))

    def _recorded(self, position: int) -> tuple[list[RecordedCall], list[Subagent]]:
        """Calls and subagents are numbered in the order of their starts, but a call comes first of all."""
        session, (root, *others) = self._sessions[position], self._threads[position]
        origin = root[0].call.start
        starts = [prompt.call.start for prompt in root] + [max(origin, thread[0].call.start) for thread in others]
        in_order = sorted(range(len(starts)), key=starts.__getitem__)
        places = sorted(range(len(starts)), key=in_order.__getitem__)
        calls = list(_with_ids(root, origin))
        for call, place in zip(calls, places, strict=False):
            call.at = (place,)
        subagents = []
        for name, thread, place in zip(session.subagents, others, places[len(calls) :], strict=True):
            inner = list(_with_ids(thread, origin))
            for index, call in enumerate(inner):
                call.at = place, index
            end = max(call.end for call in inner)
            subagents.append(Subagent(place, name, inner[0].t, end, 0, inner, session.side_calls))
        return calls, sorted(subagents, key=lambda agent: agent.position)


class CountedArrivals(Traces):
    """Calls that belong to no session, each played at its time."""

    def __init__(self, calls: list[CountedCall], reading: Reading) -> None:
        self._prompts = _prompts(calls, reading)
        self._shared = any(call.cached_tokens for call in calls)
        shares = "as much as the provider had cached" if self._shared else "nothing"
        reading.facts.append(f"each an arrival that shares {shares}")
        link_arrivals(self._prompts, reading)

    def __len__(self) -> int:
        return len(self._prompts)

    def times(self) -> list[float]:
        return [prompt.call.start for prompt in self._prompts]

    def peak(self, position: int) -> int:
        return _peak(self._prompts[position].call)

    def trace(self, position: int, _: Count) -> Trace:
        prompt, name = self._prompts[position], f"row_{position}"
        call, t = prompt.call, prompt.call.start - self._prompts[0].call.start
        message = user_message(call.input_tokens, prompt.ids(), BLOCK, name)
        turn = Turn((position,), t, None, max(1, call.output_tokens), 0, (message,), prompt.kept, prompt.blocks)
        turn = turn._replace(framed_blocks=prompt.kept, logged=call.logged)
        return Trace(name, BLOCK, (Stream(name, (turn,)),), self._shared)


def _prompts(calls: list[CountedCall], reading: Reading) -> Thread:
    reading.has_logged_counts = True
    for call in calls:
        if call.input_estimated:
            reading.counter("prompt length(s) are estimated, since the log has no true count of them", call.place)
        if call.output_estimated:
            reading.counter("reply length(s) are estimated, since the log has no true count of them", call.place)
    return [CountedPrompt(call) for call in sorted(calls, key=lambda call: call.start)]


def _peak(call: CountedCall) -> int:
    return call.input_tokens + max(1, call.output_tokens)


def _with_ids(thread: Thread, origin: float) -> Iterator[RecordedCall]:
    ids = thread[0].ids()
    for prompt in thread:
        call = prompt.call
        ids = np.concatenate([ids[: prompt.kept], prompt.own_ids(prompt.blocks)])
        t, api_time = round(max(0.0, call.start - origin), 6), round(call.end - call.start, 6)
        lengths = call.input_tokens, call.output_tokens
        yield RecordedCall((), t, api_time, MODEL, *lengths, ids, call.logged, prompt.system_blocks * BLOCK)


def _rooted(session: UsageSession) -> list[UsageSession]:
    """Subagents whose parent made no call are sessions of their own."""
    subagents = {name: thread for name, thread in session.subagents.items() if thread}
    if session.calls:
        return [UsageSession(session.name, session.calls, subagents, session.side_calls)]
    return [UsageSession(f"{session.name}.{name}", thread) for name, thread in subagents.items()]
