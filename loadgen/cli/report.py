"""loadgen report"""

from pathlib import Path

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.cli.options import Parser, given, print_json
from loadgen.inferencex.export import RECORDS, write_aiperf
from loadgen.inferencex.pull_request import pull_request_block
from loadgen.jobs.report import report
from loadgen.plan.declare import read_fields
from loadgen.plan.options import Plan
from loadgen.results.comparison.sweep import summarize
from loadgen.results.folder.folder import CSV
from loadgen.results.folder.lock import in_use
from loadgen.results.report.sweep import write_sweep
from loadgen.results.report.timeline import write_timeline
from loadgen.results.report.write import run_text, write_csv
from loadgen.results.run import Run


def main(argv: list[str]) -> int:
    parser = Parser(
        "report",
        "Rebuild summary.json, requests.jsonl and report.html from a run folder, even one that was killed.\n"
        "Over several runs or sweeps, draw their frontier. It also takes the AgentX harness's folders, which it\n"
        "leaves as they are, and InferenceX's aggregates.",
        "loadgen report runs/baseline",
        "loadgen report runs/tp4 runs/tp8 --out runs/frontier",
        "loadgen report results/aiperf_artifacts --traces traces",
        operands="DIR...",
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="for the frontier's files, and the harness's runs in our form (default: the sweep's folder, or in runs/)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--markdown", action="store_true", help="print a block for an InferenceX pull request")
    parser.add_argument("--csv", action="store_true", help=f"also write each run's {CSV}")
    parser.add_argument(
        "--timeline", type=Path, metavar="FILE", help="also write one run's requests and gauges for ui.perfetto.dev"
    )
    parser.add_argument("--aiperf", action="store_true", help="also write each run in the AgentX harness's files")
    parser.add_fields(
        Plan, only=("traces", "gpus", "gpu_price"), traces="where the corpus of the harness's runs is now"
    )
    arguments, console = parser.parse_args(argv), Console()
    options = read_fields(Plan, given(arguments, Plan) | {"out": None})
    if isinstance(traces := options.pop("traces", None), tuple):
        raise InputError("--traces: a run of the harness has one corpus")
    reported = report(arguments.folders, arguments.out, traces, options, console.say)
    sweeps, published, runs = reported.sweeps, reported.published, reported.runs
    if arguments.timeline and len(runs) != 1:
        raise InputError(f"--timeline shows one run, and there are {len(runs)}; name one of them")
    if arguments.timeline:
        write_timeline(runs[0], arguments.timeline)
    for run in runs:
        if "gpu_price" in options and not run.plan["gpus"]:
            raise InputError(f"--gpu-price needs --gpus, since {run.path} was measured without it")
        if arguments.csv and _may_write(run, CSV, console):
            write_csv(run)
        if arguments.aiperf and _may_write(run, RECORDS, console):
            write_aiperf(run)
    text = run_text(runs[0]) if reported.out is None else write_sweep(reported.out, sweeps, published=published)
    if arguments.json:
        print_json(runs[0].summary if reported.out is None else summarize(sweeps, published))
    elif arguments.markdown:
        console.result(pull_request_block(sweeps, published))
    else:
        console.result(text)
    return int(reported.out is None and not runs[0].valid)


def _may_write(run: Run, name: str, console: Console) -> bool:
    """Whether an export of the run's records may be written under this name."""
    if "incomplete" in run.summary["invalid_reasons"] and (run.path / name).exists():
        console.say(f"{run.path / name} is left as it is, since it may hold more than the folder does now")
        return False
    return not in_use(run.path)
