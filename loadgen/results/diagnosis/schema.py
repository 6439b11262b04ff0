"""The parts of `summary.json` that say where the time went."""

from typing import Literal, TypedDict

LimitCode = Literal[
    "client",
    "errors",
    "worker",
    "no_prefix_cache",
    "eviction",
    "routing",
    "queueing",
    "frontend",
    "prefill",
    "decode",
    "network",
    "transfer",
    "unknown",
    "none",
]


TtftPart = Literal["outside", "frontend", "queue", "prefill", "transfer"]


class StepTime(TypedDict):
    """The engines' time between a request's outputs, while about this many requests ran on a rank."""

    batch: int
    step_s: float
    steps: int


class SlowRequest(TypedDict):
    """One of the slowest successful requests."""

    request_id: str
    session: str
    trace: str
    stream: str
    turn: int
    sent_s: float  # from the start of the measurement
    ttft_s: float | None
    itl_s: float | None
    e2el_s: float | None
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    miss_cause: str | None  # of most of its uncached tokens; a key of `LostTokens`
    worker: str | None  # where only one can have served it


class Cause(TypedDict):
    """Something that kept the run from doing better."""

    code: LimitCode
    reason: str  # with its evidence
    cost_s: float | None  # of the mean request's latency
    remedy: str | None  # one thing to try


class LimitedBy(Cause):
    """The cause that weighs most, and the others."""

    others: list[Cause]
