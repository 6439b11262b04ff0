"""What `stress` and `search` share: one run at one load, and how it went."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Protocol, TypedDict

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import write_json
from loadgen.base.reasons import Stop
from loadgen.base.units import duration
from loadgen.jobs.drain import Drain, drain
from loadgen.plan.options import Plan
from loadgen.results.folder.info import FORMAT
from loadgen.results.folder.read import find_runs
from loadgen.results.run import Run
from loadgen.results.verdict.fault import RunFault, error_fault
from loadgen.results.verdict.schema import ObjectiveResult
from loadgen.run.coordinator import Coordinator
from loadgen.run.tasks import open_coordinator


class StepRow(TypedDict):
    """One step, as `stress.json` and `search.json` list it."""

    load: float
    folder: str
    output_tokens_per_s: float
    ttft_p90_s: float | None
    itl_p90_s: float | None
    e2el_p90_s: float | None
    failed: int
    valid: bool


@dataclass(frozen=True)
class Step:
    """One run at one load: a rate or a concurrency."""

    load: float
    run: Run

    @property
    def throughput(self) -> float:
        return self.run.summary["throughput"]["output_tokens_per_s"] or 0.0

    @property
    def e2el_s(self) -> float | None:
        return self.run.summary["e2el_s"]["p90"]

    @property
    def in_flight(self) -> float:
        """The mean number of requests that the server had."""
        measured = self.run.evidence.measured
        span_s = measured["end"].max() - measured["sent"].min() if len(measured) else 0
        return float((measured["end"] - measured["sent"]).sum() / span_s) if span_s else 0.0

    def fault(self, any_error: bool) -> RunFault | None:
        """With `any_error`, one failed request is a fault even in a valid run."""
        summary, slo = self.run.summary, self.run.summary["slo"]
        if fault := self.run.fault or (error_fault(summary) if any_error and summary["requests"]["failed"] else None):
            return fault
        broken = [each for each in slo["objectives"] if not each["passed"]] if slo else []
        return RunFault("overload", "slo", ", ".join(map(_broken, broken))) if broken else None

    def row(self) -> StepRow:
        summary = self.run.summary
        return StepRow(
            load=self.load,
            folder=self.run.path.name,
            output_tokens_per_s=self.throughput,
            ttft_p90_s=summary["ttft_s"]["p90"],
            itl_p90_s=summary["itl_s"]["p90"],
            e2el_p90_s=self.e2el_s,
            failed=summary["requests"]["failed"],
            valid=summary["valid"],
        )


def _broken(objective: ObjectiveResult) -> str:
    value_s, limit = objective["value_s"], duration(objective["limit_s"])
    if value_s is not None and value_s <= objective["limit_s"]:
        return f"{objective['name']} is at least {duration(objective['at_least_s'])}, over {limit}"
    return f"{objective['name']} is {duration(value_s)}, over {limit}"


class Stepper(Protocol):
    """How `stress` and `search` reach a server and a clock, real or virtual."""

    plan: Plan

    @property
    def stopped(self) -> Stop | None: ...

    def now_s(self) -> float: ...

    async def take(self, load: float, name: str | None = None, wait_s: float | None = None) -> Step:
        """The load is the rate if the plan has one, else the concurrency."""

    async def pause(self, seconds: float) -> None: ...

    async def drain(self) -> None: ...


class LiveStepper:
    """Takes steps against the coordinator's server, each into a folder of its own."""

    def __init__(self, coordinator: Coordinator) -> None:
        self.plan = coordinator.plan
        self._coordinator = coordinator

    @property
    def stopped(self) -> Stop | None:
        return self._coordinator.stopped

    def now_s(self) -> float:
        return monotonic()

    async def take(self, load: float, name: str | None = None, wait_s: float | None = None) -> Step:
        shape = self._coordinator.shape
        plan, name = shape.at_level(self.plan, load), name or shape.folder_name(load)
        step = Step(load, await self._coordinator.run(self._coordinator.out / name, plan, wait_s))
        requests, ttft_s = step.run.summary["requests"], step.run.summary["ttft_s"]["p90"]
        self._coordinator.console.say(
            f"{name}: {step.throughput:,.0f} tok/s out, P90 TTFT {duration(ttft_s)}, "
            f"P90 E2EL {duration(step.e2el_s)}, {requests['ok']} ok, {requests['failed']} failed"
        )
        return step

    async def pause(self, seconds: float) -> None:
        await self._coordinator.unless_stopped(asyncio.sleep(seconds))

    async def drain(self) -> None:
        await self._coordinator.unless_stopped(drain(self._coordinator, Drain()))


def highest_conc(plan: Plan, max_conc: int) -> int:
    """A step never has more in flight than it has requests."""
    return min(max_conc, plan.requests or max_conc)


def open_steps(plan: Plan, console: Console, fork: bool) -> Coordinator | None:
    """None in a Slurm task other than the first."""
    if (coordinator := open_coordinator(plan, console, fork)) is None:
        return None
    if find_runs(coordinator.out):
        raise InputError(f"{coordinator.out}: already holds a run, which is never overwritten; choose another --out")
    if coordinator.shape.kind == "log":
        remedy = "give --rate to `loadgen stress` to raise it"
        raise InputError(f"{plan.traces}: an arrival log sets its own load; {remedy}")
    return coordinator


def write_steps(
    coordinator: Coordinator, name: str, result: Mapping[str, object], steps: list[Step], findings: list[str]
) -> None:
    """`name` is the job's file. The steps also get the files of a sweep."""
    from loadgen.results.report.sweep import write_sweep

    out, runs = coordinator.out, [step.run for step in steps]
    write_json(out / name, {"format": FORMAT, "simulated": any(run.summary["simulated"] for run in runs), **result})
    coordinator.console.result(write_sweep(out, {out.name: runs}, findings))
