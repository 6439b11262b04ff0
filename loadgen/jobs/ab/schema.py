"""The shape of `ab.json`."""

from typing import TypedDict

from loadgen.base.model import Json
from loadgen.jobs.ab.decide import Decision
from loadgen.jobs.rounds.history import RoundRow
from loadgen.results.comparison.paired import FigureChange
from loadgen.results.comparison.schema import ChangedSetting


class Look(TypedDict):
    """The figures as they stood after some of the pairs."""

    pairs: int
    figures: list[FigureChange]


class AbResult(Decision):
    """`ab.json`."""

    format: int
    folder: str
    a: str  # its URL, or its command with keys hidden
    b: str
    settings: list[ChangedSetting]  # what the two engines say differently of themselves
    looks: list[Look]
    warnings: list[str]
    plan: Json  # A's
    rounds: list[RoundRow]
