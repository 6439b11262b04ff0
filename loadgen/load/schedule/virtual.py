"""The scheduler on a virtual clock: an hour's replay in a moment, against a server that has no socket."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from loadgen.base.clock import Timeline
from loadgen.base.model import Failure, Reply, Trace, outcome
from loadgen.load.schedule.cursor import Cursor
from loadgen.load.schedule.lanes import Lanes
from loadgen.load.schedule.player import Player, TraceSource
from loadgen.load.schedule.run_control import RunControl
from loadgen.load.schedule.session import Dispatch
from loadgen.load.schedule.shard_control import Order, ShardControl
from loadgen.plan.options import Plan

MakePlayer = Callable[[Timeline, TraceSource, Callable[[Dispatch], None]], Player]
OnEnd = Callable[[Dispatch, Reply], None]


class VirtualServer(Protocol):
    """A server on `Rehearsal.timeline`. Its timers must not be movable, and its replies carry virtual times."""

    def submit(self, dispatch: Dispatch, on_reply: Callable[[Reply], None]) -> None:
        """Call `on_reply` once, from a timer. After that the session reuses the list `dispatch.messages`."""

    def cancel(self, dispatch: Dispatch) -> Reply:
        """Drop a dispatch that has had no reply, and give what had come of that reply."""


@dataclass
class LocalTraces:
    """A corpus that loads in this process."""

    size: int
    load: Callable[[int], Trace]


class InstantSource:
    """The traces and the cursor of one rehearsal. All its shards share it, and it never makes a session wait."""

    owns_cursor = False

    def __init__(self, traces: LocalTraces, lanes: int) -> None:
        self.size, self._load, self._cursor = traces.size, traces.load, Cursor(lanes)

    def draw(self, count: int, then: Callable[[range], None]) -> None:
        then(self._cursor.draw(count))

    def get(self, position: int, then: Callable[[Trace], None]) -> None:
        then(self._load(position))


class Rehearsal:
    """One run of a plan, on a clock that starts at 0 and jumps from each timer to the next."""

    def __init__(self, plan: Plan, traces: LocalTraces) -> None:
        self._plan, self._traces = plan, InstantSource(traces, plan.conc)
        self.now_ns = 0
        self.began_ns: int | None = None  # when the measurement began
        self.stopped_ns: int | None = None  # when the run control stopped the run, if it did
        # The server shares the first shard's timeline, so that timers of one instant fire in the order of their making.
        self.timeline = self._new_timeline()

    def run(
        self, server: VirtualServer, players: Sequence[MakePlayer] | None = None, on_end: OnEnd = lambda *_: None
    ) -> RunControl:
        """`players` has one for each shard; by default one plays all lanes. `on_end` also sees unsent turns."""
        plan = self._plan
        all_lanes: MakePlayer = partial(Lanes, plan, quota=plan.requests, numbers=range(plan.conc))
        players = players or [all_lanes]
        orders: deque[Order] = deque()
        shard_timelines = [self.timeline, *(self._new_timeline() for _ in players[1:])]
        control_timeline = self._new_timeline()
        control = RunControl(plan, len(players), control_timeline, orders.append)
        timelines, changed = [*shard_timelines, control_timeline], set[ShardControl]()
        shard_controls = [
            _VirtualShard(make_player, timeline, self._traces, server, on_end, changed.add).shard_control
            for make_player, timeline in zip(players, shard_timelines, strict=True)
        ]
        while True:
            for shard, shard_control in enumerate(shard_controls):
                control.hear(shard, replace(shard_control.status()))  # a copy, as a socket would give
            self.began_ns = control.began_ns
            if control.stopped and self.stopped_ns is None:
                self.stopped_ns = self.now_ns
            if control.finished:
                return control
            if orders:
                order = orders.popleft()
                for shard_control in shard_controls:
                    shard_control.obey(order)
            else:
                changed.clear()
                busy = control.in_flight
                self._advance(timelines)
                # Most timers are the server's steps, and the control has nothing to learn from those.
                while not (changed or orders) and busy:
                    self._advance(timelines)

    def _new_timeline(self) -> Timeline:
        return Timeline(lambda: self.now_ns)

    def _advance(self, timelines: list[Timeline]) -> None:
        due = [due_ns for timeline in timelines if (due_ns := timeline.next_due_ns()) is not None]
        self.now_ns = max(self.now_ns, min(due))
        for timeline in timelines:
            timeline.fire()


class _VirtualShard:
    """A player and its control, wired to a virtual server."""

    def __init__(
        self,
        make_player: MakePlayer,
        timeline: Timeline,
        traces: TraceSource,
        server: VirtualServer,
        on_end: OnEnd,
        on_change: Callable[[ShardControl], None],
    ) -> None:
        self._on_change = on_change
        self._timeline, self._server, self._on_end = timeline, server, on_end
        self._in_flight: dict[int, Dispatch] = {}  # by id(), since a dispatch holds a list and has no hash
        self.shard_control = ShardControl(make_player(timeline, traces, self._send), self._cancel_all, on_end)
        self.shard_control.player.warm_up()

    def _send(self, dispatch: Dispatch) -> None:
        self._in_flight[id(dispatch)] = dispatch
        if dispatch.warmup:
            self._on_change(self.shard_control)
        self._server.submit(dispatch, partial(self._end, dispatch))

    def _cancel_all(self) -> None:
        for dispatch in list(self._in_flight.values()):
            reply = self._server.cancel(dispatch)
            reply.end_ns = self._timeline.now_ns()
            reply.error = Failure("cancelled", "still in flight when the run ended")
            self._end(dispatch, reply)

    def _end(self, dispatch: Dispatch, reply: Reply) -> None:
        del self._in_flight[id(dispatch)]
        self._on_change(self.shard_control)
        self._on_end(dispatch, reply)
        error = reply.error
        result = outcome(error.kind if error else None)
        self.shard_control.count(dispatch.warmup, not dispatch.stream, result, error.message if error else "")
        self.shard_control.player.ended(dispatch, result)
