"""The shape of a comparison."""

from typing import Literal, TypedDict

from loadgen.engines.identity import SettingValue
from loadgen.results.diagnosis.schema import Cause
from loadgen.results.figures.schema import Statistic

ComparisonVerdict = Literal["worse", "better", "within noise", "unknown"]


class ComparisonRow(TypedDict):
    """One figure of B against the same of A."""

    metric: str  # a latency, or throughput
    statistic: Statistic | None  # None for throughput
    a: float | None
    b: float | None
    change: float | None  # B over A, less one
    interval: list[float] | None  # the ends of the change's 95% interval
    verdict: ComparisonVerdict


class OutcomeRow(TypedDict):
    """The share of B's measured requests that ended badly in one way, against A's."""

    outcome: str  # failed, overflowed, cancelled or unsent
    a: float
    b: float
    difference: float  # B less A
    interval: list[float]  # the ends of the difference's 95% interval
    verdict: ComparisonVerdict


class EvidenceRow(TypedDict):
    """A figure that helps to explain a difference, and has no verdict of its own."""

    name: str
    unit: Literal["s", "share", "number"]
    a: float | None
    b: float | None


class ChangedSetting(TypedDict):
    """Something that the engines of the two sides say differently of themselves."""

    name: str
    a: SettingValue | None
    b: SettingValue | None


class Explanation(TypedDict):
    """Why one side is slower."""

    sentence: str
    causes: list[Cause]  # what the slower side loses its time to, the largest first
    evidence: list[EvidenceRow]
    settings: list[ChangedSetting]


class ComparisonPoint(TypedDict):
    """B against A at one load."""

    load: float | None
    verdict: ComparisonVerdict  # from the P90s, the throughput and the outcomes
    method: str  # where the intervals come from
    rows: list[ComparisonRow]
    outcomes: list[OutcomeRow]  # those that both sides record, and that either had
    explanation: Explanation | None


class Comparison(TypedDict):
    """Whether B differs from A by more than noise."""

    simulated: bool
    predicted: bool
    verdict: ComparisonVerdict
    invalid: bool  # a run of either side is
    warnings: list[str]
    points: list[ComparisonPoint]


class GatedComparison(Comparison):
    """What `loadgen compare --json` prints."""

    gate_failures: list[str]  # empty without --fail-over
    gate_doubts: list[str]  # figures that are over its limit, but perhaps by chance
