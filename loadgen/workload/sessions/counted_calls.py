"""Calls that are known only by their times and token counts, and which of them form one conversation."""

from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.base.model import LoggedCounts
from loadgen.workload.sessions.chains import SLACK_S

MOST_OPEN_THREADS = 64


class CountedCall(NamedTuple):
    """One call to a model. Times are seconds since the epoch."""

    start: float
    end: float
    input_tokens: int  # the whole prompt
    cached_tokens: int | None  # None if the log does not say
    output_tokens: int  # with any reasoning
    place: str
    model: str = ""
    input_estimated: bool = False
    output_estimated: bool = False

    @property
    def logged(self) -> LoggedCounts:
        output_tokens = None if self.output_estimated else self.output_tokens
        if self.input_estimated:
            return LoggedCounts(None, None, output_tokens)
        return LoggedCounts(self.input_tokens, self.cached_tokens, output_tokens)

    @property
    def reach(self) -> int:
        """The most that a later call can find cached of this one."""
        return self.input_tokens + self.output_tokens


@dataclass
class UsageSession:
    """An agent's calls, and those of its subagents. Each list is one conversation, or thread."""

    name: str
    calls: list[CountedCall] = field(default_factory=list)
    subagents: dict[str, list[CountedCall]] = field(default_factory=dict)
    side_calls: bool = False  # the log names no subagents, and these are the threads that its calls fell into

    def threads(self) -> list[list[CountedCall]]:
        return [self.calls, *self.subagents.values()]


def untangled(name: str, calls: list[CountedCall]) -> UsageSession:
    """A session from calls that mix its conversation with titles, guards' checks and subagents.

    Each call continues the thread whose last prompt is nearest to what it found cached, or else to its own size.
    """
    threads: list[list[CountedCall]] = []
    recent: list[list[CountedCall]] = []  # the latest first
    for call in sorted(calls, key=lambda call: call.start):
        size = call.cached_tokens or call.input_tokens
        gaps = [(abs(its[-1].input_tokens - size), n) for n, its in enumerate(recent) if _may_follow(its[-1], call)]
        if gaps:
            thread = recent.pop(min(gaps)[1])
        else:
            threads.append(thread := [])
        thread.append(call)
        recent = [thread, *recent[: MOST_OPEN_THREADS - 1]]
    return UsageSession(name, threads[0], {str(n): thread for n, thread in enumerate(threads[1:], 1)}, side_calls=True)


def _may_follow(last: CountedCall, call: CountedCall) -> bool:
    cached = call.cached_tokens or 0
    keeps_most = last.input_tokens <= call.input_tokens or last.input_tokens <= 2 * cached
    return last.model == call.model and last.end <= call.start + SLACK_S and keeps_most and cached <= 2 * last.reach
