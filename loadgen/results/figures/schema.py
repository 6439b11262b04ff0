"""The plain numbers of `summary.json`.

An unknown is None, never 0. A name that ends in `_s` is in seconds, and a share is between 0 and 1.
"""

from typing import Literal, NotRequired, TypedDict

Statistic = Literal["mean", "p50", "p75", "p90", "p95", "p99"]
CounterName = Literal[
    "prompt_tokens",
    "computed_tokens",
    "generated_tokens",
    "requests",
    "preemptions",
    "prefix_queries",
    "gpu_hits",
    "offload_hits",
    "transferred_tokens",
    "drafts",
    "draft_tokens",
    "accepted_tokens",
    "decode_steps",
]
GaugeName = Literal["running", "waiting", "deferred", "kv_usage", "host_kv_usage"]


# What the client saw


class Percentiles(TypedDict):
    """The statistics that a report shows of one quantity."""

    mean: float | None
    p50: float | None
    p75: float | None
    p90: float | None
    p95: float | None
    p99: float | None
    p90_ci: list[float] | None  # the ends of the P90's 95% interval; None under two sessions


class Distribution(Percentiles):
    """One quantity over the requests that show it."""

    std: float | None
    count: int


class Latency(Distribution):
    """A headline latency, with what each statistic would be at the least if nothing were left out."""

    at_least: dict[Statistic, float | None]


class ChunkGaps(TypedDict):
    """The time between a reply's chunks."""

    mean: float | None
    p50: float | None
    p75: float | None
    p90: float | None
    p95: float | None
    p99: float | None
    max: float | None
    count: int
    sampled_share: float | None  # of the replies, those whose gaps were counted: 1, but for runs of release 0.1.0
    stall_s: float  # a longer gap is a stall
    stalled_replies: int | None


class LaneTime(TypedDict):
    """Where the lanes' seconds went while requests were being sent. The parts add up to `total_s`."""

    total_s: float
    in_flight_s: float
    frozen_s: float  # in a request that fell silent and never succeeded
    connecting_s: float
    lost_s: float  # by the client: a turn was due and not sent, or a reply had ended and was not read
    waiting_s: float  # for another stream of the session
    thinking_s: float


class RequestCounts(TypedDict):
    """The measured requests by outcome, and what else was sent."""

    ok: int
    failed: int
    overflowed: int
    cancelled: int
    dropped: int
    unsent: int  # fell due, and had not left when sending stopped
    warmup: int  # requests before the measurement
    sessions: int  # that had a measured request


class ErrorCount(TypedDict):
    """The requests that ended in one kind of error."""

    kind: str
    count: int
    message: str  # the commonest
    first_s: float  # from the start of the measurement


class TokenRates(TypedDict):
    """Tokens a second, of successful requests."""

    input_tokens_per_s: float | None
    output_tokens_per_s: float | None
    total_tokens_per_s: float | None


class Throughput(TokenRates):
    """The rates of the whole deployment."""

    requests_per_s: float | None
    duration_s: float | None  # from the first send to the last end
    gpus: int | None
    per_gpu: TokenRates | None
    at_least: TokenRates  # with the time counted in which a frozen server ended nothing
    without_lost_time: TokenRates  # had the client lost none of the lanes' time


class TokenLengths(TypedDict):
    """The lengths that the server reported, and how they differ from the plan."""

    input: Distribution
    output: Distribution
    input_total: int
    output_total: int
    input_gap: float | None  # reported over planned prompt tokens, less one
    short_share: float | None  # of replies, those that were shorter than asked
    long_share: float | None  # those that were longer


class LostTokens(TypedDict):
    """The prompt tokens that missed the cache, by cause. docs/metrics.md gives the evidence for each."""

    first_sight: int
    reframed: int
    evicted: int
    other_worker: int
    caching_off: int
    unknown: int


class CacheFigures(TypedDict):
    """The ideal prefix-cache hit against the actual one."""

    ideal_hit: float | None  # a share of blocks
    ideal_hit_blocks: int
    total_blocks: int
    actual_hit: float | None  # a share of prompt tokens
    source: Literal["usage", "engines"] | None  # of the actual hit
    lost_tokens: LostTokens | None
    scattered: bool | None  # turns went to workers that did not hold their session
    foreign_share: float | None  # of prompt tokens, the hits that only other traffic explains
    usage_counts_transfers: bool  # `usage` calls KV cached that a prefill worker sent


class CorruptProbe(TypedDict):
    """A known answer that came back wrong."""

    size: int  # prompt tokens
    in_flight: int
    sample: str


class CanaryFigures(TypedDict):
    """Whether known answers stayed right under load."""

    status: Literal["healthy", "corrupt", "not checked"]
    probes: int
    largest_right: int | None  # prompt tokens, below the smallest wrong answer
    smallest_bad: CorruptProbe | None


# What the engines showed


class GaugeRange(TypedDict):
    """A gauge over the measured window."""

    mean: float
    max: float


