"""The shape of `prediction.json`."""

from typing import Literal, TypedDict

from loadgen.results.verdict.schema import ObjectiveResult

PredictedName = Literal[
    "ttft_p90_s",
    "itl_p90_s",
    "e2el_p90_s",
    "gap_p99_s",
    "gap_max_s",
    "output_tokens_per_s",
    "total_tokens_per_s",
    "cache_hit",
]


class FittedParameter(TypedDict):
    """One figure of the server's speed, under the name of its flag in `loadgen sim`."""

    name: str
    value: float
    unit: str
    factor: float  # it is known to within this factor
    evidence: bool  # False if the runs do not show it


class PredictedFigure(TypedDict):
    """A prediction with its range."""

    value: float | None
    low: float | None
    high: float | None
    measured: float | None  # with --like
    error: float | None  # the value over the measured one, less one; for the cache hit, their difference


class PredictedPoint(TypedDict):
    """One predicted run."""

    conc: int
    folder: str
    figures: dict[PredictedName, PredictedFigure]
    ttft_split_s: dict[str, float]  # the parts of the mean, as a summary names them
    slo_passed: bool | None


class Capacity(TypedDict):
    """How many agents hold the SLO."""

    agents: int  # 0 if one does not
    low: int
    high: int
    at_search_limit: bool
    worth_measuring: list[int]


class Bottleneck(TypedDict):
    """Why fewer workers would not do."""

    objective: str  # the first to fail
    code: str  # cache, routing, decode, or a part of TTFT
    reason: str


class SizedServer(TypedDict):
    """The fewest workers of one kind that hold the SLO."""

    name: str  # as --alternative gave it; empty for the server that was asked about
    workers: int | None  # None if no number of them holds it
    prefill_workers: int  # among them
    gpus: int | None
    sessions_at_once: float  # the agents; under a rate, their mean number
    cost_per_hour: float | None
    cost_per_agent_hour: float | None
    objectives: list[ObjectiveResult]  # as predicted for these workers, or else for the most that were tried
    limited_by: Bottleneck


class Sizing(SizedServer):
    """The answer to --agents or --rate."""

    agents: int | None
    rate: float | None
    low: int | None  # the range of the workers
    high: int | None
    played_workers: int  # in the slice that `points` holds
    confirm: str | None  # the command of the real run that would confirm it
    alternatives: list[SizedServer]


class Prediction(TypedDict):
    """`prediction.json`."""

    format: int
    predicted: bool
    folder: str
    parameters: list[FittedParameter]
    server: dict[str, float | str | None]  # the sizes that the predictions are for
    own_errors: dict[
        str, dict[str, float | None]
    ]  # by fitted run and latency: the model's P90 over the run's, less one
    points: list[PredictedPoint]
    capacity: Capacity | None  # with an SLO alone
    workers: int | None  # the sizing's answer
    sizing: Sizing | None
    warnings: list[str]
