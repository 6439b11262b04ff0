"""Reporting on stored results, ours or other people's, grouped into sweeps."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.inferencex.importing.convert import CorpusSource
from loadgen.inferencex.importing.find import FoundResults, default_place, find_results, open_results, point_folder
from loadgen.results.comparison.sweep_schema import PublishedPoint
from loadgen.results.folder.info import RUN
from loadgen.results.report.write import write_reports
from loadgen.results.run import Run

CONVERTED = "harness"


class Reported(NamedTuple):
    """Runs whose reports have been written, and points that have no records, each by the name of its sweep."""

    sweeps: dict[str, list[Run]]
    published: dict[str, list[PublishedPoint]]
    out: Path | None  # for the frontier's files; None if one run was named

    @property
    def runs(self) -> list[Run]:
        return [run for sweep in self.sweeps.values() for run in sweep]


def report(
    paths: Sequence[Path], out: Path | None, traces: str | None, options: Json, say: Callable[[str], None]
) -> Reported:
    """`options` replace those of each run's plan. `traces` is where the corpus of the harness's runs is."""
    found = {path: find_results(path) for path in paths}
    single = len(paths) == 1 and _is_one_run(paths[0], found[paths[0]])
    out = out or _default_out(found)
    if not single and (out / RUN).exists():
        raise InputError(f"{out}: holds a run, whose report would be overwritten; choose another --out")
    reported = Reported({}, {}, None if single else out)
    for number, (path, name) in enumerate(_names(list(found)).items(), 1):
        converted = out if single else out / CONVERTED / f"{number}-{point_folder(path.resolve()).name}"
        opened = open_results(path, found[path], converted, CorpusSource(traces))
        for source, folder in opened.runs.items():
            sweep = _sweep_of(source, path, name, len(found))
            reported.sweeps.setdefault(sweep, []).append(write_reports(folder, say, **options))
        for point in opened.published:
            sweep = _sweep_of(point.path, path, name, len(found))
            reported.published.setdefault(sweep, []).append(replace(point, gpus=point.gpus or options.get("gpus")))
    return reported


def _is_one_run(path: Path, found: FoundResults) -> bool:
    theirs = [path in (source, point_folder(source)) for source in found.recorded]
    return found.ours == [path] or (
        theirs == [True] and len(found.aggregates) < 2 and not found.ours + found.summarized
    )


def _default_out(found: dict[Path, FoundResults]) -> Path:
    if any(each.foreign and not each.ours for each in found.values()):
        return default_place(*found)
    if len(found) == 1:
        return next(iter(found))
    return Path(os.path.commonpath([path.resolve() for path in found]), "frontier")


def _names(paths: list[Path]) -> dict[Path, str]:
    """That of each folder, or of a file's folder; the whole path if two folders have one name."""
    folders = {path: point_folder(path if path.is_dir() else path.parent) for path in paths}
    unique = len({each.resolve().name for each in folders.values()}) == len(set(folders.values()))
    return {path: folder.resolve().name if unique else str(folder) for path, folder in folders.items()}


def _sweep_of(source: Path, path: Path, name: str, paths: int) -> str:
    """A point in a subfolder of `path` belongs to the sweep of that subfolder."""
    below = point_folder(source.relative_to(path)).parent
    if source.is_file() and re.fullmatch(r"conc_?\d+", below.name):
        below = below.parent
    if not below.parts:
        return name
    return str(below if paths == 1 else name / below)
