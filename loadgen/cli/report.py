"""loadgen report"""

import os
from pathlib import Path

from loadgen.cli.options import Parser, print_json
from loadgen.console import Console
from loadgen.errors import InputError
from loadgen.figures.sweep import summarize
from loadgen.files import csv_lines, write_whole
from loadgen.inferencex.export import write_aiperf
from loadgen.report.sweep import write_sweep
from loadgen.report.write import flat_record, run_text, write_reports
from loadgen.rundir.folder import CSV, RUN
from loadgen.rundir.read import find_runs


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
    parser.add_argument("--csv", action="store_true", help=f"also write each run's {CSV}")
    parser.add_argument("--aiperf", action="store_true", help="also write each run in the AgentX harness's files")
    arguments, console = parser.parse_args(argv), Console()
    found = {folder: find_runs(folder) for folder in arguments.folders}
    for folder in (folder for folder, paths in found.items() if not paths):
        raise InputError(
            f"{folder}: {f'holds no run (no {RUN} in or below it)' if folder.is_dir() else 'not a folder'}"
        )
    short = len({folder.resolve().name for folder in found}) == len(found)
    sweeps = {f.resolve().name if short else str(f): [write_reports(p, console.say) for p in found[f]] for f in found}
    runs = [run for sweep in sweeps.values() for run in sweep]
    for run in runs:
        if arguments.csv:
            write_whole(run.path / CSV, csv_lines(map(flat_record, run.records())))
        if arguments.aiperf:
            write_aiperf(run)
    single = arguments.folders == [runs[0].path]
    if single:
        text = run_text(runs[0])
    else:
        parent = Path(os.path.commonpath([folder.resolve() for folder in found]))
        out = arguments.out or (arguments.folders[0] if len(found) == 1 else parent / "frontier")
        if (out / RUN).exists():
            raise InputError(f"{out}: holds a run, whose report would be overwritten; choose another --out")
        text = write_sweep(out, sweeps)
    print_json(runs[0].summary if single else summarize(sweeps)) if arguments.json else console.result(text)
    return int(single and not runs[0].valid)
