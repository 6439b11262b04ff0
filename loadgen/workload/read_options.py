"""The options that say how to read traces, and the account that is kept of a reading."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.base.files import MB
from loadgen.plan.options import Plan


class ReadOptions(NamedTuple):
    """The fields of a plan that say how to read traces."""

    block_size: int | None = None
    time_unit: str | None = None
    session_input: str | None = None
    log_prefix: str | None = None

    @classmethod
    def of(cls, plan: Plan) -> "ReadOptions":
        return cls(plan.block_size, plan.time_unit, plan.session_input, plan.log_prefix)


@dataclass
class Reading:
    """How a corpus is being read: what was decided, and what the user must be warned of."""

    source: str = ""  # its name, for messages
    options: ReadOptions = field(default_factory=ReadOptions)
    facts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    consulted: set[str] = field(default_factory=set)  # the options that apply to this corpus
    progress: Callable[[str], None] = lambda _: None
    has_logged_counts: bool = False  # the files count tokens apart from the lengths that are played
    total_bytes: int = 0
    ids_used: int = 0  # block ids that have been made up for logs of counts
    _done_bytes: int = 0
    _counter: Counter[str] = field(default_factory=Counter)
    _first_place: dict[str, str] = field(default_factory=dict)

    def counter(self, what: str, place: str) -> None:
        """Count one of many like cases, for a single warning. `what` follows their number."""
        self._counter[what] += 1
        self._first_place.setdefault(what, place)

    def add_counters(self, other: "Reading") -> None:
        self._counter += other._counter
        self._first_place = other._first_place | self._first_place

    def advance(self, size: int) -> None:
        self._done_bytes += size
        self.progress(f"reading {self.source}: {self._done_bytes // MB:,} of {self.total_bytes // MB:,} MB")

    def warnings(self) -> list[str]:
        counted = [f"{n:,} {what} (the first at {self._first_place[what]})" for what, n in self._counter.items()]
        return [*self.notes, *counted]
