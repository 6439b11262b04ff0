"""Finding the highest concurrency that holds an objective, in few runs."""

import math
from dataclasses import dataclass, replace
from typing import TypedDict

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.jobs.options import with_recipe
from loadgen.jobs.steps import LiveStepper, Step, Stepper, StepRow, highest_conc, open_steps, write_steps
from loadgen.plan import values as v
from loadgen.plan.declare import option
from loadgen.plan.options import MAX_LANES, Plan, make_plan
from loadgen.results.figures.latency import distribution_of
from loadgen.results.figures.stats import ENOUGH_SAMPLES, ENOUGH_SESSIONS
from loadgen.results.schema import Summary
from loadgen.results.verdict.schema import ObjectiveResult

DEFAULTS: Json = {"conc": 16}


class SearchResult(TypedDict):
    """What `search.json` holds."""

    best_conc: int | None
    first_failing_conc: int | None
    reason: str | None  # why that one failed
    cut_short_by: str | None
    undecided: list[str]  # why the steps at those two concurrencies could have gone the other way
    conclusive: bool
    steps: list[StepRow]


@dataclass(frozen=True)
class Search:
    """The options of a search, beside its plan."""

    # fmt: off
    max_conc: int = option("search", 1024, v.whole(1, MAX_LANES), "N", "the highest concurrency to try")
    precision: float = option("search", 0.1, v.share, "SHARE", "stop once a pass and a failure are this close")
    # fmt: on

    def next_point(self, held: int, broke: int | None) -> int | None:
        """Doubles until a failure, then halves the gap. `held` is 0 while nothing has passed."""
        if broke is None:
            return min(self.max_conc, 2 * held) if held < self.max_conc else None
        if broke - held <= max(1, self.precision * held):
            return None
        return min(broke - 1, max(held + 1, round(math.sqrt(held * broke)))) if held else broke // 2

    def plan(self, options: Json) -> Plan:
        """With the defaults of a search."""
        return make_plan(**with_recipe(DEFAULTS | options, Console()))

    def run(self, plan: Plan, console: Console, fork: bool = False) -> SearchResult | None:
        """None in a Slurm task other than the first."""
        if not plan.slo:
            raise InputError("--slo is required")
        if (coordinator := open_steps(plan, console, fork)) is None:
            return None
        result, steps = coordinator.play(lambda each: self.play(LiveStepper(each)), self.max_conc, plan.duration, fork)
        write_steps(coordinator, "search.json", result, steps, _findings(result))
        return result

    async def play(self, stepper: Stepper) -> tuple[SearchResult, list[Step]]:
        steps: list[Step] = []
        held, broke, reason, trouble, fault = 0, None, None, None, None
        point: int | None = min(stepper.plan.conc, highest := highest_conc(stepper.plan, self.max_conc))
        while point is not None and trouble is None:
            step = await stepper.take(point)
            steps.append(step)
            fault = step.fault(any_error=False)
            if fault is None:
                held = point
            elif fault.by_load:
                broke, reason = point, fault.reason
            else:
                trouble = fault.reason
            if trouble is None and (point := replace(self, max_conc=highest).next_point(held, broke)) is not None:
                await stepper.drain()
                trouble = stepper.stopped.reason if stepper.stopped else None
        if fault is not None and fault.blame in ("setup", "client") and broke is None:  # No overload was seen.
            held, broke, reason = 0, None, None
        # The answer rests on the highest pass and the lowest failure alone: the other steps only led to them.
        undecided = [doubt for step in steps if step.load in (held, broke) and (doubt := _doubt(step))]
        result = SearchResult(
            best_conc=held or None,
            first_failing_conc=broke,
            reason=reason,
            cut_short_by=trouble,
            undecided=undecided,
            conclusive=trouble is None and held > 0 and not undecided,
            steps=[step.row() for step in steps],
        )
        return result, steps


def _doubt(step: Step) -> str | None:
    """None if the step decides: the server broke down, or the sample was enough, or it lay clear of the limits."""
    summary, fault = step.run.summary, step.fault(any_error=False)
    if summary["slo"] is None or (fault is not None and fault.code != "slo"):
        return None
    ok, _ = step.run.successes()
    sessions = len(set(ok["session"].tolist()))
    if len(ok) >= ENOUGH_SAMPLES and sessions >= ENOUGH_SESSIONS:
        return None
    objectives = summary["slo"]["objectives"]
    if any(not each["passed"] and _clear_of_limit(each, summary) for each in objectives):
        return None
    unclear = [each["name"] for each in objectives if not _clear_of_limit(each, summary)]
    if not unclear:
        return None
    return f"at {step.load:g}, {len(ok)} request(s) in {sessions} session(s) do not settle {', '.join(unclear)}"


def _clear_of_limit(objective: ObjectiveResult, summary: Summary) -> bool:
    """By the P90's interval, which also bounds the lower percentiles from above and the higher ones from below."""
    metric, _, statistic = objective["name"].partition(".")
    if metric == "gap" or (interval := distribution_of(summary, metric)["p90_ci"]) is None:
        return False
    if objective["passed"]:
        return statistic in ("p50", "p75", "p90") and interval[1] <= objective["limit_s"]
    return statistic in ("p90", "p95", "p99") and interval[0] > objective["limit_s"]


def _findings(result: SearchResult) -> list[str]:
    best, failing = result["best_conc"], result["first_failing_conc"]
    if not (best or failing):
        return [f"the search has no result: {result['cut_short_by']}"]
    lines = [f"the highest concurrency that holds the SLO: {best}" if best else "no concurrency held the SLO"]
    if failing:
        lines.append(f"at {failing}: {result['reason']}")
    elif best:
        lines.append("it never broke, so the limit may be higher")
    if result["undecided"]:
        lines += [f"not conclusive: {doubt}" for doubt in result["undecided"]]
        enough = f"{ENOUGH_SAMPLES} requests in {ENOUGH_SESSIONS} sessions"
        lines.append(f"search again with a longer --duration (or more --requests), so that each step has {enough}")
    if result["cut_short_by"]:
        lines.append(f"the search was cut short: {result['cut_short_by']}")
    return lines
