"""What the coordinator and the scraper say to each other."""

from pathlib import Path
from typing import NamedTuple

from loadgen.engines.counters import Counts
from loadgen.engines.discovery import Worker
from loadgen.engines.metric_names import SeriesMap
from loadgen.plan.options import Plan
from loadgen.run.process.channel import Unwritable


class ScrapeOrder(NamedTuple):
    """Start scraping for a run."""

    plan: Plan
    url: str
    folder: Path
    named: list[Worker]
    anchor_ns: int
    send_totals: bool


class SampleNow(NamedTuple):
    """Sample every healthy worker at once, so that the counters' window is the measured one."""

    last: bool  # the run is over


class Sampled(NamedTuple):
    """The answer to `SampleNow`."""

    request: SampleNow


class WorkersFound(NamedTuple):
    """The first round of a run: each worker's URL, and why it gave no metrics if it gave none."""

    problems: dict[str, str | None]


class WorkerTotals(NamedTuple):
    """One worker's quantities as they stand."""

    worker: Worker
    series_map: SeriesMap
    totals: Counts


class NoPower(NamedTuple):
    """A meter's first failure in a run."""

    meter: str
    cause: str


ToScraper = ScrapeOrder | SampleNow
FromScraper = Sampled | WorkersFound | WorkerTotals | NoPower | Unwritable
