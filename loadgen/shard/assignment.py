"""What a shard is told at the start of a run, and the player that follows from it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from loadgen.clock import Timeline
from loadgen.plan import Plan
from loadgen.prompt.bodies import Bodies
from loadgen.schedule.admission import Arrivals, Lanes, Player, TraceSource
from loadgen.schedule.session import Dispatch
from loadgen.schedule.starts import arrival_times


@dataclass(frozen=True)
class Assignment:
    plan: Plan
    url: str
    folder: Path
    bodies: Bodies
    nonce: int
    corpus_size: int
    open_loop: bool
    recorded_times: list[float] | None
    ranks: int = 1  # the data-parallel ranks to pin sessions to
    shards: int = 1
    shard: int = 0
    anchor_ns: int = 0  # places this shard's monotonic clock on the coordinator's epoch

    def player(self, timeline: Timeline, library: TraceSource, send: Callable[[Dispatch], None]) -> Player:
        plan, quota = self.plan, self._quota()
        if self.open_loop:
            return Arrivals(plan, timeline, library, send, quota, self._arrivals(), len(self._own(plan.conc)))
        return Lanes(plan, timeline, library, send, quota, self._own(plan.conc))

    def _own(self, total: int) -> range:
        return range(self.shard, total, self.shards)

    def _quota(self) -> int | None:
        if (requests := self.plan.requests) is None:
            return None
        if self.open_loop:
            return len(self._own(requests))
        rounds, rest = divmod(requests, self.plan.conc)
        return rounds * len(self._own(self.plan.conc)) + len(self._own(rest))

    def _arrivals(self) -> Iterator[tuple[int, float]]:
        plan = self.plan
        if plan.rate is not None:
            times = arrival_times(plan.rate, plan.arrival, plan.burst, plan.seed)
        else:
            times = (t / plan.speedup for t in self.recorded_times or ())
        return itertools.islice(enumerate(times), self.shard, None, self.shards)
