"""What `stress` and `search` share on the command line."""

from collections.abc import Callable

from loadgen.console import Console
from loadgen.errors import InputError
from loadgen.files import write_json
from loadgen.jobs.search import Search
from loadgen.jobs.stress import Stress
from loadgen.model import Json
from loadgen.plan import Plan
from loadgen.run.job import open_bench
from loadgen.rundir.folder import FORMAT
from loadgen.rundir.read import find_runs


def run_steps(plan: Plan, job: Stress | Search, name: str, findings: Callable[[Json], list[str]]) -> int:
    console = Console()
    if (bench := open_bench(plan, console, fork=True)) is None:
        return 0
    if find_runs(bench.out):
        raise InputError(f"{bench.out}: already holds a run, which is never overwritten; choose another --out")
    if bench.open_loop and plan.rate is None:
        raise InputError(
            f"{plan.traces}: an arrival log sets its own load; give --rate to `loadgen stress` to raise it"
        )
    result, steps = bench.play(job, job.max_conc, plan.duration, fork=True)
    from loadgen.report.sweep import write_sweep

    simulated = any(step.run.summary["simulated"] for step in steps)
    write_json(bench.out / f"{name}.json", {"format": FORMAT, "simulated": simulated, **result})
    console.result(write_sweep(bench.out, {bench.out.name: [step.run for step in steps]}, findings(result)))
    return int(not result["conclusive"])
