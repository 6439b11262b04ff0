"""Several runs side by side: their table, their frontiers, and the files that hold them."""

from collections.abc import Sequence
from pathlib import Path

from loadgen.files import plain
from loadgen.model import Json
from loadgen.report import charts
from loadgen.report.export import csv_lines
from loadgen.report.frontier import ENOUGH_POINTS, frontier, gap_fillers
from loadgen.report.latency import METRICS
from loadgen.report.page import Page
from loadgen.report.run import Run
from loadgen.report.tables import Grid
from loadgen.report.terminal import grid_text
from loadgen.report.words import duration, number
from loadgen.rundir.folder import FORMAT, HTML, write_json, write_whole

SWEEP_JSON, SWEEP_CSV = "sweep.json", "sweep.csv"
AXES = {"e2el": "e2el_p90_s", "interactivity": "itl_p90_s"}  # a lower ITL is a higher interactivity


def summarize(sweeps: dict[str, list[Run]]) -> Json:
    """One frontier over all the runs given, as one curve may mix topologies."""
    points = [_point(name, run) for name, runs in sweeps.items() for run in sorted(runs, key=lambda run: run.load)]
    per_gpu = all(point["gpus"] for point in points)
    for point in points:
        total = point["total_tokens_per_s"]
        point["throughput"] = total and total / (point["gpus"] if per_gpu else 1)
    result: Json = {"format": FORMAT, "simulated": any(point["simulated"] for point in points), "per_gpu": per_gpu}
    warnings = [] if per_gpu else ["throughput is not per GPU, because a run has no --gpus"]
    for axis, key in AXES.items():
        kept = frontier([(point[key], point["throughput"]) if point["valid"] else (None, None) for point in points])
        for index, point in enumerate(points):
            point[f"on_{axis}_frontier"] = index in kept
        more = gap_fillers([points[index]["conc"] for index in kept], [point["conc"] for point in points])
        result[f"{axis}_frontier"] = {"points": kept, "suggested_conc": more}
        if len(kept) < ENOUGH_POINTS:
            advice = f"; try --conc {','.join(map(str, more))}" if more else ""
            warnings.append(f"the {axis} frontier has {len(kept)} point(s), under {ENOUGH_POINTS}{advice}")
    warnings += [
        f"{p['folder']} is invalid ({p['invalid_reasons']}) and kept off the frontier" for p in points if not p["valid"]
    ]
    return result | {"warnings": warnings, "points": points}


def _point(sweep: str, run: Run) -> Json:
    summary = run.summary
    return {
        "sweep": sweep,
        "folder": str(run.path),
        **{key: summary[key] for key in ("model", "conc", "rate", "valid", "official", "simulated")},
        "invalid_reasons": " ".join(summary["invalid_reasons"]),
        **{f"{name}_p90_s": summary[f"{name}_s"]["p90"] for name in METRICS},
        "interactivity_p90": summary["interactivity"]["p90"],
        **{key: summary["throughput"][key] for key in ("output_tokens_per_s", "total_tokens_per_s", "gpus")},
        "cache_hit": summary["cache"]["actual_hit"],
        "limited_by": summary["limited_by"]["code"],
        "slo_passed": summary["slo"] and summary["slo"]["passed"],
    }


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
