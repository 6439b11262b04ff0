"""Runs of one workload at one load, in the order in which they were made, and where their figures changed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.results.comparison.compare import RUN_TO_RUN
from loadgen.results.comparison.explain import changed_settings
from loadgen.results.comparison.sweep_schema import HistoryFigure, RunHistory, Shift, SweepPoint
from loadgen.results.comparison.workload import SAMPLE_OPTIONS, workload_of
from loadgen.results.folder.table import Floats
from loadgen.results.run import Run

FIGURES: tuple[HistoryFigure, ...] = ("ttft_p90_s", "itl_p90_s", "e2el_p90_s", "throughput")
LEAST_RUNS, ALPHA = 3, 0.05
USUAL_WEIGHT = 2  # The usual spread between runs counts as this many runs' worth of evidence.
MEDIAN_STEP = 0.6745 * math.sqrt(2)  # the median distance between two normal draws, in standard deviations


def histories(runs: Sequence[Run], points: Sequence[SweepPoint]) -> list[RunHistory]:
    """Of the valid, measured runs. A run's point is the one with its folder."""
    positions = {point["folder"]: at for at, point in enumerate(points)}
    groups: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.folder.info.created_ns):
        if run.valid and not run.summary["predicted"]:
            workload = {name: value for name, value in workload_of(run).items() if name not in SAMPLE_OPTIONS}
            groups.setdefault(str((run.load, run.summary["throughput"]["gpus"], workload)), []).append(run)
    found = []
    for group in (group for group in groups.values() if len(group) >= LEAST_RUNS):
        own = [positions[str(run.path)] for run in group]
        dates = [datetime.fromtimestamp(run.folder.info.created_ns / NS_PER_S, UTC) for run in group]
        shifts = [shift for figure in FIGURES for shift in _shifts(figure, group, [points[at] for at in own])]
        found.append(RunHistory(points=own, dates=[f"{date:%Y-%m-%d %H:%M:%S}" for date in dates], shifts=shifts))
    return found


def _shifts(figure: HistoryFigure, runs: list[Run], points: list[SweepPoint]) -> Iterator[Shift]:
    if not all(values := [point[figure] for point in points]):
        return
    logs = np.log(np.array(values, float))
    cuts = [0, *change_points(logs, ALPHA / len(FIGURES)), len(logs)]
    levels = [logs[first:end].mean() for first, end in itertools.pairwise(cuts)]
    for at, (before, after) in zip(cuts[1:], itertools.pairwise(levels), strict=False):
        settings = changed_settings(runs[at - 1].summary, runs[at].summary)
        yield Shift(figure=figure, at=at, change=math.expm1(after - before), settings=settings)


def change_points(logs: Floats, alpha: float) -> list[int]:
    """Where the level shifts, by binary segmentation. A steady series has one with a chance of about `alpha`.

    The noise is taken from the median step between neighbours, which a few shifts do not move.
    """
    from scipy.special import stdtrit  # It is slow to import.

    seen, weight = float(np.median(abs(np.diff(logs)))) / MEDIAN_STEP, (len(logs) - 1) / 2
    spread = math.sqrt((USUAL_WEIGHT * RUN_TO_RUN**2 + weight * seen**2) / (USUAL_WEIGHT + weight))
    limit = -spread * float(stdtrit(USUAL_WEIGHT + weight, alpha / (len(logs) - 1) / 2))

    def split(first: int, end: int) -> list[int]:
        scores = {
            at: abs(logs[first:at].mean() - logs[at:end].mean()) / math.sqrt(1 / (at - first) + 1 / (end - at))
            for at in range(first + 1, end)
        }
        at = max(scores, key=scores.__getitem__, default=None)
        return [] if at is None or scores[at] <= limit else [*split(first, at), at, *split(at, end)]

    return split(0, len(logs))
