"""The scheduler on a virtual clock: an hour's replay in a moment, with no server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from loadgen.clock import NS_PER_S, Timeline, to_ns
from loadgen.model import Message, Trace
from loadgen.plan import Plan
from loadgen.schedule.admission import Lanes, Player, TraceSource
from loadgen.schedule.conductor import Conductor
from loadgen.schedule.follower import Follower, Order
from loadgen.schedule.session import Dispatch

Serve = Callable[[Dispatch], tuple[float, str]]
"""How many seconds a reply takes, and its outcome."""
MakePlayer = Callable[[Timeline, TraceSource, Callable[[Dispatch], None]], Player]


@dataclass
class Sent:
    dispatch: Dispatch
    messages: list[Message]
    sent_s: float
    end_s: float | None = None
    outcome: str | None = None


@dataclass
class Shelved:
    size: int
    load: Callable[[int], Trace]

    def get(self, position: int, then: Callable[[Trace], None]) -> None:
        then(self.load(position))


@dataclass
class Rehearsal:
    plan: Plan
    library: Shelved
    serve: Serve
    now_ns: int = 0
    sent: list[Sent] = field(default_factory=list)

    def run(self, players: Sequence[MakePlayer] | None = None) -> Conductor:
        """One player for each shard."""
        orders: list[Order] = []
        whole: MakePlayer = partial(Lanes, self.plan, quota=self.plan.requests, numbers=range(self.plan.conc))
        players = players or [whole]
        timelines = [Timeline(lambda: self.now_ns) for _ in range(len(players) + 1)]
        conductor = Conductor(self.plan, len(players), timelines[-1], orders.append)
        followers = [self._follower(make, timeline) for make, timeline in zip(players, timelines, strict=False)]
        while True:
            for shard, follower in enumerate(followers):
                conductor.hear(shard, replace(follower.status()))  # a copy, as a socket would give
            if conductor.finished:
                return conductor
            if orders:
                order = orders.pop(0)
                for follower in followers:
                    follower.obey(order)
                continue
            self.now_ns = max(self.now_ns, min(due for each in timelines if (due := each.next_due_ns()) is not None))
            for timeline in timelines:
                timeline.fire()

    def _follower(self, make: MakePlayer, timeline: Timeline) -> Follower:
        flying: dict[int, Sent] = {}

        def end(sent: Sent, outcome: str, _: int = 0) -> None:
            if flying.pop(id(sent), None):
                sent.end_s, sent.outcome = self.now_ns / NS_PER_S, outcome
                follower.count(sent.dispatch.warmup, not sent.dispatch.stream, outcome, outcome)
                follower.player.ended(sent.dispatch, outcome)

        def send(dispatch: Dispatch) -> None:
            self.sent.append(sent := Sent(dispatch, list(dispatch.messages), self.now_ns / NS_PER_S))
            flying[id(sent)] = sent
            seconds, outcome = self.serve(dispatch)
            timeline.at(self.now_ns + to_ns(seconds), partial(end, sent, outcome), movable=False)

        def cancel_all() -> None:
            for sent in list(flying.values()):
                end(sent, "cancelled")

        follower = Follower(make(timeline, self.library, send), cancel_all)
        follower.player.warm_up()
        return follower
