"""The shape of a load: lanes, sessions that arrive at a rate, or a log of arrivals."""

from dataclasses import replace
from typing import Literal, NamedTuple

from loadgen.plan.options import Plan

LatencyFrom = Literal["due", "send"]
OPEN_LOOP_CAP = 1024
"""The most sessions in flight under a rate or a log, unless `--conc` says otherwise."""


class LoadShape(NamedTuple):
    """Answers every question whose answer depends on how sessions are started."""

    kind: Literal["lanes", "rate", "log"]
    conc: int  # the lanes, or else the cap on sessions in flight
    rate: float | None = None

    @classmethod
    def of(cls, plan: Plan, arrival_log: bool = False) -> "LoadShape":
        """A rate takes the place of a log's own times. Fewer `--requests` than lanes leave the other lanes empty."""
        if plan.rate is not None:
            return cls("rate", plan.conc, plan.rate)
        return cls("log", plan.conc) if arrival_log else cls("lanes", min(plan.conc, plan.requests or plan.conc))

    @property
    def lanes(self) -> int | None:
        """None in an open loop, where a slow server does not hold the load back."""
        return self.conc if self.kind == "lanes" else None

    @property
    def latency_from(self) -> LatencyFrom:
        """In an open loop latency counts from when a request was due, so that a full server cannot hide its queue."""
        return "send" if self.lanes else "due"

    @property
    def level(self) -> float:
        """How high the load is, in its `unit`."""
        return self.rate or self.conc

    @property
    def unit(self) -> Literal["sessions/s", "lanes"]:
        return "sessions/s" if self.rate else "lanes"

    def at_level(self, plan: Plan, level: float) -> Plan:
        return replace(plan, rate=level) if self.rate else replace(plan, conc=round(level))

    def folder_name(self, level: float) -> str:
        return f"{'rate' if self.rate else 'conc'}_{level:g}"

    def describe(self) -> str:
        return f"{self.conc} lanes" if self.lanes else f"arrivals, up to {self.conc} sessions at once,"
