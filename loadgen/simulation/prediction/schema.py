"""The shape of `prediction.json`."""

from typing import Literal, TypedDict

PredictedName = Literal[
    "ttft_p90_s", "itl_p90_s", "e2el_p90_s", "output_tokens_per_s", "total_tokens_per_s", "cache_hit"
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
    slo_passed: bool | None


class Capacity(TypedDict):
    """How many agents hold the SLO."""

    agents: int  # 0 if one does not
    low: int
    high: int
    at_search_limit: bool
    worth_measuring: list[int]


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
    capacity: Capacity | None  # with an SLO
    warnings: list[str]
