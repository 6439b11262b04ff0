"""What the coordinator and a shard say to each other."""

from typing import NamedTuple

from loadgen.load.schedule.shard_control import Order, Status
from loadgen.run.process.channel import Unwritable
from loadgen.run.shard.assignment import Assignment


class TraceWanted(NamedTuple):
    """The shard needs the trace at this position of the corpus."""

    position: int


class TraceSent(NamedTuple):
    """The answer to `TraceWanted`, pickled."""

    position: int
    packed: bytes


class SessionsWanted(NamedTuple):
    """The shard draws this many sessions from the run's cursor."""

    sessions: int


class SessionsDrawn(NamedTuple):
    """The answer to `SessionsWanted`, with the first session's trace, pickled, if it has been parsed."""

    numbers: range
    packed: bytes | None


class RecordsWritten(NamedTuple):
    """The lines that the shard has just appended, for the live view."""

    lines: bytes


class CannotStart(NamedTuple):
    """The shard's host does not allow its assignment."""

    reason: str


class Signalled(NamedTuple):
    """The shard was sent a signal that stops the job."""

    name: str


ToShard = Assignment | Order | TraceSent | SessionsDrawn
FromShard = Status | RecordsWritten | TraceWanted | SessionsWanted | Unwritable | CannotStart | Signalled
