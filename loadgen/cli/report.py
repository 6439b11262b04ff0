"""loadgen report"""

import os
from pathlib import Path

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.cli.options import Parser, given, print_json
from loadgen.inferencex.export import RECORDS, write_aiperf
from loadgen.inferencex.pull_request import pull_request_block
from loadgen.plan.declare import read_fields
from loadgen.plan.options import Plan
from loadgen.results.comparison.sweep import summarize
from loadgen.results.folder.folder import CSV
from loadgen.results.folder.info import RUN
from loadgen.results.folder.lock import in_use
from loadgen.results.folder.read import find_runs
from loadgen.results.report.sweep import write_sweep
from loadgen.results.report.write import run_text, write_csv, write_reports
from loadgen.results.run import Run


def main(argv: list[str]) -> int:
    parser = Parser(
        "report",
        "Rebuild summary.json, requests.jsonl and report.html from a run folder, even one that was killed.\n"
        "Over several runs or sweeps, draw their frontier.",
        "loadgen report runs/baseline",
        "loadgen report runs/tp4 runs/tp8 --out runs/frontier",
        operands="DIR...",
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the frontier's files (default: the sweep's folder)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--markdown", action="store_true", help="print a block for an InferenceX pull request")
    parser.add_argument("--csv", action="store_true", help=f"also write each run's {CSV}")
    parser.add_argument("--aiperf", action="store_true", help="also write each run in the AgentX harness's files")
    parser.add_fields(Plan, only=("gpus", "gpu_price"))
    arguments, console = parser.parse_args(argv), Console()
    options = read_fields(Plan, given(arguments, Plan) | {"out": None})
    sweeps = {
        name: [write_reports(path, console.say, **options) for path in paths]
        for name, paths in _find_sweeps(arguments.folders).items()
    }
    runs = [run for sweep in sweeps.values() for run in sweep]
    for run in runs:
        if "gpu_price" in options and not run.plan["gpus"]:
            raise InputError(f"--gpu-price needs --gpus, since {run.path} was measured without it")
        if arguments.csv and _may_write(run, CSV, console):
            write_csv(run)
        if arguments.aiperf and _may_write(run, RECORDS, console):
            write_aiperf(run)
    single = arguments.folders == [runs[0].path]
    if single:
        text = run_text(runs[0])
    else:
        out = _frontier_folder(arguments.folders, arguments.out)
        text = write_sweep(out, sweeps)
    if arguments.json:
        print_json(runs[0].summary if single else summarize(sweeps))
    elif arguments.markdown:
        console.result(pull_request_block(sweeps))
    else:
        console.result(text)
    return int(single and not runs[0].valid)


def _may_write(run: Run, name: str, console: Console) -> bool:
    """Whether an export of the run's records may be written under this name."""
    if "incomplete" in run.summary["invalid_reasons"] and (run.path / name).exists():
        console.say(f"{run.path / name} is left as it is, since it may hold more than the folder does now")
        return False
    return not in_use(run.path)


def _find_sweeps(folders: list[Path]) -> dict[str, list[Path]]:
    """The runs of each folder, under its name; under its path if two folders have one name."""
    found = {folder: find_runs(folder) for folder in folders}
    for folder, paths in found.items():
        if not folder.is_dir():
            raise InputError(f"{folder}: not a folder")
        if not paths:
            raise InputError(f"{folder}: holds no run (no {RUN} in or below it)")
    by_name = {folder.resolve().name: paths for folder, paths in found.items()}
    if len(by_name) == len(found):
        return by_name
    return {str(folder): paths for folder, paths in found.items()}


def _frontier_folder(folders: list[Path], out: Path | None) -> Path:
    if out is None and len(set(folders)) == 1:
        out = folders[0]
    elif out is None:
        out = Path(os.path.commonpath([folder.resolve() for folder in folders]), "frontier")
    if (out / RUN).exists():
        raise InputError(f"{out}: holds a run, whose report would be overwritten; choose another --out")
    return out
