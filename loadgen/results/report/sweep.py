"""Several runs side by side: their table, their frontiers, and the files that hold them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from loadgen.base.files import csv_lines, plain, write_json, write_whole
from loadgen.base.units import UNKNOWN, duration, money, number, significant
from loadgen.results.comparison.sweep import Published, summarize
from loadgen.results.comparison.sweep_schema import SweepPoint, SweepSummary
from loadgen.results.folder.folder import HTML
from loadgen.results.report import sweep_charts
from loadgen.results.report.origin import origin_grid
from loadgen.results.report.page import PageSection, ReportPage, render_page, tone
from loadgen.results.report.tables import Grid, stamp, stamped
from loadgen.results.report.terminal import grid_text
from loadgen.results.run import Run

SWEEP_JSON, SWEEP_CSV = "sweep.json", "sweep.csv"
SETTINGS_SHOWN = 3


def write_sweep(
    out: Path, sweeps: dict[str, list[Run]], findings: Sequence[str] = (), published: Published | None = None
) -> str:
    """Writes the files into `out`, and gives the text for the terminal. `findings` replace the frontier's advice."""
    sweep = summarize(sweeps, published)
    title = f"{len(sweep['points'])} runs, {len(sweep['e2el_frontier']['points'])} on the frontier"
    title = stamped(sweep, title)
    advice = findings or [*_gated(sweep), *(f"warning: {text}" for text in sweep["warnings"])]
    lines = [*_shifts(sweep), *_cheapest(sweep), *advice]
    grid, runs = _grid(sweep), [run for each in sweeps.values() for run in each]
    links = [
        None if point["published"] else Path(os.path.relpath(point["folder"], out), HTML) for point in sweep["points"]
    ]
    summaries = {str(run.path): run.summary for run in runs}
    page = ReportPage(
        title=title,
        tone=tone(all(point["valid"] for point in sweep["points"]), sweep["warnings"]),
        stamp=stamp(sweep),
        lines=[*lines, sweep_charts.KEY],
        sections=[
            PageSection("History", charts=sweep_charts.history(sweep, summaries)),
            PageSection("Runs", grid, links=links),
            PageSection("Frontier", charts=sweep_charts.frontiers(sweep, summaries)),
            PageSection("Against load", charts=sweep_charts.against_load(sweep, summaries)),
            PageSection("How they were run", origin_grid(runs) if runs else None, "facts origin"),
        ],
        downloads={SWEEP_JSON: sweep},
    )
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / SWEEP_JSON, sweep)
    write_whole(out / SWEEP_CSV, csv_lines(dict(point) for point in sweep["points"]))
    write_whole(out / HTML, render_page(page))
    parts = [
        title,
        grid_text(grid, left=(0, *range(len(grid.head))[-3:])),
        "\n".join(map(plain, lines)),
        plain(f"See {out / HTML}"),
    ]
    return "\n" + "\n\n".join(filter(None, parts))


def _shifts(sweep: SweepSummary) -> Iterator[str]:
    """A line for each run at which a history changed."""
    for history in sweep["history"]:
        points = [sweep["points"][at] for at in history["points"]]
        which = f"history at {sweep_charts.load_name(points[0])}"
        if not history["shifts"]:
            yield f"{which}: {len(points)} runs, with no change beyond their spread"
        for at in sorted({shift["at"] for shift in history["shifts"]}):
            shifts = [shift for shift in history["shifts"] if shift["at"] == at]
            figures = ", ".join(f"{sweep_charts.FIGURE_NAMES[x['figure']]} {x['change']:+.0%}" for x in shifts)
            settings = ", ".join(
                f"{x['name']} from {x['a']} to {x['b']}" for x in shifts[0]["settings"][:SETTINGS_SHOWN]
            )
            line = f"{which}: changed at {_name(points[at])} ({history['dates'][at]} UTC): {figures}"
            yield f"{line}; so did {settings}" if settings else line


def _cheapest(sweep: SweepSummary) -> list[str]:
    if not any(point["cost_per_million_tokens"] for point in sweep["points"]):
        return []
    if sweep["cheapest"] is None:
        return ["cheapest: none, since no valid run holds the SLO"]
    point = sweep["points"][sweep["cheapest"]]
    which = "cheapest that holds the SLO" if point["slo_passed"] else "cheapest, with no --slo to hold"
    price = f"{money(point['cost_per_million_tokens'])} a million tokens"
    if point["cost_per_agent_hour"]:
        price += f" and {money(point['cost_per_agent_hour'])} an agent-hour"
    return [f"{which}: {_name(point)}, at {price}"]


def _gated(sweep: SweepSummary) -> list[str]:
    if not any(point["gated"] for point in sweep["points"]):
        return []
    return ["gated: off the frontier of end-to-end normalised interactivity, which InferenceX's policy also demands"]


def _name(point: SweepPoint) -> str:
    own = f"conc_{point['conc']}" if point["published"] else Path(point["folder"]).name
    return f"{point['sweep']}/{own}"


def _grid(sweep: SweepSummary) -> Grid:
    unit = "tok/s per GPU" if sweep["per_gpu"] else "total tok/s"
    head = [
        "Run",
        unit,
        "P90 TTFT",
        "P90 E2EL",
        "P90 interactivity",
        "watts",
        "$/M tok",
        "on frontier",
        "limited by",
        "",
    ]
    grid = Grid(head, list(map(_row, sweep["points"])))
    unknown = [name for name, *cells in zip(head, *grid.rows, strict=True) if set(cells) == {UNKNOWN}]
    return grid.without(*{"watts", "$/M tok"}.intersection(unknown))


def _row(point: SweepPoint) -> list[str]:
    frontiers, marks = [], []
    if point["on_e2el_frontier"]:
        frontiers.append("e2el")
    if point["on_interactivity_frontier"]:
        frontiers.append("interactivity")
    if point["on_e2e_interactivity_frontier"]:
        frontiers.append("normalised")
    if point["gated"]:
        marks.append("gated")
    if not point["valid"]:
        marks.append(f"INVALID ({point['invalid_reasons']})")
    if point["published"] or point["predicted"]:
        marks.append("published" if point["published"] else "predicted")
    if not point["official"]:
        marks.append("unofficial")
    if point["slo_passed"] is not None:
        marks.append("SLO pass" if point["slo_passed"] else "SLO fail")
    return [
        _name(point),
        number(point["throughput"]),
        duration(point["ttft_p90_s"]),
        duration(point["e2el_p90_s"]),
        number(point["interactivity_p90"]),
        number(point["watts"]),
        significant(point["cost_per_million_tokens"]),
        ", ".join(frontiers) or "-",
        point["limited_by"],
        ", ".join(marks),
    ]
