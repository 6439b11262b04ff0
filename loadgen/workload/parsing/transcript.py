"""From the inputs and replies of an agent's log to its calls: their times, and the lengths that it does not count."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from loadgen.base.model import LoggedCounts
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.sessions.counted_calls import CountedCall, UsageSession

BYTES_PER_TOKEN = 3.5  # in agents' prose and code; docs/workload.md gives the error
NOT_TEXT = ("type", "id", "tool_use_id", "signature", "data", "image_url", "inlineData")
UNTIMED_S = 0.001  # a call with no time takes this long, which keeps the calls in order


class CallTimer:
    """A call runs from the last input before its first output, to its last output."""

    def __init__(self) -> None:
        self._ready: float | None = None
        self._running: tuple[float, float] | None = None

    def input(self, t: float) -> None:
        self._ready = t if self._ready is None else max(self._ready, t)

    def restart(self, t: float) -> None:
        """A new task begins, so nothing before it belongs to the next call."""
        self._running = None
        self.input(t)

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


class Transcript:
    """The calls of one conversation, from its inputs and replies in order. Of their text it takes only the sizes."""

    def __init__(self, now: float = 0.0) -> None:
        self.calls: list[CountedCall] = []
        self.now = now
        self._context_tokens = 0  # the next prompt, by the last count and what has been said since

    def input(self, t: float | None, tokens: int) -> None:
        self.now = max(self.now, t or 0.0)
        self._context_tokens += tokens

    def reply(self, t: float | None, counts: LoggedCounts, tokens: int, place: str, model: str = "") -> None:
        """The call ended at `t`, and began with the last input. `tokens` are those of its text."""
        start = min(self.now, t) if self.now and t else t or self.now
        end = t or start + UNTIMED_S
        self.calls.append(call := counted_call(start, end, counts, self._context_tokens, tokens, place, model))
        self.now, self._context_tokens = max(self.now, end), call.reach


def counted_call(
    start: float, end: float, counts: LoggedCounts, prompt_tokens: int, reply_tokens: int, place: str, model: str
) -> CountedCall:
    """The two estimates stand in for the counts that the log lacks."""
    input_tokens = counts.input_tokens or min(MAX_TOKENS, max(1, prompt_tokens))
    output_tokens = counts.output_tokens or min(MAX_TOKENS, max(1, reply_tokens))
    estimated = not counts.input_tokens, not counts.output_tokens
    return CountedCall(
        start, max(start, end), input_tokens, counts.cached_tokens, output_tokens, place, model, *estimated
    )


def in_passes(call: CountedCall, passes: list[LoggedCounts]) -> list[CountedCall]:
    """One reply that took several calls. The log does not time them, so they share its time evenly."""
    step = (call.end - call.start) / len(passes)
    starts = [call.start + n * step for n in range(len(passes))]
    pairs = zip(starts, passes, strict=True)
    return [counted_call(t, t + step, counts, call.input_tokens, 1, call.place, call.model) for t, counts in pairs]


def estimated_tokens(value: Any) -> int:
    """Of all the text within a JSON value."""
    size, left = 0, [value]
    while left:
        item = left.pop()
        if isinstance(item, str):
            size += len(item) if item.isascii() else len(item.encode(errors="replace"))
        elif isinstance(item, dict):
            left += (each for key, each in item.items() if key not in NOT_TEXT)
        elif isinstance(item, list):
            left += item
    return round(size / BYTES_PER_TOKEN)


class AgentCalls(NamedTuple):
    """The calls of one agent, and the name of the agent that started it, if any did."""

    calls: list[CountedCall]
    parent: str = ""


def family_sessions(agents: Mapping[str, AgentCalls]) -> list[UsageSession]:
    """Each agent with all its descendants as subagents. One whose parent is not in the log is a session of its own."""
    sessions: dict[str, UsageSession] = {}
    for name, agent in agents.items():
        line = [name]
        while (parent := agents[line[-1]].parent) in agents and parent not in line:
            line.append(parent)
        session = sessions.setdefault(line[-1], UsageSession(line[-1]))
        if len(line) == 1:
            session.calls = agent.calls
        else:
            session.subagents[name] = agent.calls
    return list(sessions.values())
