"""What a shard is told at the start of a run."""

from dataclasses import dataclass, field
from pathlib import Path

from loadgen.load.schedule.admission import Share
from loadgen.plan.options import Plan
from loadgen.results.folder.info import RankPinning
from loadgen.workload.prompt.bodies import Bodies


@dataclass(frozen=True)
class Assignment:
    """One shard's part in one run."""

    plan: Plan
    url: str
    folder: Path
    bodies: Bodies
    nonce: int
    corpus_size: int
    recorded_times: list[float] | None  # of an arrival log
    pinning: RankPinning = field(default_factory=RankPinning)
    share: Share = field(default_factory=Share)
    anchor_ns: int = 0  # places this shard's monotonic clock on the coordinator's epoch
