"""Playing one session. The one rule: a turn goes out when its time has come and all it waits for has ended."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from loadgen.base.clock import Timeline, Timer, to_ns
from loadgen.base.model import Message, Ref, Trace, Turn


class SessionSlot(NamedTuple):
    """Where a session stands in the run."""

    number: int  # unique within the run; negative for a lane that never got its next session
    lane: int | None
    generation: int


class Dispatch(NamedTuple):
    """A turn that is to be sent now."""

    session: "Session"
    stream: int
    position: int  # of the turn in its stream
    messages: list[Message]
    due_ns: int
    warmup: bool
    reusable_blocks: int
    blocked_ns: int = 0  # before it was due: its think time was over, and it waited for another stream

    @property
    def turn(self) -> Turn:
        return self.session.trace.streams[self.stream].turns[self.position]

    @property
    def max_tokens(self) -> int:
        return 1 if self.warmup else self.turn.max_tokens


class Stage(Protocol):
    """What a session is given."""

    timeline: Timeline
    speedup: float
    idle_cap_ns: int
    failure_pause_ns: int

    def may_send(self) -> bool: ...
    def send(self, dispatch: Dispatch) -> None: ...


@dataclass(slots=True)
class _Cursor:
    next: int = 0  # the next turn to send
    ended: int = 0  # all turns below this have ended, or are history
    first_sent: int | None = None
    spawned: bool = False
    timer: Timer | None = None
    messages: list[Message] = field(default_factory=list)
    built: int = 0  # turns applied to `messages`


def first_unsent(trace: Trace, start_ms: float) -> list[int]:
    """For each stream, its first turn at or after the start instant."""
    return [next((k for k, t in enumerate(s.turns) if t.t * 1e3 >= start_ms), len(s.turns)) for s in trace.streams]


class Session:
    """One trace being played, from its start or from an instant within it."""

    def __init__(
        self, trace: Trace, slot: SessionSlot, stage: Stage, on_end: Callable[[], None], start_ms: float | None = None
    ) -> None:
        self.trace, self.slot = trace, slot
        self.in_flight = 0
        self.held_ns = 0
        self.warm_turn: Callable[[], bool] | None = None
        """While set, there are no waits, and each turn goes out only if this grants it."""
        self._stage, self._on_end = stage, on_end
        self._origin_s = trace.streams[0].turns[0].t if start_ms is None else start_ms / 1e3
        self._halted = self._over = self._idle_too_long = False
        self._watchdog: Timer | None = None
        self._ripe: dict[int, int] = {}  # the streams whose think time is over, in order, and since when
        self._ended_ns: dict[Ref, int] = {}
        self._children: dict[int, list[int]] = {}
        self._joins: dict[int, list[Ref]] = {}
        for index, stream in enumerate(trace.streams):
            if stream.spawned_by is not None:
                self._children.setdefault(stream.spawned_by, []).append(index)
            if stream.joins is not None:
                self._joins.setdefault(stream.joins, []).append((index, len(stream.turns) - 1))
        firsts = [0] * len(trace.streams) if start_ms is None else first_unsent(trace, start_ms)
        self._cursors = [_Cursor(first, first) for first in firsts]
        for stream, cursor in zip(trace.streams, self._cursors, strict=True):
            begun = start_ms is not None and stream.group_t * 1e3 <= start_ms
            cursor.spawned = stream.spawned_by is None or stream.spawned_by < firsts[0] or begun or cursor.next > 0
        self.unsent = sum(len(s.turns) - first for s, first in zip(trace.streams, firsts, strict=True))

    def play(self, due_ns: int) -> None:
        """Start from turn 0, for measurement."""
        self._arm(0, due_ns)
        self.advance()

    def warm_up(self, grant: Callable[[], bool]) -> None:
        """Send whatever `grant` allows, with no waits."""
        self.warm_turn = grant
        for index in self._live():
            self._arm(index, self._stage.timeline.now_ns())
        self.advance()

    def leads_ns(self) -> dict[int, int]:
        """For each live stream with a history, how long before the start instant its last turn was recorded."""
        streams, cursors = self.trace.streams, self._cursors
        lasts = {index: streams[index].turns[cursors[index].next - 1] for index in self._live() if cursors[index].next}
        return {index: self._scaled(self._origin_s - turn.t) for index, turn in lasts.items()}

    def prime(self, index: int, due_ns: int) -> None:
        """Send the last turn of this stream's history."""
        if not self._halted:
            self._dispatch(index, self._cursors[index].next - 1, due_ns)

    def earliest_offset_ns(self) -> int | None:
        """At the hand-over: how soon the first stream that waits for nothing would resume."""
        return min((self._offset_ns(index) for index in self._live() if self._ready(index)), default=None)

    def resume(self, origin_ns: int) -> None:
        """End the warm-up: each stream resumes at its recorded offset from `origin_ns`."""
        self.warm_turn = None
        self._ripe.clear()
        for index in self._live():
            self._arm(index, max(self._stage.timeline.now_ns(), origin_ns + self._offset_ns(index)))
        self.advance()

    def ended(self, dispatch: Dispatch, failed: bool, overflowed: bool) -> None:
        """A failed turn releases what waits for it as any other does. An overflow ends the session."""
        now = self._stage.timeline.now_ns()
        index, cursor = dispatch.stream, self._cursors[dispatch.stream]
        self.in_flight -= 1
        self._halted |= overflowed
        if dispatch.position >= cursor.ended:  # else it was a priming request
            cursor.ended = dispatch.position + 1
            self._ended_ns[index, dispatch.position] = now
            turns = self.trace.streams[index].turns
            if cursor.next < len(turns):
                wait_ns = self._scaled(turns[cursor.next].delay_s or 0.0)
                self._arm(index, now + max(wait_ns, self._stage.failure_pause_ns if failed else 0), pause=failed)
            else:
                cursor.messages = []
            if index == 0:
                self._spawn(dispatch.position, now, overlapping=False)
        self.advance()

    def advance(self) -> None:
        """Send what can be sent, and end the session if nothing is left."""
        if self._over:
            return
        refused = False
        if not self._halted:
            while not refused and (index := next(filter(self._ready, self._ripe), None)) is not None:
                refused = not self._send(index, self._due_ns(index, self._ripe[index]))
        if self.in_flight:
            return
        timers = [cursor.timer for cursor in self._cursors if cursor.timer is not None]
        if self._halted or not self.unsent:
            self._over = True
            for timer in [*timers, *filter(None, [self._watchdog])]:
                timer.cancel()
            self._on_end()
        elif timers:
            self._watch(timers)
        elif self._ripe and not refused:
            # Waits can form a ring where a file's order and its times disagree. The oldest turn goes first.
            oldest = min(self._ripe, key=lambda i: self.trace.streams[i].turns[self._cursors[i].next].t)
            self._send(oldest, self._stage.timeline.now_ns())

    def overdue(self, at_ns: int) -> list[Dispatch]:
        """The turns that were due before `at_ns` and have not left, though their timers may not have fired yet."""
        if self._halted:
            return []
        timed = {index: cursor.timer.due_ns for index, cursor in enumerate(self._cursors) if cursor.timer is not None}
        found = []
        for index, ripe_ns in (self._ripe | timed).items():
            if self._ready(index) and (due_ns := self._due_ns(index, ripe_ns)) < at_ns:
                k = self._cursors[index].next
                found.append(Dispatch(self, index, k, self._messages(index, k), due_ns, False, 0, due_ns - ripe_ns))
        return found

    def _live(self) -> list[int]:
        streams = self.trace.streams
        return [i for i, cursor in enumerate(self._cursors) if cursor.spawned and cursor.next < len(streams[i].turns)]

    def _scaled(self, seconds: float) -> int:
        return to_ns(seconds / self._stage.speedup)

    def _offset_ns(self, index: int) -> int:
        turn = self.trace.streams[index].turns[self._cursors[index].next]
        return self._scaled(max(0.0, turn.t - self._origin_s))  # warm-up turns do not shorten it, as in AgentX

    def _spawn(self, root_turn: int, now: int, overlapping: bool) -> None:
        for index in self._children.get(root_turn, ()):
            stream = self.trace.streams[index]
            if stream.overlaps == overlapping and not self._cursors[index].spawned:
                self._arm(index, now + self._scaled(stream.offset_s))

    def _arm(self, index: int, due_ns: int, pause: bool = False) -> None:
        cursor, now = self._cursors[index], self._stage.timeline.now_ns()
        cursor.spawned = True
        if cursor.timer is not None:
            cursor.timer.cancel()
        if self.warm_turn is not None:
            due_ns = now + self._stage.failure_pause_ns if pause else now
        if due_ns <= now:
            cursor.timer, self._ripe[index] = None, due_ns
        else:
            fixed = pause and due_ns <= now + self._stage.failure_pause_ns
            cursor.timer = self._stage.timeline.at(due_ns, partial(self._ripen, index), movable=not fixed)

    def _ripen(self, index: int, due_ns: int) -> None:
        self._cursors[index].timer, self._ripe[index] = None, due_ns
        self.advance()

    def _waits(self, index: int) -> tuple[Ref, ...]:
        k = self._cursors[index].next
        return (*self.trace.streams[index].turns[k].after, *(self._joins.get(k, ()) if index == 0 else ()))

    def _ready(self, index: int) -> bool:
        return all(self._cursors[stream].ended > turn for stream, turn in self._waits(index))

    def _due_ns(self, index: int, ripe_ns: int) -> int:
        """A ready turn is due when its think time was over or the last that it waits for ended, whichever is later."""
        return max([ripe_ns, *(self._ended_ns.get(ref, ripe_ns) for ref in self._waits(index))])

    def _send(self, index: int, due_ns: int) -> bool:
        if not (self._stage.may_send() if self.warm_turn is None else self.warm_turn()):
            return False
        cursor, now = self._cursors[index], self._stage.timeline.now_ns()
        ripe_ns = self._ripe.pop(index)
        if self.warm_turn is not None:  # a warm-up turn has no time of its own
            ripe_ns = due_ns = now
        cursor.next += 1
        self.unsent -= 1
        self._dispatch(index, cursor.next - 1, due_ns, due_ns - ripe_ns)
        if index == 0:
            self._spawn(cursor.next - 1, now, overlapping=True)
        return True

    def _messages(self, index: int, k: int) -> list[Message]:
        cursor = self._cursors[index]
        for turn in self.trace.streams[index].turns[cursor.built : k + 1]:
            cursor.messages[turn.keep :] = turn.added
        cursor.built = k + 1
        return cursor.messages

    def _dispatch(self, index: int, k: int, due_ns: int, blocked_ns: int = 0) -> None:
        cursor, turns = self._cursors[index], self.trace.streams[index].turns
        reusable = self._reusable_blocks(turns[k], cursor)
        if cursor.first_sent is None:
            cursor.first_sent = k
        self.in_flight += 1
        self._idle_too_long = False
        if self._watchdog is not None:
            self._watchdog.cancel()
            self._watchdog = None
        warmup = self.warm_turn is not None
        self._stage.send(Dispatch(self, index, k, self._messages(index, k), due_ns, warmup, reusable, blocked_ns))

    def _reusable_blocks(self, turn: Turn, cursor: _Cursor) -> int:
        """The blocks that a cache can hold because this session has sent them, not merely its history."""
        if turn.source is None:
            return turn.framed_blocks
        source = self._cursors[turn.source[0]]
        if source.first_sent is not None and source.first_sent <= turn.source[1] < source.ended:
            return turn.framed_blocks
        return 0 if cursor.first_sent is None else turn.kept_blocks

    def _watch(self, timers: list[Timer]) -> None:
        """With nothing in flight for the idle cap, the session's timers come forward together."""
        timeline = self._stage.timeline
        if self._idle_too_long:
            movable = [timer for timer in timers if timer.movable]
            soonest = min(timer.due_ns for timer in timers)
            timeline.bring_forward(movable, soonest - timeline.now_ns())
        elif self._watchdog is None:
            self._watchdog = timeline.at(timeline.now_ns() + self._stage.idle_cap_ns, self._expire, movable=False)

    def _expire(self, _: int) -> None:
        self._idle_too_long = True
        self.advance()
