"""Raising the load in steps until the server gives way, then backing off to see whether it recovers."""

import asyncio
import math
from dataclasses import dataclass
from typing import Literal, TypedDict

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.base.reasons import Stop
from loadgen.jobs.options import with_recipe
from loadgen.jobs.steps import LiveStepper, Step, Stepper, StepRow, highest_conc, open_steps, write_steps
from loadgen.plan import values as v
from loadgen.plan.declare import option
from loadgen.plan.options import MAX_LANES, Plan, make_plan
from loadgen.plan.shape import LoadShape
from loadgen.results.verdict.fault import RunFault
from loadgen.run.coordinator import Coordinator

LEAST_GAIN = 0.1
"""Throughput has stopped growing if it gains under this share of the increase in the requests in flight."""
SLOWER = 1.5
"""A server has slowed down, or has not recovered, if its requests take this many times as long as they did."""


DEFAULTS: Json = {"conc": 1, "duration": 15, "grace": 30, "warmup": 0}
DEFAULT_ISL = 1024


class Ending(TypedDict):
    """Why the load was raised no further."""

    code: str  # a `RunFault`'s, a stop's, max_conc or inconclusive
    reason: str


class StressResult(TypedDict):
    """What `stress.json` holds. docs/guides/stress.md explains the terms."""

    unit: Literal["sessions/s", "lanes"]
    knee: float | None
    highest_held: float | None
    breaking_point: float | None
    failed_first: Ending | None
    ended_by: Ending
    recovered: bool | None
    recovered_after_s: float | None
    conclusive: bool
    steps: list[StepRow]


