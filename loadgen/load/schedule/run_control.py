"""The decisions that span shards: the warm-up's barriers, idle skips, the failure limit, and when to stop.

Statuses come up and orders go down, all in relative times, so no two hosts' clocks meet.
"""

import math
from collections import Counter
from collections.abc import Callable

from loadgen.base.clock import Timeline, Timer, to_ns
from loadgen.base.reasons import Code, Stop
from loadgen.load.schedule.lanes import lead_cap_ns
from loadgen.load.schedule.shard_control import Measure, Order, PlayWarmTurns, Prime, SkipIdle, Status, StopSending
from loadgen.plan.options import SYSTEM_IDLE_CAP_S, Plan

LEAST_FOR_LIMIT = 10
SIGMAS = 4  # The share of failures is looked at after every reply, so chance must be ruled out widely.


class RunControl:
    """Hears every shard's status, and gives the orders that all of them obey."""

    def __init__(self, plan: Plan, shards: int, timeline: Timeline, order: Callable[[Order], None]) -> None:
        self.statuses = [Status() for _ in range(shards)]
        self.began_ns: int | None = None
        self.stopped: Stop | None = None
        self._plan, self._timeline, self._order = plan, timeline, order
        self._heard_ns = [0] * shards
        self._orders = 0
        self._priming = self._warming = False
        self._idle_since_ns: int | None = None
        self._warmup_sent = 0
        self._warmup_timer = self._time_warmup()

    @property
    def in_flight(self) -> int:
        return sum(status.in_flight for status in self.statuses)

    @property
    def outcomes(self) -> Counter[str]:
        return sum((status.outcomes for status in self.statuses), Counter())

    @property
    def finished(self) -> bool:
        return all(status.finished for status in self.statuses)

    def hear(self, shard: int, status: Status) -> None:
        self.statuses[shard], self._heard_ns[shard] = status, self._timeline.now_ns()
        if self.stopped:
            return
        if (
            self.began_ns is None
            and (sent := sum(s.warmup_outcomes.total() + s.in_flight for s in self.statuses)) > self._warmup_sent
        ):
            self._warmup_timer.cancel()
            self._warmup_sent, self._warmup_timer = sent, self._time_warmup()
        if status.fatal:
            self.stop("warmup_failed", f"a root turn failed in warm-up: {status.fatal}")
        elif self.began_ns is not None:
            self._check_failures()
            self._skip_idle_time()
        elif not self._priming:
            self._start_priming()
        elif not self._warming:
            if all(each.primed for each in self.statuses):
                self._warming = True
                self._give(PlayWarmTurns())
        elif all(each.warmed for each in self.statuses):
            self._warmup_timer.cancel()
            self.began_ns = self._timeline.now_ns()
            self._give(Measure(min((s.offset_ns for s in self.statuses if s.offset_ns is not None), default=0)))

    def lose(self, shard: int, reason: str) -> None:
        self.statuses[shard].finished, self.statuses[shard].in_flight = True, 0
        self.stop("shard_died", reason, self._plan.grace if self.began_ns is not None else 0)

    def stop(self, code: Code, reason: str, grace_s: float = 0) -> None:
        self.stopped = self.stopped or Stop(code, reason)
        self._warmup_timer.cancel()
        self._give(StopSending(to_ns(grace_s)))

    def _time_warmup(self) -> Timer:
        """As in the harness, the clock runs from the last request that was sent, so a slow server is not cut off."""
        timeout_s = self._plan.warmup_timeout
        late = f"warm-up replies were still out {timeout_s:g} s after the last request (--warmup-timeout)"
        return self._timeline.at(
            self._timeline.now_ns() + to_ns(timeout_s), lambda _: self.stop("warmup_timeout", late)
        )

    def _give(self, order: Order) -> None:
        self._orders += 1
        self._order(order)

    def _start_priming(self) -> None:
        """As soon as the longest lead is known. One at the cap settles that before every first trace is parsed."""
        leads = [status.lead_ns for status in self.statuses if status.lead_ns is not None]
        if len(leads) == len(self.statuses) or lead_cap_ns(self._plan) in leads:
            self._priming = True
            self._give(Prime(max(leads)))

    def _check_failures(self) -> None:
        counts = self.outcomes
        ended = counts["ok"] + counts["failed"] + counts["dropped"]
        if self._over_failure_limit(counts["failed"], ended):
            limit = f"over the limit of {self._plan.failure_limit:.0%}"
            self.stop("failure_limit", f"{counts['failed']} of {ended} measured requests failed, {limit}")
        elif not counts["ok"] and counts["overflowed"] >= 3 * max(LEAST_FOR_LIMIT, self.in_flight):
            self.stop("context_overflow", "every request so far has overflowed the context window")

    def _over_failure_limit(self, failed: int, ended: int) -> bool:
        limit = self._plan.failure_limit
        if self._plan.failure_rule == "harness":
            return ended >= max(self._plan.conc, LEAST_FOR_LIMIT) and failed > limit * ended
        return ended >= LEAST_FOR_LIMIT and failed > limit * ended + SIGMAS * math.sqrt(ended * limit * (1 - limit))

    def _skip_idle_time(self) -> None:
        if self.in_flight:
            self._idle_since_ns = None
            return
        now = self._timeline.now_ns()
        if self._idle_since_ns is None:
            self._idle_since_ns = now
        if any(status.orders_seen < self._orders for status in self.statuses):
            return  # those times predate the last skip
        pairs = zip(self.statuses, self._heard_ns, strict=True)
        due_ns = min((heard + s.idle_for_ns for s, heard in pairs if s.idle_for_ns is not None), default=now)
        latest_ns = max(now, self._idle_since_ns + to_ns(SYSTEM_IDLE_CAP_S / self._plan.speedup))
        if due_ns - latest_ns > to_ns(0.001):
            self._give(SkipIdle(due_ns - latest_ns))
