"""One line each of `events.jsonl`, a shard's `audit.jsonl`, and `power.jsonl`."""

from typing import Literal, NotRequired, TypedDict

from loadgen.base.reasons import Code

EventKind = Literal["warmup", "measure", "stop", "end", "warning", "flush", "canary", "profiler"]


class Contents(TypedDict):
    """What a folder held when its run ended, so that a partial copy can be told from a whole one."""

    records: dict[str, int]  # by the number of the shard
    events: int  # before the end
    metrics_bytes: int


class RunEvent(TypedDict):
    """Something that happened in a run. Its kind decides which further keys it has."""

    event: EventKind
    ns: int
    # warmup
    shards: NotRequired[list[str]]
    # stop
    code: NotRequired[Code]  # a later release may have written one that this one lacks
    reason: NotRequired[str]
    # end
    contents: NotRequired[Contents]
    gaps: NotRequired[list[tuple[int, int]]]  # of a rehearsal, which has no `AuditLine` to hold them
    # warning, profiler
    text: NotRequired[str]
    # flush
    url: NotRequired[str]
    emptied: NotRequired[bool]
    # canary
    verdict: NotRequired[str]
    size: NotRequired[int]
    in_flight: NotRequired[int]
    sample: NotRequired[str]


class AuditLine(TypedDict):
    """A shard's account of itself. The lags and stalls are those since its previous line."""

    ns: int
    anchor_ns: int
    tick_ns: int  # the time between two checks of the event loop
    cpu_s: float  # since the process began
    peak_bytes: int
    lag_us: list[tuple[int, int]]  # a lag, and how many checks were that late
    stalls: list[tuple[int, int]]  # the start and the length, in ns
    gaps: NotRequired[list[tuple[int, int]]]  # a bucket of gaps between chunks, and how many fell in it


class PowerLine(TypedDict):
    """One reading of a meter."""

    ns: int
    meter: str
    watts: dict[str, float | None]  # by GPU index
    gap: NotRequired[str]  # why it has no reading