@dataclass(frozen=True)
class Stress:
    """The options of a stress test, beside its plan."""

    # fmt: off
    max_conc: int = option("stress", 1024, v.whole(1, MAX_LANES), "N", "never put more sessions than this in flight")
    growth: float = option("stress", 2.0, v.number(1.05, 16), "X", "multiply the load by this at each step")
    time_limit: float = option("stress", 900.0, v.some_seconds, "TIME", "end the whole test by then")
    recovery: float = option("stress", 120.0, v.seconds, "TIME", "how long to wait for the server to recover")
    # fmt: on

    def plan(self, options: Json) -> Plan:
        """With the defaults of a stress test."""
        defaults = dict(DEFAULTS)
        if "traces" not in options:
            defaults["isl"] = DEFAULT_ISL
        if "rate" in options:
            defaults["conc"] = self.max_conc
        plan = make_plan(**with_recipe(defaults | options, Console()))
        if plan.serve:
            raise InputError("--serve: a stress test watches one server recover, so start it yourself and give --url")
        if plan.conc > self.max_conc:
            raise InputError("--conc is above --max-conc")
        return plan

    def run(self, plan: Plan, console: Console, fork: bool = False) -> StressResult | None:
        """None in a Slurm task other than the first."""
        if (coordinator := open_steps(plan, console, fork)) is None:
            return None
        result, steps = coordinator.play(self._within_time_limit, self.max_conc, plan.duration, fork)
        write_steps(coordinator, "stress.json", result, steps, _findings(result))
        return result

    async def _within_time_limit(self, coordinator: Coordinator) -> tuple[StressResult, list[Step]]:
        loop = asyncio.get_running_loop()
        loop.call_later(self.time_limit, coordinator.stop, "time_limit", "--time-limit has passed")
        return await self.play(LiveStepper(coordinator))

    async def play(self, stepper: Stepper) -> tuple[StressResult, list[Step]]:
        held, failing, ending = await self._raise_load(stepper)
        steps = held if failing is None else [*held, failing]
        highest = held[-1] if held else None
        answered = any(step.run.summary["requests"]["ok"] for step in steps)
        broke = answered and ending["code"] not in ("max_conc", "time_limit", "cancelled", "inconclusive")
        recovered = recovered_after_s = None
        if broke:
            recovered_after_s = await self._recovery(stepper, highest, steps[-1].load)
            if recovered_after_s is not None or not stepper.stopped:
                recovered = recovered_after_s is not None
        result = StressResult(
            unit=LoadShape.of(stepper.plan).unit,
            knee=highest.load if highest and broke else None,
            highest_held=highest.load if highest else None,
            breaking_point=steps[-1].load if broke else None,
            failed_first=ending if broke else None,
            ended_by=ending,
            recovered=recovered,
            recovered_after_s=recovered_after_s,
            conclusive=answered and ending["code"] not in ("cancelled", "inconclusive"),
            steps=[step.row() for step in steps],
        )
        return result, steps

    async def _raise_load(self, stepper: Stepper) -> tuple[list[Step], Step | None, Ending]:
        """The steps that held, the one that did not, and why it ended."""
        plan, deadline_s = stepper.plan, stepper.now_s() + self.time_limit
        shape, highest = LoadShape.of(plan), highest_conc(plan, self.max_conc)
        held: list[Step] = []
        load = shape.level
        while True:
            step = await stepper.take(load)
            fault = step.fault(any_error=True)
            if fault is not None and not fault.by_load:
                return held, step, _ending(stepper.stopped or ("inconclusive", fault.reason))
            if (fault is None or fault.blame == "overload") and _only_capped(held, step):
                return (
                    held,
                    step,
                    _ending(("max_conc", f"the cap of {plan.conc} sessions in flight held the load back")),
                )
            if fault := fault or _plateau(held, step):
                return held, step, _ending((fault.code, fault.reason))
            held.append(step)
            if shape.lanes and load >= highest:
                limit = "--max-conc" if highest == self.max_conc else "--requests"
                return held, None, _ending(("max_conc", f"the server still held at {limit} {highest}"))
            if stepper.stopped or stepper.now_s() + plan.duration > deadline_s:
                no_room = Stop("time_limit", "--time-limit leaves no room for another step")
                return held, None, _ending(stepper.stopped or no_room)
            load = min(highest, max(load + 1, round(load * self.growth))) if shape.lanes else load * self.growth

    async def _recovery(self, stepper: Stepper, before: Step | None, broke_at: float) -> float | None:
        """Seconds from backing off to the start of the first step that is as good as it was before."""
        if before is not None:
            load = before.load
        elif stepper.plan.rate:
            load = broke_at / 2
        else:
            load = max(1, broke_at // 2)
        began_s, attempt = stepper.now_s(), 0
        while not stepper.stopped and (left_s := began_s + self.recovery - stepper.now_s()) > 0:
            attempt += 1
            step = await stepper.take(load, f"recovery_{attempt}", left_s)
            if _as_good(step, before):
                return max(0.0, stepper.now_s() - began_s - step.run.seconds_since_measuring())
            await stepper.pause(1)
        return None


def _ending(cause: tuple[str, str]) -> Ending:
    code, reason = cause
    return Ending(code=code, reason=reason)


def _only_capped(held: list[Step], step: Step) -> bool:
    """Whether arrivals waited for the client's own cap on sessions, while the server was as quick as before."""
    if not (step.run.evidence.measured["held_ns"] > 0).any():
        return False
    return not held or not _served_s(step) > SLOWER * _served_s(held[0])


def _served_s(step: Step) -> float:
    ok = step.run.evidence.ok
    return float((ok["end"] - ok["sent"]).mean()) if len(ok) else math.inf


def _plateau(held: list[Step], step: Step) -> RunFault | None:
    """The server had more requests in flight, and got no more done.

    More lanes need not mean more requests, since their sessions may think for longer. And where their prompts are
    longer, the work shows in the input and not in the output.
    """
    if not held:
        return None
    last = held[-1]
    if (growth := step.in_flight / last.in_flight - 1) < (step.load / last.load - 1) / 2:
        return None
    now, before = (each.run.summary["throughput"] for each in (step, last))
    gain = step.throughput / last.throughput - 1
    input_gain = (now["input_tokens_per_s"] or 0) / (before["input_tokens_per_s"] or math.inf) - 1
    if max(gain, input_gain) >= LEAST_GAIN * growth:
        return None
    reason = f"throughput changed by {gain:+.0%} when the load went from {last.load:g} to {step.load:g}"
    return RunFault("overload", "plateau", reason)


def _as_good(step: Step, before: Step | None) -> bool:
    """A broken objective alone does not count, since the latency is held to what it was."""
    fault = step.fault(any_error=True)
    if fault is not None and fault.code != "slo":
        return False
    return before is None or not before.e2el_s or (step.e2el_s or 0) <= SLOWER * before.e2el_s


def _findings(result: StressResult) -> list[str]:
    unit, ending = result["unit"], result["ended_by"]
    if result["breaking_point"] is None:
        held = f"; it held {result['highest_held']:g} {unit}" if result["highest_held"] else ""
        return [f"no breaking point was found: {ending['reason']}{held}"]
    recovery = {
        True: f"yes, {result['recovered_after_s'] or 0:.1f} s after backing off",
        False: "no, not within --recovery",
        None: "not known",
    }
    return [
        f"knee: {result['knee']:g} {unit}" if result["knee"] else "knee: none; the first step already failed",
        f"breaking point: {result['breaking_point']:g} {unit}",
        f"failed first: {ending['code']} ({ending['reason']})",
        f"recovered: {recovery[result['recovered']]}",
    ]
