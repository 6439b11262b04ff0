"""Which sessions are a shard's, and whether it plays them on lanes or at arrival times."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from loadgen.base.clock import Timeline
from loadgen.load.schedule.arrivals import Arrivals
from loadgen.load.schedule.lanes import Lanes, SessionOrder
from loadgen.load.schedule.player import Player, TraceSource
from loadgen.load.schedule.session import Dispatch
from loadgen.load.schedule.starts import arrival_times
from loadgen.plan.options import Plan


class Share(NamedTuple):
    """Which of a run's lanes or arrivals are one shard's: every `shards`th, from number `shard`."""

    shard: int = 0
    shards: int = 1

    def of(self, total: int) -> range:
        return range(self.shard, total, self.shards)


def player_for(
    plan: Plan,
    share: Share,
    recorded_times: list[float] | None,
    timeline: Timeline,
    traces: TraceSource,
    send: Callable[[Dispatch], None],
    order: SessionOrder | None = None,
) -> Player:
    """Arrivals if the plan has a rate or the corpus is an arrival log; else lanes."""
    lanes, quota = share.of(plan.conc), None
    if plan.rate is not None:
        times = arrival_times(plan.rate, plan.arrival, plan.burst, plan.seed)
    elif recorded_times is not None:
        times = (t / plan.speedup for t in recorded_times)
    else:
        if plan.requests is not None:
            rounds, rest = divmod(plan.requests, plan.conc)
            quota = rounds * len(lanes) + len(share.of(rest))
        return Lanes(plan, timeline, traces, send, quota, lanes, order=order)
    if plan.requests is not None:
        quota = len(share.of(plan.requests))
    arrivals = itertools.islice(enumerate(times), share.shard, None, share.shards)
    return Arrivals(plan, timeline, traces, send, quota, arrivals, len(lanes))