class EngineCounters(TypedDict, total=False):
    """Increases over the measured window; docs/engines.md names their series. Only a rank leaves keys out."""

    prompt_tokens: float | None
    computed_tokens: float | None
    generated_tokens: float | None
    requests: float | None
    preemptions: float | None
    prefix_queries: float | None
    gpu_hits: float | None
    offload_hits: float | None
    transferred_tokens: float | None
    drafts: float | None
    draft_tokens: float | None
    accepted_tokens: float | None
    decode_steps: float | None


class EngineLoad(EngineCounters, total=False):
    """What one worker, or one of its data-parallel ranks, did."""

    running: GaugeRange | None
    waiting: GaugeRange | None
    deferred: GaugeRange | None  # those of the waiting whose KV is on its way, or waits for another worker
    kv_usage: GaugeRange | None
    host_kv_usage: GaugeRange | None
    hit_rate: float | None
    acceptance_length: float | None


class MetricsGap(TypedDict):
    """Scrapes that failed in a row. The times count from the start of the measurement."""

    from_s: float
    to_s: float
    cause: str  # of the last


class Room(TypedDict):
    """How a rank of a worker usually stood while requests were waiting for it."""

    running: float | None
    kv_usage: float | None
    full: Literal["kv", "batch"] | None  # what had no room for one more request


class WorkerFigures(EngineLoad):
    """One scraped metrics page."""

    url: str
    engine: str | None
    role: str | None
    role_inferred: bool
    samples: int
    gaps: list[MetricsGap]
    restarts: int
    mixed_processes: bool  # different processes answered in turn, so its counters give no figure
    ttft_s: float | None  # the mean, by the engine's own clock
    prompt_s: float | None  # the mean time in its queue and in prefill
    step_s: float | None  # the mean time between a request's outputs
    step_batch: float | None  # the requests of a rank in the mean step
    step_slope_s: float | None  # what one more request adds to a step; None if the batch hardly varied
    transfer_bytes_per_s: float | None  # of KV, within one transfer
    room: Room | None  # None if no request was seen to wait
    rank_count: int  # also where the page adds the ranks up
    capacity_tokens: int | None  # of one rank's KV cache
    host_capacity_tokens: int | None
    prefix_caching: bool | None
    ranks: dict[str, EngineLoad]


class EngineTotals(EngineCounters):
    """The counters of all workers, with nothing counted twice."""

    hit_rate: float | None


class Imbalance(TypedDict):
    """The busiest one's load over the mean, among those of one role: 1 is even."""

    workers: float | None
    ranks: float | None


class CrossCheck(TypedDict):
    """One count of tokens, by the engines and by the client."""

    engines: float
    client: float
    unfinished_at_most: float  # what the engines may have counted of requests that did not end well
    verdict: Literal["agree", "more", "fewer"]  # of the engines' count


class EngineFigures(TypedDict):
    """The engines' side of a run."""

    workers: list[WorkerFigures]
    totals: EngineTotals
    missing: dict[str, str]  # for each unknown total, why
    roles: dict[str, dict[str, float]]  # the counters, summed by role
    imbalance: Imbalance
    cross_check: dict[str, CrossCheck]  # by counter


class GoldenInfo(TypedDict):
    """The point of a golden curve that the run was held to."""

    curve: str
    thinking: str
    k: int
    length: float
    provisional: bool


class WorkerAcceptance(TypedDict):
    """One worker's acceptance length. It is judged only against a golden point."""

    url: str
    measured: float | None
    drafts: float | None
    status: NotRequired[str]
    reason: NotRequired[str]
    tolerance: NotRequired[float | None]


class AcceptanceFigures(TypedDict):
    """The measured acceptance length against the golden one."""

    golden: GoldenInfo | None
    measured: float | None
    status: str | None  # verified, mismatch or not verified; None without a golden point
    reason: str | None
    workers: list[WorkerAcceptance]
    tokens_per_chunk: float | None  # the client's hint at the acceptance length


class PowerGap(TypedDict):
    """A time of the measured window in which a meter, or one of its GPUs, gave no reading."""

    meter: str
    from_s: float
    to_s: float
    cause: str | None


class Power(TypedDict):
    """The GPUs' power from the first send to the last end. Its figures are None if too much of that is gaps."""

    gpus: int
    covered: float  # the share of the window that has readings, for the GPU that has least
    gaps: list[PowerGap]
    watts: float | None  # of all the GPUs
    watts_per_gpu: float | None
    joules: float | None
    joules_per_request: float | None
    joules_per_token: float | None  # input and output
    joules_per_output_token: float | None
    tokens_per_s_per_mw: float | None  # input and output


class Cost(TypedDict):
    """In the currency of `--gpu-price`."""

    per_hour: float
    per_million_tokens: float | None  # input and output
    per_million_output_tokens: float | None
    per_agent_hour: float | None  # of one lane; None in an open loop
