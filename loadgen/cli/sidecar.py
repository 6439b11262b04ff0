"""loadgen sidecar"""

import os
from pathlib import Path

from loadgen.base.console import Console
from loadgen.base.files import plain
from loadgen.cli.options import Parser, given
from loadgen.cli.replay import CONC_HELP, add_sweep_flags
from loadgen.inferencex.environment import JobEnvironment
from loadgen.inferencex.export import ARTIFACTS
from loadgen.jobs.options import with_recipe
from loadgen.jobs.sidecar import Sidecar
from loadgen.jobs.sweep import read_points
from loadgen.plan.options import Plan, make_plan
from loadgen.run.process import slurm


def main(argv: list[str]) -> int:
    parser = Parser(
        "sidecar",
        "Run the points of an srt-slurm or InferenceX job, as its environment describes them.\n"
        "A flag overrides the environment. It never falls back to the simulator.",
        "PORT=8000 MODEL=zai-org/GLM-5.2 CONC_LIST='8 16 32' RESULT_DIR=results loadgen sidecar --dry-run",
    )
    parser.add_argument("--dry-run", action="store_true", help="print what was resolved, and stop")
    parser.add_fields(
        Plan,
        url="the frontend",
        serve=None,
        serve_host=None,
        conc=CONC_HELP.partition(";")[0],
        traces="a file, folder, archive or hf:OWNER/NAME (default: the published corpus for MODEL_PREFIX)",
        out="the result folder (default: RESULT_DIR, else /logs/agentic)",
    )
    add_sweep_flags(parser)
    arguments, console = parser.parse_with_config(argv), Console()
    job = JobEnvironment(os.environ, given(arguments, Plan))
    points = read_points(job.options["conc"])
    plan = make_plan(**{"failure_rule": "harness"} | with_recipe(job.options, console) | {"conc": max(points)})
    saved = plan.saved() | {"conc": points}
    rows = [(name, saved[name], source) for name, source in job.sources.items()]
    if not plan.metrics:
        rows.append(("workers", *job.workers()))
    for point in points:
        rows.append(("results", job.result_folder(Path(job.options["out"]), point) / ARTIFACTS, job.sources["out"]))
        if path := job.aggregate_path(point):
            rows.append(("aggregate", path, "RESULT_FILENAME"))
    resolved = "\n".join(
        plain(f"{name.replace('_', '-'):<20} {_shown(value)}  (from {source})") for name, value, source in rows
    )
    sidecar = Sidecar(job, plan, points, console, resolved)
    if (step := slurm.current_step(os.environ, plan.tasks)) is None or step.rank == 0:
        console.result(resolved)
    return 0 if arguments.dry_run or sidecar.run(arguments.between, arguments.resume) else 1


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value)
