"""What `run.json` holds. docs/formats.md describes the folder around it."""

from typing import Any, Literal, NotRequired, TypedDict

from loadgen.base.model import Json

LatencyFrom = Literal["due", "send"]


class CalibrationInfo(TypedDict):
    """How the built-in tokenizer was fitted to the server's counts."""

    scale: float
    error: float | None  # the share that was left; None if the fit failed


class TokenizerInfo(TypedDict):
    """The tokenizer that planned the prompts' lengths."""

    name: str
    digest: str | None
    calibration: CalibrationInfo | None


class TracesInfo(TypedDict):
    """The traces that were played."""

    name: str
    format: str
    count: int
    left_out: NotRequired[int]  # by --max-context-length and --max-traces; older folders lack it
    digest: str | None  # None until it has been computed, during the run


class SetupInfo(TypedDict, total=False):
    """What the preflight settled. A run that stopped before it has only `simulated`."""

    model: str
    simulated: bool
    predicted_from: list[str]  # the runs that the server model was fitted to
    context_window: int | None
    tokenizer: TokenizerInfo
    chat_template: str | None  # where it came from
    chat_template_digest: str | None
    chat_template_kwargs: Json
    merged_roles: bool
    template_overhead: dict[str, float]  # in tokens
    traces: TracesInfo
    latency_from: LatencyFrom


class HostInfo(TypedDict):
    """The machine of the coordinator."""

    name: str
    machine: str
    cores: int


class RunInfo(TypedDict):
    """The whole of `run.json`."""

    format: int
    created_ns: int
    versions: NotRequired[dict[str, str]]
    host: NotRequired[HostInfo]
    seed: NotRequired[int]
    gap_sample_share: NotRequired[float]
    corpus_digest: NotRequired[str | None]  # of the text of `--corpus`
    plan: Json  # `Plan.saved()`
    # The types of these two live in packages that rundir may not import.
    golden: NotRequired[Any]  # the fields of `golden.verify.Point`, or None
    servers: NotRequired[list[Any]]  # each an `engines.identity.Server`
    setup: NotRequired[SetupInfo]
