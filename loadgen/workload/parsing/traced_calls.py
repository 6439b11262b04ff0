"""Model calls that a tracer or a gateway logged, sorted into sessions."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.counted_calls import CountedCall, untangled
from loadgen.workload.sessions.token_counts import CountedArrivals, UsageSessions
from loadgen.workload.sessions.traces import Traces

MOST_ANCESTORS = 16
CLOCK_SLACK_S = 0.01


class CallId(NamedTuple):
    """Where a span stands among the others."""

    trace: str
    id: str
    parent: str = ""


class TracedCalls:
    """Collects a log's calls in any order. `name_of` makes a session's id fit to be stored."""

    def __init__(self, reading: Reading, name_of: Callable[[str], str]) -> None:
        self._reading, self._name_of = reading, name_of
        self._calls: dict[tuple[str, str], tuple[str, CountedCall]] = {}  # with the session that each names
        self._parents: dict[tuple[str, str], str] = {}
        self._session_of_trace: dict[str, str] = {}

    def note(self, span: CallId, session: str) -> None:
        """Any span may name the session of its whole trace, or stand between a call and one that encloses it."""
        if span.trace and session:
            self._session_of_trace[span.trace] = session
        if span.parent:
            self._parents[sys.intern(span.trace), span.id] = span.parent

    def add(self, span: CallId, session: str, call: CountedCall) -> None:
        if (span.trace, span.id) in self._calls:
            self._reading.counter("call(s) are logged twice, and are played once", call.place)
        self._calls[sys.intern(span.trace), span.id] = sys.intern(session), call

    def sessions(self) -> dict[str, list[CountedCall]]:
        wrappers = {wrapper for key in self._calls for wrapper in self._wrappers_of(key)}
        sessions: dict[str, list[CountedCall]] = defaultdict(list)
        for position, (key, (session, call)) in enumerate(self._calls.items()):
            if key in wrappers:
                self._reading.counter("span(s) only enclose another model call, and are left out", call.place)
            else:
                name = session or self._session_of_trace.get(key[0]) or key[0] or str(position)
                sessions[self._name_of(name)].append(call)
        if not sessions:
            raise InputError(f"{self._reading.source}: holds no model call with messages or token counts")
        return sessions

    def _wrappers_of(self, key: tuple[str, str]) -> Iterator[tuple[str, str]]:
        """A framework and the client under it may each trace one call, with other spans between the two or none."""
        inner, above = self._calls[key][1], key
        for level in range(MOST_ANCESTORS):
            if above not in self._parents or (above := (key[0], self._parents[above])) == key:
                return
            if above in self._calls:
                outer = self._calls[above][1]
                encloses = outer.start - CLOCK_SLACK_S <= inner.start and inner.end <= outer.end + CLOCK_SLACK_S
                if encloses and (level == 0 or outer.input_tokens == inner.input_tokens):
                    yield above


def by_counts(sessions: dict[str, list[CountedCall]], reading: Reading) -> Traces:
    """If no session has a second call, the log knows no sessions, and its calls are arrivals."""
    reading.facts.append("by their token counts")
    if len(sessions) > 1 and all(len(calls) == 1 for calls in sessions.values()):
        return CountedArrivals([calls[0] for calls in sessions.values()], reading)
    return UsageSessions((untangled(name, calls) for name, calls in sessions.items()), reading)
