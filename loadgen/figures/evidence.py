"""What the rules in `validity`, `official`, `warnings` and `limited_by` may look at."""

from typing import NamedTuple

from loadgen.figures.latency import Latencies
from loadgen.figures.schema import RunFigures
from loadgen.figures.slowest import Requests
from loadgen.figures.spoiled import Spoiled
from loadgen.rundir.read import RunFolder
from loadgen.rundir.table import Table

NOTICEABLE_LOSS = 0.02
"""A difference in the cache hit that is worth a word, as a share of prompt tokens."""


class Evidence(NamedTuple):
    """A run's figures, and what they were computed from."""

    folder: RunFolder
    figures: RunFigures
    measured: Table  # the requests of the measured phase
    ok: Table  # those of them that succeeded
    latencies: Latencies  # of `ok`; NaN throughout for a void metric
    spoiled: list[Spoiled]
    requests: Requests
