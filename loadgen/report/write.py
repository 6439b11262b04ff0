"""The files that a report adds to a run folder."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from loadgen.figures import latency
from loadgen.figures.latency import METRICS
from loadgen.figures.run import Run
from loadgen.files import csv_lines, write_json, write_whole
from loadgen.model import Json
from loadgen.report import charts, tables
from loadgen.report.page import PageSection, ReportPage, render_page
from loadgen.report.terminal import render
from loadgen.rundir import folder as names
from loadgen.rundir.lock import in_use


def write_reports(path: Path, say: Callable[[str], None]) -> Run:
    """The smallest file first, so that a nearly full disk still gets the verdict."""
    if in_use(path):
        say(f"{path} is still being written, so its files are left as they are")
        return Run(path)
    run = Run(path)
    writers: dict[str, Callable[[], None]] = {
        names.SUMMARY: lambda: _write_summary(run),
        names.REQUESTS: run.folder.merge,
        names.HTML: lambda: write_whole(path / names.HTML, render_page(_page(run))),
    }
    for name, write in writers.items():
        try:
            write()
        except OSError as error:
            say(f"cannot write {path / name} ({error.strerror}); `loadgen report` will rebuild it from the folder")
    return run


def _write_summary(run: Run) -> None:
    """The summary from before the folder lost a part is kept: it may be all that is left of those figures."""
    path, earlier = run.path / names.SUMMARY, run.path / names.EARLIER_SUMMARY
    if "incomplete" in run.summary["invalid_reasons"] and path.is_file() and not earlier.exists():
        path.rename(earlier)
    write_json(path, run.summary)


def _page(run: Run) -> ReportPage:
    summary, table = run.summary, run.folder.table
    measured = table.where(table.has("phase", "profile"))
    requests = run.evidence.requests
    ok, latencies = requests.ok, requests.latencies
    latency_charts = [
        *charts.ttft_split({"": summary}),
        *charts.ttft_against_uncached(requests),
        *charts.requests_over_time(requests, "ttft"),
        *charts.requests_over_time(requests, "e2el"),
        *charts.distributions(latencies),
        *charts.step_time({"step": summary}),
    ]
    time_charts = charts.over_time(measured, ok, latencies) + charts.stalls(measured, ok) + charts.swim_lanes(measured)
    return ReportPage(
        title=tables.headline(summary),
        valid=summary["valid"],
        simulated=summary["simulated"],
        lines=tables.verdict_lines(summary),
        sections=[
            PageSection("", tables.latency_grid(summary), "figures latency"),
            PageSection("", tables.fact_grid(summary), "facts"),
            PageSection("Latency", charts=latency_charts),
            PageSection("The slowest requests", tables.slowest_grid(summary, "ttft"), "figures requests"),
            PageSection("", tables.slowest_grid(summary, "e2el"), "figures requests"),
            PageSection("Over time", charts=time_charts),
            PageSection("Workers", tables.worker_grid(summary)),
            PageSection("Engines", charts=charts.workers(run.workers, summary["acceptance"]["golden"])),
            PageSection("Errors", tables.error_grid(summary), "facts"),
        ],
        downloads={names.SUMMARY: summary},
    )


def write_csv(run: Run) -> None:
    write_whole(run.path / names.CSV, csv_lines(map(_flat_record, run.records(), _latency_columns(run))))


def _latency_columns(run: Run) -> Iterator[Json]:
    """For each record in turn. A request that did not succeed has none."""
    table = run.folder.table
    values = latency.latencies(table, run.summary["latency_from"] == "due")
    columns = [np.where(table.has("outcome", "ok"), values[metric], np.nan).round(9).tolist() for metric in METRICS]
    for row in zip(*columns, strict=True):
        yield {f"{metric}_s": None if math.isnan(value) else value for metric, value in zip(METRICS, row, strict=True)}


def _flat_record(record: Json, latency_columns: Json) -> Json:
    error = record.pop("error") or {}
    return record | {
        "at": ".".join(map(str, record["at"])),
        "error": error.get("kind"),
        "message": error.get("message"),
        **latency_columns,
    }


def run_text(run: Run) -> str:
    """The report for a terminal."""
    return render(run.summary, run.path)
