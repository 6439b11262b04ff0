"""Sessions with real text whose requests run on several streams, and share whatever messages they begin with."""

from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from loadgen.base.model import Message, Ref, Stream, Trace, Turn, WideWait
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
        branches, counted = self.sessions[position], cache(count)
        turns: list[list[Turn]] = [[] for _ in branches]
        prompts: list[list[Message]] = [[] for _ in branches]
        seen = _SeenPrompts()
        for _, index in sorted((each.t, index) for index, branch in enumerate(branches) for each in branch.requests):
            k = len(turns[index])
            request = branches[index].requests[k]
            prompt = [_message(said, counted) for said in request.prompt]
            blocks = [tokens // BLOCK for tokens in accumulate((m.tokens(BLOCK) for m in prompt), initial=0)]
            keep = equal_messages(prompts[index], prompt)
            known, source = seen.add(prompt, (index, k))
            turn = Turn(
                at=request.at,
                t=request.t,
                delay_s=request.delay_s,
                max_tokens=max(1, counted(request.output) if isinstance(request.output, str) else request.output),
                keep=keep,
                added=tuple(prompt[keep:]),
                hit_blocks=blocks[known],
                total_blocks=blocks[-1],
                after=request.after,
                kept_blocks=blocks[keep],
                framed_blocks=blocks[known],
                source=source,
            )
            turns[index].append(turn)
            prompts[index] = prompt
        streams = tuple(branch.stream._replace(turns=tuple(its)) for branch, its in zip(branches, turns, strict=True))
        return Trace(streams[0].id, BLOCK, streams)


def _message(said: Said | Message, count: Count) -> Message:
    return said if isinstance(said, Message) else Message(said.role, text=said.text, text_tokens=count(said.text))


class _SeenPrompts:
    def __init__(self) -> None:
        self._prefixes: dict[tuple[int, Message], tuple[int, Ref]] = {}  # numbered, with the first turn to hold each

    def add(self, prompt: list[Message], ref: Ref) -> tuple[int, Ref | None]:
        """The leading messages that an earlier prompt holds, and the first such prompt."""
        prefix, known, source = -1, 0, None
        for message in prompt:
            prefix, holder = self._prefixes.setdefault((prefix, message), (len(self._prefixes), ref))
            if holder != ref:
                known, source = known + 1, holder
        return known, source
