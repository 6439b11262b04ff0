"""The files that a report adds to a run folder."""

from collections.abc import Callable
from pathlib import Path

from loadgen.figures.run import Run
from loadgen.files import write_json, write_whole
from loadgen.model import Json
from loadgen.report.page import run_page
from loadgen.report.terminal import render
from loadgen.rundir import folder as names


def write_reports(path: Path, say: Callable[[str], None]) -> Run:
    """The smallest file first, so that a nearly full disk still gets the verdict."""
    run = Run(path)
    writers: dict[str, Callable[[], None]] = {
        names.SUMMARY: lambda: write_json(path / names.SUMMARY, run.summary),
        names.REQUESTS: run.folder.merge,
        names.HTML: lambda: write_whole(path / names.HTML, run_page(run)),
    }
    for name, write in writers.items():
        try:
            write()
        except OSError as error:
            say(f"cannot write {path / name} ({error.strerror}); `loadgen report` will rebuild it from the folder")
    return run


def flat_record(record: Json) -> Json:
    error = record.pop("error") or {}
    return record | {
        "at": ".".join(map(str, record["at"])),
        "error": error.get("kind"),
        "message": error.get("message"),
    }


def run_text(run: Run) -> str:
    """The report for a terminal."""
    return render(run.summary, run.path)
