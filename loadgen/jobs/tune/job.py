"""Tuning a server's flags: the options, and the job from its candidates to its files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import write_whole
from loadgen.base.model import Json
from loadgen.jobs.options import with_recipe
from loadgen.jobs.rounds.history import History, RoundOptions
from loadgen.jobs.rounds.live import RoundJob, play_rounds
from loadgen.jobs.sweep import read_points
from loadgen.jobs.tune.knobs import Candidate, Knobs, candidates_of, read_knobs
from loadgen.jobs.tune.race import Race
from loadgen.jobs.tune.report import round_line, tune_page
from loadgen.jobs.tune.result import TuneResult, findings
from loadgen.plan import values as v
from loadgen.plan.declare import Trait, check_together, option, read_fields
from loadgen.plan.options import Plan, make_plan
from loadgen.results.folder.folder import HTML
from loadgen.results.report.page import render_page

TUNE = "tune.json"


def _latency(value: Any) -> str:
    if not re.fullmatch(r"(ttft|itl|e2el)\.(mean|p50|p75|p90|p95|p99)", name := str(value).strip().lower()):
        raise ValueError(f"{value!r} is not like e2el.p90 (ttft, itl or e2el; mean, p50, p75, p90, p95 or p99)")
    return name


@dataclass(frozen=True)
class TuneOptions:
    """What to vary, and to what end."""

    # fmt: off
    knob: Knobs = option("tuning", {}, read_knobs, "NAME=A,B",
        "the values to try for {NAME} in --serve, the baseline's first; may be repeated", Trait.REPEATS | Trait.COMMON)
    minimize: str | None = option("tuning", None, _latency, "FIGURE", "the latency to lower (default: e2el.p90)",
        Trait.COMMON, excludes=("maximize",))
    maximize: str | None = option("tuning", None, v.choice("throughput"), "throughput",
        "raise the throughput instead; with --slo and a list in --conc, hold the most agents", Trait.COMMON)
    skip_canary: bool = option("tuning", False, v.switch, "", "do not check that each candidate's answers are right")
    # fmt: on

    @classmethod
    def read(cls, options: Json) -> "TuneOptions":
        given = read_fields(cls, options)
        check_together(cls, given)
        return cls(**given)

    @property
    def goal(self) -> str:
        return self.maximize or self.minimize or "e2el.p90"


def plan_tuning(tuning: TuneOptions, options: Json, console: Console) -> tuple[Plan, list[Candidate]]:
    options = with_recipe(options, console)
    if not options.get("serve"):
        raise InputError("--serve is required: the server's command, with {port} and a {NAME} for each knob")
    concs = read_points(options.get("conc"))
    plan = make_plan(**options | {"conc": max(concs, default=None)})
    if len(concs) > 1 and not (tuning.maximize and plan.slo and plan.rate is None):
        raise InputError("--conc: a list needs --maximize throughput and --slo, and takes no --rate")
    candidates = candidates_of(plan, tuning.knob, concs or (plan.conc,))
    if len(candidates) < 2:
        raise InputError("--knob: give at least two values to choose between")
    return plan, candidates


def tune(
    tuning: TuneOptions, rounds: RoundOptions, options: Json, console: Console, fork: bool = False
) -> TuneResult | None:
    """None in a Slurm task other than the first."""
    plan, candidates = plan_tuning(tuning, options, console)
    # With its acceptance pinned, a server's text means nothing.
    canary = not (tuning.skip_canary or plan.golden or plan.recipe)
    about = {
        "goal": tuning.goal,
        "knobs": {name: list(dict.fromkeys(each.knobs[name] for each in candidates)) for name in tuning.knob},
        "concs": sorted({each.plan.conc for each in candidates}),
    }

    def race_in(history: History) -> Race:
        return Race(history, candidates, tuning.goal, canary)

    async def job(history: History) -> None:
        race, save = race_in(history), history.on_round
        history.on_round = lambda: console.say(round_line(cast(TuneResult, save()), rounds.budget))
        await race.run()

    work = RoundJob(TUNE, about, job, lambda history: findings(race_in(history)))
    result = cast(TuneResult | None, play_rounds(work, plan, rounds, options, console, fork))
    if result is not None:
        write_whole(Path(result["folder"], HTML), render_page(tune_page(result)))
    return result
