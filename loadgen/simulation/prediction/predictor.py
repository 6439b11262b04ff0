"""Predicted runs on a fitted server, and how far each figure may be off."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadgen.base.model import Json
from loadgen.load.schedule.virtual import MakePlayer
from loadgen.plan.options import Plan
from loadgen.results.run import Run
from loadgen.results.schema import Summary
from loadgen.simulation.prediction.fit import Fit
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.prediction.schema import PredictedFigure, PredictedName
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus

MODEL_ERROR, GAP_ERROR, HIT_ERROR = 0.08, 0.25, 0.015
"""One standard deviation of what the fit's doubt and chance do not explain. docs/predict.md has the measured errors."""
DEVIATIONS = 1.8  # on each side of a range
RANGE_REQUESTS, LEAST_VARIANTS = 8000, 3  # A short run is played on more variants of the fit than a long one.
P90S: tuple[PredictedName, ...] = ("ttft_p90_s", "itl_p90_s", "e2el_p90_s")

OwnErrors = dict[str, dict[str, float | None]]
Changes = Json
"""Fields of `Settings` that differ from the fitted server's."""


class Load(NamedTuple):
    """What is played. Without `players`, the plan says how sessions start."""

    plan: Plan
    corpus: Corpus
    players: Sequence[MakePlayer] | None = None
    settle_s: float = 0.0  # of the plan's duration, which is not measured


class Played(NamedTuple):
    """A predicted run, in a scratch folder."""

    load: Load
    changes: Changes
    run: Run
    ttft_split_s: dict[str, float]

    @property
    def summary(self) -> Summary:
        return self.run.summary


def figures_of(summary: Summary) -> dict[PredictedName, float | None]:
    return {
        "ttft_p90_s": summary["ttft_s"]["p90"],
        "itl_p90_s": summary["itl_s"]["p90"],
        "e2el_p90_s": summary["e2el_s"]["p90"],
        "gap_p99_s": summary["chunk_gap_s"]["p99"],
        "gap_max_s": summary["chunk_gap_s"]["max"],
        "output_tokens_per_s": summary["throughput"]["output_tokens_per_s"],
        "total_tokens_per_s": summary["throughput"]["total_tokens_per_s"],
        "cache_hit": summary["cache"]["actual_hit"],
    }


class Predictor:
    """Plays any load against the fitted server, or against one that differs from it."""

    def __init__(
        self, server: Settings, fitted: Fit, own_errors: OwnErrors, scratch: Path, progress: Callable[[str], None]
    ) -> None:
        self.progress = progress
        self._server, self._speeds, self._own_errors = server, [fitted.best, *fitted.variants], own_errors
        self._folders = (scratch / str(number) for number in itertools.count())

    def server(self, changes: Changes, variant: int = 0) -> Settings:
        """Variant 0 is the best fit. Each of the others also has its own luck in routing."""
        return replace(replace(self._speeds[variant].applied_to(self._server), seed=variant), **changes)

    def play(self, load: Load, changes: Changes, variant: int = 0) -> Played:
        folder, server = next(self._folders), self.server(changes, variant)
        split = rehearse(load.plan, load.corpus, server, folder, load.players, list(self._own_errors), load.settle_s)
        return Played(load, changes, Run(folder), split)

    def variants_for(self, played: Played) -> range:
        afforded = RANGE_REQUESTS // max(1, len(played.run.folder.table))
        return range(min(len(self._speeds), 1 + max(LEAST_VARIANTS, afforded)))

    def _model_error(self, metric: str) -> float:
        own = max(abs(math.log1p(errors.get(metric) or 0)) for errors in self._own_errors.values())
        return max(GAP_ERROR if metric == "gap" else MODEL_ERROR, own / 2)

    def figures(
        self, played: Played, variants: list[Played], measured: Summary | None = None
    ) -> dict[PredictedName, PredictedFigure]:
        others, truth = [figures_of(each.summary) for each in variants], figures_of(measured) if measured else {}
        figures = {}
        for name, value in figures_of(played.summary).items():
            figure = figures[name] = PredictedFigure(value=value, low=None, high=None, measured=None, error=None)
            if value is None:
                continue
            values = [other for each in others if (other := each[name]) is not None]
            real = figure["measured"] = truth.get(name)
            if name == "cache_hit":
                margin = DEVIATIONS * math.hypot(_deviation(values), HIT_ERROR)
                figure["low"], figure["high"] = max(0, value - margin), min(1, value + margin)
                figure["error"] = None if real is None else value - real
            else:
                factor = doubt_of(values, self._model_error(name.partition("_")[0]))
                figure["low"], figure["high"] = value / factor, value * factor
                figure["error"] = value / real - 1 if real else None
        return figures


def most_typical(variants: list[Played]) -> Played:
    """A short run turns on chance, so the best guess is the one whose figures lie nearest to the medians of all."""
    figures = [figures_of(each.summary) for each in variants]
    p90s = np.log([[each[name] or 1 for name in P90S] for each in figures]) / MODEL_ERROR
    longest = np.log([each["gap_max_s"] or 1 for each in figures]) / GAP_ERROR
    scores = np.column_stack([p90s, longest, [(each["cache_hit"] or 0) / HIT_ERROR for each in figures]])
    return variants[int(((scores - np.median(scores, axis=0)) ** 2).sum(axis=1).argmin())]


def doubt_of(values: Sequence[float], model_error: float) -> float:
    """The factor by which a figure may be off, given its value in each variant."""
    return math.exp(DEVIATIONS * math.hypot(_deviation([math.log(x) for x in values if x > 0]), model_error))


def _deviation(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
