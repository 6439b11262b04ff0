"""The parts of `summary.json` that say where the time went."""

from typing import Literal, TypedDict

LimitCode = Literal[
    "client",
    "errors",
    "worker",
    "no_prefix_cache",
    "eviction",
    "routing",
    "backlog",
    "router",
    "queueing",
    "kv_full",
    "decode_queue",
    "first_step",
    "frontend",
    "prefill",
    "decode",
    "network",
    "transfer",
    "unknown",
    "none",
]


TtftPart = Literal[
    "backlog",
    "outside",
    "router",
    "frontend",
    "queue",
    "prefill",
    "decode_frontend",
    "transfer",
    "decode_queue",
    "first_step",
    "unplaced",
]
"""In the order in which a request passes them. docs/diagnosis.md says what each is."""


class StepTime(TypedDict):
    """The engines' time between a request's outputs, while about this many requests ran on a rank."""

    batch: int
    step_s: float
    steps: int


class SlowRequest(TypedDict):
    """One of the slowest successful requests."""

    request_id: str
    traceparent: str | None  # the header, by which the engines' spans are found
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


class Outage(TypedDict):
    """A worker's death or restart. Times count from the start of the measurement."""

    url: str
    role: str | None
    at_s: float
    back_s: float | None  # when it answered again
    restarted: bool  # a new process did
    lost_requests: int
    recovery_s: float | None  # from the death until latency was as before; None if that was not seen
    prefilled_again_tokens: int | None  # None unless the server counts cached tokens for each request


class Cause(TypedDict):
    """Something that kept the run from doing better."""

    code: LimitCode
    reason: str  # with its evidence
    cost_s: float | None  # of the mean request's latency
    remedy: str | None  # one thing to try
    ab_command: str | None  # tests the remedy, if loadgen started the server and flags can apply it


class LimitedBy(Cause):
    """The cause that weighs most, and the others."""

    others: list[Cause]
