"""Several runs side by side: their table, their frontiers, and the files that hold them."""

import os
from collections.abc import Sequence
from pathlib import Path

from loadgen.figures.run import Run
from loadgen.figures.sweep import summarize
from loadgen.figures.sweep_schema import SweepPoint, SweepSummary
from loadgen.figures.units import duration, number
from loadgen.files import csv_lines, plain, write_json, write_whole
from loadgen.report import sweep_charts
from loadgen.report.origin import origin_grid
from loadgen.report.page import PageSection, ReportPage, render_page, tone
from loadgen.report.tables import Grid
from loadgen.report.terminal import grid_text
from loadgen.rundir.folder import HTML

SWEEP_JSON, SWEEP_CSV = "sweep.json", "sweep.csv"


def write_sweep(out: Path, sweeps: dict[str, list[Run]], findings: Sequence[str] = ()) -> str:
    """Writes the files into `out`, and gives the text for the terminal. `findings` replace the frontier's advice."""
    sweep = summarize(sweeps)
    title = f"{len(sweep['points'])} runs, {len(sweep['e2el_frontier']['points'])} on the frontier"
    if sweep["simulated"]:
        title = f"SIMULATED: {title}"
    lines = list(findings) or [f"warning: {text}" for text in sweep["warnings"]]
    grid, runs = _grid(sweep), [run for each in sweeps.values() for run in each]
    links = [Path(os.path.relpath(point["folder"], out), HTML) for point in sweep["points"]]
    page = ReportPage(
        title=title,
        tone=tone(all(run.valid for run in runs), sweep["warnings"]),
        simulated=sweep["simulated"],
        lines=lines,
        sections=[
            PageSection("", origin_grid(runs), "facts origin"),
            PageSection("Runs", grid, links=links),
            PageSection("Frontier", charts=sweep_charts.frontiers(sweep)),
            PageSection("Against load", charts=sweep_charts.against_load(sweep)),
        ],
        downloads={SWEEP_JSON: sweep},
    )
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / SWEEP_JSON, sweep)
    write_whole(out / SWEEP_CSV, csv_lines(dict(point) for point in sweep["points"]))
    write_whole(out / HTML, render_page(page))
    parts = [title, grid_text(grid, left=(0, 5, 6, 7)), "\n".join(map(plain, lines)), plain(f"See {out / HTML}")]
    return "\n" + "\n\n".join(filter(None, parts))


def _grid(sweep: SweepSummary) -> Grid:
    unit = "tok/s per GPU" if sweep["per_gpu"] else "total tok/s"
    head = ["Run", unit, "P90 TTFT", "P90 E2EL", "P90 interactivity", "on frontier", "limited by", ""]
    return Grid(head, list(map(_row, sweep["points"])))


def _row(point: SweepPoint) -> list[str]:
    frontiers, marks = [], []
    if point["on_e2el_frontier"]:
        frontiers.append("e2el")
    if point["on_interactivity_frontier"]:
        frontiers.append("interactivity")
    if not point["valid"]:
        marks.append("INVALID")
    if not point["official"]:
        marks.append("unofficial")
    if point["slo_passed"] is not None:
        marks.append("SLO pass" if point["slo_passed"] else "SLO fail")
    return [
        f"{point['sweep']}/{Path(point['folder']).name}",
        number(point["throughput"]),
        duration(point["ttft_p90_s"]),
        duration(point["e2el_p90_s"]),
        number(point["interactivity_p90"]),
        ", ".join(frontiers) or "-",
        point["limited_by"],
        ", ".join(marks),
    ]
