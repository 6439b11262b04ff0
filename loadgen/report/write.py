"""The files that a report adds to a run folder."""

from collections.abc import Callable
from pathlib import Path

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
    ok, latencies = run.successes()
    latency_charts = charts.distributions(latencies) + charts.ttft_against_uncached(ok, latencies["ttft"])
    return ReportPage(
        title=tables.headline(summary),
        valid=summary["valid"],
        simulated=summary["simulated"],
        lines=tables.verdict_lines(summary),
        sections=[
            PageSection("", tables.latency_grid(summary), "figures latency"),
            PageSection("", tables.fact_grid(summary), "facts"),
            PageSection("Latency", charts=latency_charts),
            PageSection("Over time", charts=charts.over_time(measured, ok, latencies) + charts.swim_lanes(measured)),
            PageSection("Workers", tables.worker_grid(summary)),
            PageSection("Engines", charts=charts.workers(run.workers, summary["acceptance"]["golden"])),
            PageSection("Errors", tables.error_grid(summary), "facts"),
        ],
        downloads={names.SUMMARY: summary},
    )


def write_csv(run: Run) -> None:
    write_whole(run.path / names.CSV, csv_lines(map(_flat_record, run.records())))


def _flat_record(record: Json) -> Json:
    error = record.pop("error") or {}
    return record | {
        "at": ".".join(map(str, record["at"])),
        "error": error.get("kind"),
        "message": error.get("message"),
    }


def run_text(run: Run) -> str:
    """The report for a terminal."""
    return render(run.summary, run.path)
