"""The shape of `summary.json`. At run time it is a plain dict, and each subject's `schema.py` types its own parts."""

from typing import TypedDict

from loadgen.base.reasons import Code
from loadgen.engines.identity import Server
from loadgen.plan.shape import LatencyFrom
from loadgen.results.diagnosis.schema import LimitedBy, Outage, SlowRequest, StepTime, TtftPart
from loadgen.results.figures.schema import (
    AcceptanceFigures,
    CacheFigures,
    CanaryFigures,
    ChunkGaps,
    Cost,
    Distribution,
    EngineFigures,
    ErrorCount,
    LaneTime,
    Latency,
    Percentiles,
    Power,
    RequestCounts,
    Throughput,
    TokenLengths,
    TokenRates,
)
from loadgen.results.verdict.schema import ClientAudit, ServiceLevel, UnofficialCode


class RunFigures(TypedDict):
    """What a run measured. Latencies and rates are those of the measured requests that succeeded."""

    simulated: bool
    predicted: bool  # by `loadgen predict`; it is then simulated too
    model: str | None
    servers: list[Server]
    conc: int
    rate: float | None
    measured_s: float  # how long requests were being sent
    latency_from: LatencyFrom
    ttft_s: Latency
    itl_s: Latency
    e2el_s: Latency
    full_response_itl_s: Distribution
    chunk_gap_s: ChunkGaps
    ttft_split_s: dict[TtftPart, float | None] | None  # the parts of the mean; one that no engine shows is None
    prefill_tokens_per_s: float | None  # uncached tokens over the time that their requests were in prefill
    step_time: list[StepTime]  # by rising batch size
    interactivity: Percentiles  # tokens a second: one over each statistic of ITL
    e2e_interactivity: Percentiles  # the same, of E2EL over output tokens
    requests: RequestCounts
    errors: list[ErrorCount]  # the commonest first
    lane_time: LaneTime | None  # None in an open loop
    throughput: Throughput
    power: Power | None
    cost: Cost | None
    tokens: TokenLengths
    cache: CacheFigures
    acceptance: AcceptanceFigures
    engines: EngineFigures
    outages: list[Outage]  # in the order of time
    client: ClientAudit
    slowest: dict[str, list[SlowRequest]]  # by metric, the slowest first
    canary: CanaryFigures | None
    slo: ServiceLevel | None


class SourceFigures(TypedDict):
    """The figures of one source of a mix. Those of the engines, the client and power belong to the whole run."""

    name: str
    ttft_s: Latency
    itl_s: Latency
    e2el_s: Latency
    full_response_itl_s: Distribution
    longest_gap_s: float | None
    interactivity: Percentiles
    e2e_interactivity: Percentiles
    requests: RequestCounts
    errors: list[ErrorCount]
    requests_per_s: float | None  # like all its rates, over the time of the whole run, so that the sources add up
    throughput: TokenRates
    tokens: TokenLengths
    ideal_hit: float | None
    actual_hit: float | None  # None unless the server counts cached tokens for each request
    slo: ServiceLevel | None  # without percentiles of gaps, which are not kept by request


class Summary(RunFigures):
    """`summary.json`: the verdicts on a run, and then its figures."""

    format: int
    valid: bool
    invalid_reasons: list[Code]  # a folder of a later release may hold one that this one lacks
    invalid_explanations: dict[Code, str]
    official: bool
    unofficial_reasons: list[UnofficialCode]
    unofficial_explanations: dict[UnofficialCode, str]
    limited_by: LimitedBy
    warnings: list[str]
    sources: list[SourceFigures]  # empty unless the run is a mix
