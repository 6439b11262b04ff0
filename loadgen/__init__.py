"""A load generator for LLM inference servers. The names here are the whole public API; see docs/python.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from loadgen.base.errors import InputError, RunError
from loadgen.base.version import __version__
from loadgen.plan.keywords import Count, Place, RoundsOptions, RunOptions, Share, Texts, Time, WhatIfOptions

if TYPE_CHECKING:  # each function imports what it needs, so that a command starts quickly
    from loadgen.jobs.ab.schema import AbResult
    from loadgen.jobs.search import SearchResult
    from loadgen.jobs.stress import StressResult
    from loadgen.jobs.tune.result import TuneResult
    from loadgen.results.comparison.schema import GatedComparison
    from loadgen.results.comparison.sweep import StoredSweep
    from loadgen.results.run import Run
    from loadgen.simulation.prediction.schema import Prediction

__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "ab",
    "compare",
    "load_run",
    "load_sweep",
    "predict",
    "replay",
    "search",
    "stress",
    "sweep",
    "tune",
]


def replay(*, conc: Count | None = None, quiet: bool = True, **options: Unpack[RunOptions]) -> "Run":
    """One run of `loadgen replay`. A run that fails is returned, marked invalid."""
    from loadgen.jobs import calls

    with calls.job_console(quiet) as console:
        return calls.replay({"conc": conc, **options}, console)


def sweep(
    conc: Sequence[Count] | str | None = None,
    *,
    between: str | None = None,
    resume: bool = False,
    restart: bool = False,
    quiet: bool = True,
    **options: Unpack[RunOptions],
) -> "StoredSweep":
    """One run at each concurrency, and their frontier."""
    from loadgen.jobs import calls

    with calls.job_console(quiet) as console:
        return calls.sweep({"conc": conc, **options}, between, resume, restart, console)


def search(
    *,
    conc: Count | None = None,
    max_conc: Count | None = None,
    precision: Share | None = None,
    quiet: bool = True,
    **options: Unpack[RunOptions],
) -> "SearchResult":
    """The highest concurrency that holds `slo`, as `search.json` has it."""
    from loadgen.jobs import calls

    with calls.job_console(quiet) as console:
        return calls.search({"max_conc": max_conc, "precision": precision}, {"conc": conc, **options}, console)


def stress(
    *,
    conc: Count | None = None,
    max_conc: Count | None = None,
    growth: float | None = None,
    time_limit: Time | None = None,
    recovery: Time | None = None,
    quiet: bool = True,
    **options: Unpack[RunOptions],
) -> "StressResult":
    """Raise the load until the server gives way. Gives what `stress.json` holds."""
    from loadgen.jobs import calls

    own = {"max_conc": max_conc, "growth": growth, "time_limit": time_limit, "recovery": recovery}
    with calls.job_console(quiet) as console:
        return calls.stress(own, {"conc": conc, **options}, console)


def ab(
    a: Texts, b: Texts, *, conc: Count | None = None, quiet: bool = True, **options: Unpack[RoundsOptions]
) -> "AbResult":
    """Is B better than A? Each is a URL, or a command with `{port}`. Gives what `ab.json` holds."""
    from loadgen.jobs import calls

    with calls.job_console(quiet) as console:
        return calls.ab(a, b, {"conc": conc, **options}, console)


def tune(
    *,
    knob: Mapping[str, Sequence[Any]] | Texts,
    minimize: str | None = None,
    maximize: str | None = None,
    skip_canary: bool = False,
    conc: Sequence[Count] | Count | None = None,
    quiet: bool = True,
    **options: Unpack[RoundsOptions],
) -> "TuneResult":
    """The best values of the knobs in the command `serve`. Gives what `tune.json` holds."""
    from loadgen.jobs import calls

    own = {"knob": knob, "minimize": minimize, "maximize": maximize, "skip_canary": skip_canary}
    with calls.job_console(quiet) as console:
        return calls.tune(own, {"conc": conc, **options}, console)


def compare(
    a: "Place | Run | StoredSweep",
    b: "Place | Run | StoredSweep",
    *,
    fail_over: float | str | None = None,
    html: Place | None = None,
) -> "GatedComparison":
    """B against the baseline A, as `compare --json` prints it. `fail_over` is in percent."""
    from loadgen.jobs.compare import CompareOptions, compare_folders, read_gate

    return compare_folders(CompareOptions(Path(a), Path(b), read_gate(fail_over), Path(html) if html else None))


def predict(
    *runs: "Place | Run | StoredSweep",
    conc: Sequence[Count] | Count | None = None,
    like: "Place | Run | None" = None,
    agents: Count | None = None,
    alternative: Texts = (),
    quiet: bool = True,
    **options: Unpack[WhatIfOptions],
) -> "Prediction":
    """From these runs, predict others or size a deployment. Gives what `prediction.json` holds."""
    from loadgen.base.console import Console
    from loadgen.jobs import predict as job
    from loadgen.jobs.sweep import read_points

    changes = {name: value for name, value in options.items() if value is not None}
    others = (alternative,) if isinstance(alternative, str) else tuple(alternative)
    paths, other_run = tuple(map(Path, runs)), Path(like) if like else None
    asked = job.PredictOptions(paths, read_points(conc), other_run, changes, agents, others)
    return job.predict(asked, Console(quiet))


def load_run(path: Place) -> "Run":
    """Open a run folder, finished or not. Nothing is written."""
    from loadgen.results.run import Run

    return Run(Path(path))


def load_sweep(path: Place) -> "StoredSweep":
    """Open a folder of runs. Nothing is written."""
    from loadgen.results.comparison.sweep import StoredSweep

    return StoredSweep(Path(path))
