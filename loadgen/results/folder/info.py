"""What `run.json` holds, as types, and the one place where its older forms are brought up to date."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from loadgen.base.errors import InputError
from loadgen.base.files import MB, parse_json, read_text
from loadgen.base.model import Json
from loadgen.engines.identity import Server
from loadgen.golden.verify import Point
from loadgen.plan.options import Plan
from loadgen.plan.shape import LatencyFrom, LoadShape

FORMAT = 1
RUN = "run.json"
LATEST_CORPUS_TRACES = 393


@dataclass(frozen=True)
class CalibrationInfo:
    """How the built-in tokenizer was fitted to the server's counts."""

    scale: float
    error: float | None  # the share that was left; None if the fit failed


@dataclass(frozen=True)
class TokenizerInfo:
    """The tokenizer that planned the prompts' lengths."""

    name: str = "none"
    digest: str | None = None
    calibration: CalibrationInfo | None = None


@dataclass(frozen=True)
class TracesInfo:
    """The traces that were played."""

    name: str = ""
    format: str = "weka"
    count: int | None = None
    left_out: int = 0  # by --max-context-length and --max-traces
    digest: str | None = None  # None until it has been computed, during the run
    sources: tuple[str, ...] = ()  # of a mix, as its records name them


@dataclass(frozen=True)
class ImportInfo:
    """The output of the AgentX harness from which a run was made."""

    folder: str
    version: str
    options: list[str]  # those of the plan that it stated; the others are unknown, and stand at their defaults
    outcomes: list[str]  # those that it counted


@dataclass(frozen=True)
class RankPinning:
    """How `--affinity rank` names a data-parallel rank."""

    ranks: int = 1
    in_body: bool = False  # ATOM reads no header for it


@dataclass(frozen=True)
class BodyInfo:
    """What shaped the bodies beside the plan and the files, so that `resend` can write them again."""

    only_max_tokens: bool = False
    no_system: bool = False
    dropped_bos: str = ""
    tool_costs: tuple[int, ...] = ()  # of the definitions without and with a system message, and then of each call
    template_time: str | None = None  # what the chat template took for now


@dataclass(frozen=True)
class SetupInfo:
    """What the preflight settled. A run that stopped before it knows only whether it was simulated."""

    model: str | None = None
    simulated: bool = False
    predicted_from: list[str] | None = None  # the runs that the server model was fitted to
    imported: ImportInfo | None = None
    context_window: int | None = None
    tokenizer: TokenizerInfo | None = None
    chat_template: str | None = None  # where it came from
    chat_template_digest: str | None = None
    chat_template_kwargs: Json = field(default_factory=dict)
    merged_roles: bool = False
    template_overhead: dict[str, float] = field(default_factory=dict)  # in tokens
    traces: TracesInfo | None = None
    latency_from: LatencyFrom = "send"


@dataclass(frozen=True)
class HostInfo:
    """The machine of the coordinator."""

    name: str
    machine: str
    cores: int


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """The whole of `run.json`."""

    format: int = FORMAT
    created_ns: int
    versions: dict[str, str] = field(default_factory=dict)
    host: HostInfo | None = None  # a run on the virtual clock has none
    gap_sample_share: float = 1.0  # Release 0.1.0 took the gaps of only this share of the replies.
    corpus_digest: str | None = None  # of the text of `--corpus`
    plan: Plan
    golden: Point | None = None
    bodies: BodyInfo | None = None  # Release 0.1.0 did not store it.
    pinning: RankPinning = field(default_factory=RankPinning)
    servers: list[Server] = field(default_factory=list)
    setup: SetupInfo = field(default_factory=SetupInfo)

    @property
    def shape(self) -> LoadShape:
        return LoadShape.of(self.plan, arrival_log=self.setup.latency_from == "due")

    def stored(self) -> Json:
        """With no key in it."""
        data: Json = msgspec.to_builtins(self)
        return data | {
            "seed": self.plan.seed,
            "plan": self.plan.saved(),
            "golden": self.golden and self.golden._asdict(),
        }


def read_info(folder: Path) -> RunInfo:
    file = folder / RUN
    if not file.is_file():
        raise InputError(f"{folder}: not a run folder (it has no {RUN})")
    data = parse_json(read_text(file, 64 * MB), str(file))
    if not isinstance(data, dict) or not isinstance(data.get("format"), int) or "plan" not in data:
        raise InputError(f"{file}: not loadgen's: 'format' or 'plan' is missing")
    if data["format"] > FORMAT:
        raise InputError(f"{folder}: has format {data['format']}, from a newer loadgen; upgrade to read it")
    if not isinstance(data["plan"], dict):
        raise InputError(f"{file}: not loadgen's: 'plan' is not an object")
    try:
        return msgspec.convert(_with_tuples(_migrated(data)), RunInfo)
    except (msgspec.ValidationError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: a field is missing or wrong ({error})") from None


def _migrated(data: Json) -> Json:
    """A field that was added since a run was stored reads as its default. These few need more than that."""
    plan, traces = data["plan"], data.get("setup", {}).get("traces")
    if traces and "left_out" not in traces and "count" in traces:
        # Only the published corpus is judged by how much of it was left out, so that one's size is taken.
        narrowed = plan.get("max_context_length") is not None or plan.get("max_traces") == traces["count"]
        traces["left_out"] = max(0, LATEST_CORPUS_TRACES - traces["count"]) if narrowed else 0
    return data


def _with_tuples(data: Json) -> Json:
    """Named tuples are stored as objects, and msgspec takes them as lists."""
    data["plan"]["slo"] = [[each["metric"], each["statistic"], each["limit_s"]] for each in data["plan"].get("slo", ())]
    if golden := data.get("golden"):
        data["golden"] = [(Point._field_defaults | golden)[name] for name in Point._fields]
    return data
