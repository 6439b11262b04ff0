"""Sessions with real text whose requests run on several streams, and share whatever messages they begin with."""

from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from os.path import commonprefix
from typing import NamedTuple

from loadgen.base.model import LoggedCounts, Message, Ref, Stream, Trace, Turn, WideWait
from loadgen.workload.sessions.logged_rows import equal_messages
from loadgen.workload.sessions.text import BLOCK, Count, Said
from loadgen.workload.sessions.traces import Traces


class TextRequest(NamedTuple):
    """One request with its whole prompt."""

    at: tuple[int, ...]
    t: float
    delay_s: float | None
    prompt: list[Said | Message]  # a Message stands for a reply whose text is not known
    output: int | str  # tokens, or the recorded reply
    after: tuple[Ref, ...] | WideWait = ()
    logged: LoggedCounts | None = None


@dataclass
class Branch:
    """A stream whose turns are yet to be made."""

    stream: Stream
    requests: list[TextRequest] = field(default_factory=list)


@dataclass
class BranchedSessions(Traces):
    """Sessions as lists of branches, the root first. Each can be read as a trace."""

    sessions: list[list[Branch]]

    def __len__(self) -> int:
        return len(self.sessions)

    def trace(self, position: int, count: Count) -> Trace:
        return branched_trace(self.sessions[position], count)


def branched_trace(branches: list[Branch], count: Count) -> Trace:
    counted = cache(count)
    message_of = cache(lambda said: said if isinstance(said, Message) else said.message(counted))
    turns: list[list[Turn]] = [[] for _ in branches]
    prompts: list[list[Message]] = [[] for _ in branches]
    seen = _SeenPrompts()
    for _, index in sorted((each.t, index) for index, branch in enumerate(branches) for each in branch.requests):
        k = len(turns[index])
        request = branches[index].requests[k]
        prompt = [message_of(said) for said in request.prompt]
        sums = list(accumulate((message.tokens(BLOCK) for message in prompt), initial=0))
        keep = equal_messages(prompts[index], prompt)
        known, source = seen.add(prompt, (index, k))
        kept_tokens = sums[keep] + _shared_text_tokens(prompts[index][keep:], prompt[keep:], count)
        hit_blocks = max(kept_tokens, sums[known]) // BLOCK
        turn = Turn(
            at=request.at,
            t=request.t,
            delay_s=request.delay_s,
            max_tokens=max(1, counted(request.output) if isinstance(request.output, str) else request.output),
            keep=keep,
            added=tuple(prompt[keep:]),
            hit_blocks=hit_blocks,
            total_blocks=sums[-1] // BLOCK,
            after=request.after,
            kept_blocks=kept_tokens // BLOCK,
            framed_blocks=hit_blocks,
            source=source if sums[known] >= kept_tokens else (index, k - 1),
            logged=request.logged,
        )
        turns[index].append(turn)
        prompts[index] = prompt
    streams = tuple(branch.stream._replace(turns=tuple(its)) for branch, its in zip(branches, turns, strict=True))
    return Trace(streams[0].id, BLOCK, streams, shared_system=True)


def _shared_text_tokens(last: list[Message], prompt: list[Message], count: Count) -> int:
    """Of the first messages that differ. Some agents keep their whole history in one message that grows."""
    if not (last and prompt) or last[0].role != prompt[0].role:
        return 0
    return min(prompt[0].text_tokens, count(commonprefix([last[0].text, prompt[0].text])))  # noqa: RUF071


class _SeenPrompts:
    def __init__(self) -> None:
        self._prefixes: dict[tuple[int, Message], tuple[int, Ref]] = {}  # numbered, with the first turn to hold each

    def add(self, prompt: list[Message], ref: Ref) -> tuple[int, Ref | None]:
        """The leading messages that an earlier prompt holds, and the first such prompt."""
        prefix, known, source = -1, 0, None
        for message in prompt:
            key = prefix, message._replace(tool_use=None)  # its text holds the same
            prefix, holder = self._prefixes.setdefault(key, (len(self._prefixes), ref))
            if holder != ref:
                known, source = known + 1, holder
        return known, source
