"""All the results at or below a path, whoever wrote them. The harness's folders are only read."""

import hashlib
import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.inferencex.export import AGGREGATE, ARTIFACTS, RECORDS
from loadgen.inferencex.importing.about import HarnessSummary
from loadgen.inferencex.importing.convert import CorpusSource, convert, imported_from, records_file
from loadgen.inferencex.importing.published import from_summary, is_aggregate, read_aggregates
from loadgen.results.comparison.sweep_schema import PublishedPoint
from loadgen.results.folder.info import RUN
from loadgen.results.folder.read import find_runs
from loadgen.results.run import Run

DEPTH = 4  # a parent, a sweep, a point, and its artifacts


class FoundResults(NamedTuple):
    """What a path holds."""

    ours: list[Path]
    recorded: list[Path]  # the harness's folders that have records
    summarized: list[Path]  # those that have only its summary
    aggregates: list[PublishedPoint]

    @property
    def foreign(self) -> bool:
        return bool(self.recorded or self.summarized or self.aggregates)


class OpenedResults(NamedTuple):
    """What a path holds, in our own terms."""

    runs: dict[Path, Path]  # each run folder, by the folder that it was found as
    published: list[PublishedPoint]  # the points that have no records


def find_results(path: Path) -> FoundResults:
    """Raises InputError if there are none."""
    try:
        theirs = list(_theirs(path, DEPTH))
        aggregates = [point for each in theirs if each.is_file() for point in read_aggregates(each)]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    recorded = [each for each in theirs if records_file(each)]
    summarized = [each for each in theirs if each.is_dir() and each not in recorded]
    sources = {each.resolve() for each in recorded}
    ours = [run for run in find_runs(path) if not sources or imported_from(run) not in sources]
    if ours or theirs:
        return FoundResults(ours, recorded, summarized, aggregates)
    if not path.is_dir():
        raise InputError(f"{path}: not a folder, nor an aggregate of InferenceX's")
    raise InputError(f"{path}: holds no run of loadgen or of the AgentX harness (no {RUN} or {RECORDS} in or below it)")


def _theirs(path: Path, depth: int) -> Iterator[Path]:
    """A run of ours may hold the harness's files too, and is not searched."""
    if not path.is_dir():
        yield from filter(is_aggregate, [path])
    elif not (path / RUN).is_file() and ".unfinished" not in path.name:
        if records_file(path) or (path / AGGREGATE).is_file():
            yield path
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and (depth or child.is_file()):
                yield from _theirs(child, depth - 1)


def default_place(*paths: Path) -> Path:
    """For what is made from other people's results: the same for the same paths, and never inside one of them."""
    whole = [path.resolve() for path in paths]
    digest = hashlib.sha256(repr(whole).encode()).hexdigest()[:6]
    place = Path("runs", f"{point_folder(whole[0]).name}-{digest}")
    if any(place.resolve().is_relative_to(point_folder(path)) for path in whole):
        return Path(tempfile.mkdtemp(prefix="loadgen-"), place.name)
    return place


def point_folder(path: Path) -> Path:
    """InferenceX keeps a point's artifacts one folder down."""
    return path.parent if path.name == ARTIFACTS else path


def open_results(path: Path, found: FoundResults, out: Path, corpus: CorpusSource) -> OpenedResults:
    """Each of the harness's folders with records is converted, to the place in `out` that it has in `path`."""
    runs, aggregates = {run: run for run in found.ours}, list(found.aggregates)
    for run in map(Run, found.ours if aggregates else []):
        _take(aggregates, run.summary["conc"], run.summary["requests"]["ok"], run.summary["ttft_s"]["p90"])
    for source in found.recorded:
        runs[source] = out / point_folder(source.relative_to(path))
        if any(runs[source].resolve().is_relative_to(each.resolve()) for each in (*found.recorded, *found.summarized)):
            raise InputError(
                f"{runs[source]}: is in a folder of the harness, which is left as it is; choose another --out"
            )
        aggregate = _aggregate_of(HarnessSummary.read(source), aggregates)
        convert(source, runs[source], aggregate.gpus if aggregate else None, corpus)
    points = []
    for source in found.summarized:
        point = from_summary(summary := HarnessSummary.read(source))
        if aggregate := _aggregate_of(summary, aggregates):
            point = replace(aggregate, invalid_reasons=point.invalid_reasons or aggregate.invalid_reasons)
        points.append(point)
    return OpenedResults(runs, points + aggregates)


def run_folders(path: Path, out: Path, corpus: CorpusSource) -> dict[Path, Path]:
    """For a job that needs the records. Raises InputError if no point has any."""
    if runs := open_results(path, find_results(path), out, corpus).runs:
        return runs
    raise InputError(f"{path}: has figures but no {RECORDS}, so only `loadgen report` can show it")


def _aggregate_of(summary: HarnessSummary, aggregates: list[PublishedPoint]) -> PublishedPoint | None:
    if not aggregates or "conc" not in summary.options():
        return None
    point = from_summary(summary)
    return _take(aggregates, point.conc, point.successes, point.ttft_p90_s)


def _take(
    aggregates: list[PublishedPoint], conc: int, successes: int | None, ttft_p90_s: float | None
) -> PublishedPoint | None:
    """Removes the aggregate of a point. A job may write it anywhere and under any name, so its figures identify it."""
    for each in aggregates:
        alike = not (each.ttft_p90_s and ttft_p90_s) or math.isclose(
            each.ttft_p90_s, ttft_p90_s, abs_tol=1e-3, rel_tol=0.01
        )
        if alike and (each.conc, each.successes) == (conc, successes):
            aggregates.remove(each)
            return each
    return None
