"""A load generator for LLM inference servers. The names here are the whole public API; see docs/usage.md."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loadgen.errors import InputError, RunError
from loadgen.version import __version__

if TYPE_CHECKING:
    from loadgen.figures.run import Run

__all__ = ["InputError", "RunError", "__version__", "load_run", "replay"]


def replay(*, quiet: bool = True, **options: Any) -> "Run":
    """One run of `loadgen replay`, whose flags are the keywords. A run that fails is returned, marked invalid."""
    from loadgen.console import Console
    from loadgen.jobs.options import with_recipe
    from loadgen.jobs.sweep import Sweep
    from loadgen.plan import make_plan

    console, has_conc = Console(quiet), options.get("conc") is not None
    options = with_recipe(options, console)
    if not has_conc and (points := options.get("conc")):
        if len(points) > 1:
            raise InputError(f"{options['recipe']}: lists several concurrencies; choose one with `conc`")
        options["conc"] = points[0]
    plan = make_plan(**options)
    runs = Sweep((plan.conc,) if options.get("conc") else ()).run(plan, console).runs
    if not runs:
        raise SystemExit(0)  # a Slurm task other than the first has done its part
    return runs[0]


def load_run(path: str | os.PathLike[str]) -> "Run":
    """Open a run folder, finished or not. Nothing is written."""
    from loadgen.figures.run import Run

    return Run(Path(path))
