"""The jobs that send load, as the public functions call them.

Under `srun`, a task other than the first lends its cores, and then reads the first one's result from the shared folder.
"""

import contextlib
import time
import warnings
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from loadgen.base.console import Console
from loadgen.base.errors import InputError, RunError
from loadgen.base.files import MB, parse_json, read_text
from loadgen.base.model import Json
from loadgen.jobs.ab import job as ab_job
from loadgen.jobs.ab.schema import AbResult
from loadgen.jobs.config import STORED_COMMAND, repeated
from loadgen.jobs.options import with_recipe
from loadgen.jobs.rounds.history import RoundOptions, round_options
from loadgen.jobs.search import Search, SearchResult
from loadgen.jobs.stress import Stress, StressResult
from loadgen.jobs.sweep import Sweep, read_points
from loadgen.jobs.tune import job as tune_job
from loadgen.jobs.tune.result import TuneResult
from loadgen.plan.declare import declarations, read_fields
from loadgen.plan.options import Plan, make_plan
from loadgen.results.comparison.sweep import StoredSweep
from loadgen.results.folder.folder import holds_run
from loadgen.results.run import Run
from loadgen.run.tasks import job_folder

RESULT_WAIT_S = 60.0


@contextlib.contextmanager
def job_console(quiet: bool) -> Iterator[Console]:
    """Raises the Ctrl-C that a job has held back, so that the caller's loop does not go on to the next server."""
    console = Console(quiet)
    yield console
    if console.interrupted:
        raise KeyboardInterrupt


def replay(options: Json, console: Console) -> Run:
    options = with_recipe(_given(options), console)
    if options.get("recipe") and isinstance(points := options.get("conc"), tuple):
        if len(points) > 1:
            raise InputError(f"{options['recipe']}: lists several concurrencies; choose one with `conc`")
        options["conc"] = points[0]
    plan = make_plan(**options)
    runs = Sweep((plan.conc,) if "conc" in options else ()).run(plan, console).runs
    return runs[0] if runs else Run(job_folder(plan))


def sweep(options: Json, between: str | None, resume: bool, restart: bool, console: Console) -> StoredSweep:
    options = with_recipe(_given(options), console)
    if not (points := read_points(options.get("conc"))):
        raise InputError("a sweep needs conc, or a recipe that gives it")
    plan = make_plan(**options | {"conc": max(points)})
    if resume and plan.out is None:
        raise InputError("resume needs out")
    runs = Sweep(points, between, resume, restart=restart).run(plan, console).runs
    if not runs:
        return StoredSweep(job_folder(plan))
    return StoredSweep(runs[0].path.parent if len(points) > 1 else runs[0].path)


def search(own: Json, options: Json, console: Console) -> SearchResult:
    job = Search(**read_fields(Search, own))
    plan = job.plan(_given(options))
    result: SearchResult = job.run(plan, console) or _first_tasks(job_folder(plan) / "search.json")
    return result


def stress(own: Json, options: Json, console: Console) -> StressResult:
    job = Stress(**read_fields(Stress, own))
    plan = job.plan(_given(options))
    result: StressResult = job.run(plan, console) or _first_tasks(job_folder(plan) / "stress.json")
    return result


def ab(a: object, b: object, options: Json, console: Console) -> AbResult:
    rounds, options = _round_options(options)
    result: AbResult = ab_job.ab(a, b, rounds, options, console) or _first_tasks(_folder(options) / ab_job.AB)
    return result


def tune(own: Json, options: Json, console: Console) -> TuneResult:
    tuning, (rounds, options) = tune_job.TuneOptions.read(own), _round_options(options)
    result: TuneResult = tune_job.tune(tuning, rounds, options, console) or _first_tasks(
        _folder(options) / tune_job.TUNE
    )
    return result


def _round_options(options: Json) -> tuple[RoundOptions, Json]:
    own = {name: options.pop(name) for name in declarations(RoundOptions) if name in options}
    return round_options(own, options)


def _folder(options: Json) -> Path:
    return job_folder(make_plan(out=options.get("out"), tasks=options.get("tasks")))


def _given(options: Json) -> Json:
    """A whole stored plan is a repeat, and gets a new folder unless it names one that is free."""
    if options.keys() >= {each.name for each in fields(Plan)}:
        if options["serve"] and options["url"]:
            raise InputError(f"this plan is a stored one: {STORED_COMMAND}, and set the other to None")
        config, out = repeated(options), options["out"]
        config.options["serve"] = options["serve"]
        for text in config.lost:
            warnings.warn(text, stacklevel=4)
        options = config.options | {"out": None if out is None or holds_run(Path(out)) else out}
    return {name: value for name, value in options.items() if value is not None}


def _first_tasks(path: Path) -> Any:
    deadline = time.monotonic() + RESULT_WAIT_S
    while not path.exists():
        if time.monotonic() > deadline:
            raise RunError("task_missing", f"task 0 did not write {path}")
        time.sleep(0.2)
    return parse_json(read_text(path, 64 * MB), str(path))
