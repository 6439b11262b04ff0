"""What the rules in `validity`, `official`, `warnings` and `limited_by` may look at."""

from typing import NamedTuple

from loadgen.results.diagnosis.slowest import Requests
from loadgen.results.figures.latency import Latencies
from loadgen.results.folder.read import RunFolder
from loadgen.results.folder.table import Table
from loadgen.results.schema import RunFigures
from loadgen.results.verdict.unusable_replies import UnusableReplies

NOTICEABLE_LOSS = 0.02
"""A difference in the cache hit that is worth a word, as a share of prompt tokens."""


class Evidence(NamedTuple):
    """A run's figures, and what they were computed from."""

    folder: RunFolder
    figures: RunFigures
    measured: Table  # the requests of the measured phase
    ok: Table  # those of them that succeeded
    latencies: Latencies  # of `ok`; NaN throughout for a void metric
    unusable: list[UnusableReplies]
    requests: Requests
