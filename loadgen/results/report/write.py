"""The files that a report adds to a run folder."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from loadgen.base.files import csv_lines, write_json, write_whole
from loadgen.base.model import Json
from loadgen.results.figures import latency
from loadgen.results.figures.latency import METRICS
from loadgen.results.figures.power import gpu_readings
from loadgen.results.folder import folder as names
from loadgen.results.folder.lock import in_use
from loadgen.results.report import latency_charts, tables, time_charts
from loadgen.results.report.origin import origin_grid
from loadgen.results.report.page import PageSection, ReportPage, render_page, tone
from loadgen.results.report.sources import source_grid
from loadgen.results.report.terminal import render
from loadgen.results.run import Run


def write_reports(path: Path, say: Callable[[str], None], page: bool = True, **options: object) -> Run:
    """The smallest file first, so that a nearly full disk still gets the verdict. `options` replace the plan's."""
    run = Run(path, **options)
    if in_use(path):
        say(f"{path} is still being written, so its files are left as they are")
        return run
    writers: dict[str, Callable[[], None]] = {
        names.SUMMARY: lambda: _write_summary(run),
        names.REQUESTS: run.folder.merge,
        names.HTML: lambda: write_whole(path / names.HTML, render_page(_page(run))),
    }
    if not page:
        del writers[names.HTML]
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
    of_latency = [
        *latency_charts.ttft_split({"": summary}),
        *latency_charts.ttft_against_uncached(requests),
        *latency_charts.requests_over_time(requests, "ttft"),
        *latency_charts.requests_over_time(requests, "e2el"),
        *latency_charts.distributions({"": {metric: latencies[metric] for metric in METRICS}}),
        *latency_charts.step_time({"step": summary}),
    ]
    over_time = [
        *time_charts.over_time(measured, ok, latencies),
        *time_charts.stalls(measured, ok, summary["chunk_gap_s"]["stall_s"]),
        *time_charts.power(gpu_readings(run.folder)),
        *time_charts.swim_lanes(measured),
    ]
    return ReportPage(
        title=tables.headline(summary),
        tone=tone(summary["valid"], summary["warnings"]),
        stamp=tables.stamp(summary),
        lines=[*tables.verdict_lines(summary), *tables.caveat_lines(summary)],
        sections=[
            PageSection("", tables.latency_grid(summary), "figures latency"),
            PageSection("Sources", source_grid(summary)),
            PageSection("", tables.fact_grid(summary), "facts"),
            PageSection("Latency", charts=of_latency),
            PageSection("The slowest requests", tables.slowest_grid(summary, "ttft"), "figures requests"),
            PageSection("", tables.slowest_grid(summary, "e2el"), "figures requests"),
            PageSection("Over time", charts=over_time),
            PageSection("Workers", tables.worker_grid(summary)),
            PageSection("Engines", charts=time_charts.workers(run.workers, summary["acceptance"]["golden"])),
            PageSection("Errors", tables.error_grid(summary), "facts"),
            PageSection("How it was run", origin_grid([run]), "facts origin"),
        ],
        downloads={names.SUMMARY: summary},
    )


def write_csv(run: Run) -> None:
    write_whole(run.path / names.CSV, csv_lines(map(_flat_record, run.records(), _latency_columns(run))))


def _latency_columns(run: Run) -> Iterator[Json]:
    """For each record in turn. A request that did not succeed has none."""
    table = run.folder.table
    values = latency.latencies(table)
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
