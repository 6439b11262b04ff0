"""The shape of `sweep.json`, and of a point that comes to it without a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from loadgen.results.comparison.schema import ChangedSetting
from loadgen.results.diagnosis.schema import LimitCode

HistoryFigure = Literal["ttft_p90_s", "itl_p90_s", "e2el_p90_s", "throughput"]


@dataclass(frozen=True, kw_only=True)
class PublishedPoint:
    """The figures that another tool gave for a run whose records we do not have."""

    path: Path
    model: str | None
    corpus: str | None
    conc: int
    successes: int | None
    invalid_reasons: list[str]
    official: bool
    simulated: bool
    ttft_p90_s: float | None
    itl_p90_s: float | None
    e2el_p90_s: float | None
    interactivity_p90: float | None
    output_tokens_per_s: float | None
    total_tokens_per_s: float | None
    e2e_interactivity_p90: float | None = None
    gpus: int | None = None
    cache_hit: float | None = None
    watts: float | None = None


class SweepPoint(TypedDict):
    """One run of a sweep, and one row of `sweep.csv`."""

    sweep: str
    folder: str
    model: str | None
    conc: int
    rate: float | None
    valid: bool
    official: bool
    simulated: bool
    predicted: bool
    invalid_reasons: str  # the codes, separated by spaces
    ttft_p90_s: float | None
    itl_p90_s: float | None
    e2el_p90_s: float | None
    interactivity_p90: float | None
    output_tokens_per_s: float | None
    total_tokens_per_s: float | None
    gpus: int | None
    cache_hit: float | None
    limited_by: LimitCode
    slo_passed: bool | None
    throughput: float | None  # total tokens a second; per GPU if the sweep says so
    on_e2el_frontier: bool
    on_interactivity_frontier: bool
    watts: float | None
    tokens_per_s_per_mw: float | None
    cost_per_million_tokens: float | None
    cost_per_agent_hour: float | None
    e2e_interactivity_p90: float | None  # 1 / P90 of (E2EL / output tokens)
    on_e2e_interactivity_frontier: bool
    gated: bool  # on the E2EL or the interactivity frontier but not on that one, so InferenceX's policy would drop it
    published: bool  # it has no records, and `folder` is where its figures were read


class Frontier(TypedDict):
    """The runs that no other beats in both throughput and latency."""

    points: list[int]  # positions in the sweep's points, by rising latency
    suggested_conc: list[int]  # to run next, if it has too few points
    suggested_by_sweep: dict[str, list[int]]  # the same, each under the config to run it on


class Shift(TypedDict):
    """A change in a figure's level that the spread between runs does not explain."""

    figure: HistoryFigure
    at: int  # the position, within its history, of the first run at the new level
    change: float  # the new level over the one before, less one
    settings: list[ChangedSetting]  # what the engines said differently of themselves in that run and the one before


class RunHistory(TypedDict):
    """Runs of one workload, at one load and on as many GPUs, from the earliest."""

    points: list[int]  # positions in the sweep's points
    dates: list[str]  # in UTC
    shifts: list[Shift]


class SweepSummary(TypedDict):
    """`sweep.json`."""

    format: int
    simulated: bool
    predicted: bool  # every point is; otherwise the predicted ones are on no frontier
    per_gpu: bool  # every run has --gpus
    e2el_frontier: Frontier
    interactivity_frontier: Frontier
    e2e_interactivity_frontier: Frontier
    power_frontier: Frontier  # of tokens a second per megawatt against E2EL
    cheapest: int | None  # the position of the valid point that holds its SLO, and whose tokens cost least
    history: list[RunHistory]
    warnings: list[str]
    points: list[SweepPoint]
