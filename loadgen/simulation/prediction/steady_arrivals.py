"""Arrivals in their steady state: the sessions that came before the run are under way when it starts."""

import math
from bisect import bisect_left
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from loadgen.base.model import Trace
from loadgen.load.schedule.arrivals import Arrivals
from loadgen.load.schedule.lanes import Lanes
from loadgen.load.schedule.virtual import MakePlayer
from loadgen.plan.options import MAX_LANES, Plan
from loadgen.results.schema import Summary
from loadgen.workload.corpus import Corpus

SAMPLED_TRACES = 64
FIRST_EARLIER = 10**9  # Earlier sessions are numbered from this many passes over the corpus.


class Pace(NamedTuple):
    """How quickly a server answers, which with the waits makes a session's length."""

    ttft_s: float
    itl_s: float

    @classmethod
    def of(cls, summary: Summary) -> "Pace":
        return cls(summary["ttft_s"]["mean"] or 0, summary["itl_s"]["mean"] or 0)

    def ends_s(self, plan: Plan, trace: Trace) -> list[float]:
        """When each turn of the root agent ends, from the start of the session."""
        return list(
            accumulate(
                min(turn.delay_s or 0, plan.idle_cap) / plan.speedup + self.ttft_s + self.itl_s * turn.max_tokens
                for turn in trace.streams[0].turns
            )
        )


class Sessions(NamedTuple):
    """What the first traces of a corpus come to at some pace."""

    mean_s: float
    longest_s: float
    mean_requests: float
    ramp_s: float  # From an idle start, a rate takes this long to send nine tenths of its steady load.

    @classmethod
    def of(cls, plan: Plan, corpus: Corpus, pace: Pace) -> "Sessions":
        traces = [corpus.load(index) for index in range(min(len(corpus), SAMPLED_TRACES))]
        ends_s = [pace.ends_s(plan, trace) for trace in traces]
        lengths_s = [each[-1] for each in ends_s]
        requests = [sum(len(stream.turns) for stream in trace.streams) for trace in traces]
        ramp_s = np.percentile(np.concatenate(ends_s), 90)
        return cls(float(np.mean(lengths_s)), max(lengths_s), float(np.mean(requests)), float(ramp_s))


def steady_players(plan: Plan, corpus: Corpus, pace: Pace) -> list[MakePlayer]:
    """A ramp can take hours, so the sessions that it would leave are primed as lanes are. Then the arrivals go on."""
    assert plan.rate is not None
    starts_ms: dict[int, float] = {}
    ends_of = cache(lambda index: pace.ends_s(plan, corpus.load(index)))
    for earlier in range(int(plan.rate * Sessions.of(plan, corpus, pace).longest_s)):
        trace, age_s = corpus.load(earlier % len(corpus)), (earlier + 0.5) / plan.rate
        ends_s, turns = ends_of(earlier % len(corpus)), trace.streams[0].turns
        if (next_turn := bisect_left(ends_s, age_s) + 1) < len(turns):
            turn = turns[next_turn]
            # It resumes with a part of its wait before that turn, so that the sessions do not all speak at once.
            gone = (ends_s[next_turn - 1] - age_s) / (ends_s[next_turn - 1] - [0, *ends_s][next_turn - 1])
            wait_s = min(turn.t - turns[next_turn - 1].t, plan.idle_cap)
            starts_ms[FIRST_EARLIER * len(corpus) + earlier] = 1e3 * (turn.t - gone * wait_s)
    # As many come as the rate says. Given their number, Poisson arrivals are spread at random.
    bursts = max(1, round(plan.rate * plan.duration / plan.burst))
    shares = np.arange(bursts) / bursts if plan.arrival == "even" else np.random.default_rng(plan.seed).random(bursts)
    times = (np.sort(shares) * plan.duration).repeat(plan.burst).tolist()
    return [
        partial(
            _Finishing, replace(plan, warmup=0), quota=None, numbers=list(starts_ms), start_of=lambda n, _: starts_ms[n]
        ),
        partial(Arrivals, plan, quota=None, arrivals=enumerate(times), cap=MAX_LANES),
    ]


class _Finishing(Lanes):
    """Lanes that each play one session to its end."""

    def _recycle(self, lane: Any) -> None:
        lane.session, lane.due_ns = None, math.inf  # Its next session never falls due.

    def idle_for_ns(self) -> None:
        """Under a rate, no idle time is skipped."""
