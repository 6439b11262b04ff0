"""The parts of `summary.json` that judge a run."""

from typing import Literal, TypedDict

from loadgen.results.figures.schema import Distribution

UnofficialCode = Literal[
    "short", "simulated", "corpus", "rules_changed", "failures", "output_lengths", "prompt_lengths"
]


class LoopLag(TypedDict):
    """How late the shards' event loops ran."""

    p50: float | None
    p90: float | None
    p99: float | None
    max: float | None


class SendLateness(Distribution):
    """How long after they were due the requests left, by the client's own fault."""

    max: float | None


class ClientAudit(TypedDict):
    """The client's own error and cost."""

    shards: int
    loop_lag_s: LoopLag
    send_lateness_s: SendLateness
    cpu_s: float | None  # of all shards
    cpu_share: float | None  # of one core, in the busiest shard
    peak_bytes: int | None  # of the largest shard
    resent: int
    coarse_ends: int  # replies that ended within a batch, which only a run of release 0.1.0 has
    kernel_stamped: float | None  # the share of replies whose first token has the kernel's time
    merged: float | None  # the share whose first token was read together with later data, and may have come sooner
    p90_moved_s: dict[str, float | None]  # by metric, the most that the client's delays can have moved it
    starved: str | None  # why the latencies cannot be trusted


class ObjectiveResult(TypedDict):
    """One objective of `--slo` against its statistic."""

    name: str  # such as ttft.p90
    limit_s: float
    value_s: float | None
    at_least_s: float | None
    passed: bool


class Goodput(TypedDict):
    """The requests that each kept every limit."""

    share: float | None  # of those that succeeded, failed, or had passed a limit unfinished
    requests_per_s: float | None
    output_tokens_per_s: float | None


class ServiceLevel(TypedDict):
    """The result of `--slo`."""

    passed: bool
    objectives: list[ObjectiveResult]
    goodput: Goodput
