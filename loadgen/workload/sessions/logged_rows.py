"""Sessions whose requests are the rows of a log, each with its lengths and ids or with its text."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from loadgen.base.model import LoggedCounts, Message, Stream, Trace, Turn
from loadgen.workload.sessions.arrivals import user_message
from loadgen.workload.sessions.messages import filler_id
from loadgen.workload.sessions.prefixes import Ids
from loadgen.workload.sessions.reuse import SeenBlocks
from loadgen.workload.sessions.text import Count, Said
from loadgen.workload.sessions.traces import Traces


class SessionRow(NamedTuple):
    """One request of a session."""

    line: int  # its position among the rows of the file
    t: float
    delay_s: float | None  # None on a session's first row
    output_tokens: int
    appends: bool  # its input follows the last prompt and that one's reply; else it is the whole prompt
    input_tokens: int
    ids: Ids
    chat: list[Said]  # if it has any, the two fields above are unused
    logged: LoggedCounts | None = None


@dataclass
class LoggedSessions(Traces):
    """Named sessions in the order of their starts, each of which can be read as a trace."""

    sessions: list[tuple[str, list[SessionRow]]]
    block_size: int
    timed: bool  # each starts at its recorded time and is played once, so sessions share what their rows share

    def __post_init__(self) -> None:
        self.sessions.sort(key=lambda session: session[1][0].t)
        self._seen: dict[int, int] = {}  # by line: its leading ids, or messages, that an earlier prompt holds
        groups = [rows for _, rows in self.sessions]
        self._shared = self.timed and any(len(row.ids) or row.chat for rows in groups for row in rows)
        if self._shared:
            groups = [sorted((row for rows in groups for row in rows), key=lambda row: row.t)]
        for rows in groups:
            self._count_seen(rows)

    def _count_seen(self, rows: list[SessionRow]) -> None:
        blocks = SeenBlocks()
        prefixes: dict[tuple[int, str, str], int] = {}  # numbered, by the prefix before and the last message
        for row in rows:
            if row.appends:
                continue
            self._seen[row.line] = blocks.add(row.ids)
            prefix, known = -1, len(prefixes)
            for said in row.chat:
                prefix = prefixes.setdefault((prefix, said.role, said.text), len(prefixes))
                if prefix < known:
                    self._seen[row.line] += 1

    def __len__(self) -> int:
        return len(self.sessions)

    def times(self) -> list[float] | None:
        return [rows[0].t for _, rows in self.sessions] if self.timed else None

    def trace(self, position: int, count: Count) -> Trace:
        name, rows = self.sessions[position]
        size = self.block_size
        counted = cache(count)
        turns: list[Turn] = []
        prompt: list[Message] = []
        sums = [0]  # the tokens in the prompt's first messages
        for row in rows:
            owner = f"row_{row.line}"
            messages = [said.message(counted) for said in row.chat]
            messages = messages or [user_message(row.input_tokens, row.ids, size, owner)]
            if row.appends:
                reply = Message("assistant", filler=turns[-1].max_tokens, filler_id=filler_id(owner, "reply"))
                keep, added = len(prompt), [reply, *messages]
            else:
                keep = equal_messages(prompt, messages)
                added = messages[keep:]
            prompt[keep:] = added
            del sums[keep + 1 :]
            for message in added:
                sums.append(sums[-1] + message.tokens(size))
            kept, total = sums[keep] // size, sums[-1] // size
            if row.appends:
                hits = kept
            elif row.chat:
                hits = sums[self._seen[row.line]] // size
            else:
                hits = min(total, self._seen[row.line])
            turn = Turn(
                at=(row.line,),
                t=row.t,
                delay_s=row.delay_s,
                max_tokens=row.output_tokens,
                keep=keep,
                added=tuple(added),
                hit_blocks=hits,
                total_blocks=total,
                kept_blocks=kept,
                framed_blocks=hits,
                logged=row.logged,
            )
            turns.append(turn)
        return Trace(name, size, (Stream(name, tuple(turns)),), self._shared)


def equal_messages(one: list[Message], other: list[Message]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (ours, theirs) in pairs if ours != theirs), min(len(one), len(other)))
