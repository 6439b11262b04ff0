"""Several runs side by side: their table, their frontiers, and the files that hold them."""

from collections.abc import Sequence
from pathlib import Path

from loadgen.figures.run import Run
from loadgen.figures.sweep import AXES, summarize
from loadgen.figures.units import duration, number
from loadgen.files import csv_lines, plain, write_json, write_whole
from loadgen.model import Json
from loadgen.report import charts
from loadgen.report.page import Page
from loadgen.report.tables import Grid
from loadgen.report.terminal import grid_text
from loadgen.rundir.folder import HTML

SWEEP_JSON, SWEEP_CSV = "sweep.json", "sweep.csv"


def _grid(sweep: Json) -> Grid:
    def row(point: Json) -> list[str]:
        marks = ["INVALID" * (not point["valid"]), "unofficial" * (not point["official"])]
        marks.append({True: "SLO pass", False: "SLO fail", None: ""}[point["slo_passed"]])
        return [
            f"{point['sweep']}/{Path(point['folder']).name}",
            number(point["throughput"]),
            *(duration(point[f"{name}_p90_s"]) for name in ("ttft", "e2el")),
            number(point["interactivity_p90"]),
            ", ".join(axis for axis in AXES if point[f"on_{axis}_frontier"]) or "-",
            point["limited_by"],
            ", ".join(filter(None, marks)),
        ]

    unit = "tok/s per GPU" if sweep["per_gpu"] else "total tok/s"
    head = ["Run", unit, "P90 TTFT", "P90 E2EL", "P90 interactivity", "on frontier", "limited by", ""]
    return Grid(head, list(map(row, sweep["points"])))


def write_sweep(out: Path, sweeps: dict[str, list[Run]], findings: Sequence[str] = ()) -> str:
    """Writes the files into `out`, and gives the text for the terminal. `findings` replace the frontier's advice."""
    sweep = summarize(sweeps)
    count = len(sweep["e2el_frontier"]["points"])
    title = f"{'SIMULATED: ' * sweep['simulated']}{len(sweep['points'])} runs, {count} on the frontier"
    lines = list(findings) or [f"warning: {text}" for text in sweep["warnings"]]
    page = Page(title, all(point["valid"] for point in sweep["points"]), lines)
    page.charts("Frontier", charts.frontiers(sweep))
    page.table("Runs", _grid(sweep))
    page.download(SWEEP_JSON, sweep)
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / SWEEP_JSON, sweep)
    write_whole(out / SWEEP_CSV, csv_lines(sweep["points"]))
    write_whole(out / HTML, page.render())
    parts = [
        title,
        grid_text(_grid(sweep), left=(0, 5, 6, 7)),
        "\n".join(map(plain, lines)),
        plain(f"See {out / HTML}"),
    ]
    return "\n" + "\n\n".join(filter(None, parts))
