"""Every reason for which a run stops or is invalid. Each is listed once, under its blame."""

from typing import Literal, NamedTuple, get_args

Overload = Literal["uncounted", "backlog"]
"""The server was too slow for this load. That is a result, and playing the run again would repeat it."""
Breakdown = Literal[
    "server_died", "warmup_failed", "warmup_timeout", "no_success", "failure_limit", "stalled", "corrupt_output"
]
"""The server failed or froze under this load."""
SetUp = Literal[
    "unhealthy",
    "preflight",
    "metrics_missing",
    "context_overflow",
    "acceptance_mismatch",
    "no_usage",
    "overlong",
    "buffered",
    "bad_input",
    "simulator",
    "drain",
    "profiler",
    "between",
    "golden_measure",
]
"""The server, a gateway or an option is wrong at any load, so the run says nothing about the server's capacity."""
OwnFault = Literal["client_starved", "client_sockets"]
"""The client could not keep up."""
Interruption = Literal["cancelled", "time_limit", "killed", "shard_died", "task_missing", "disk_full", "incomplete"]
"""Something outside the run cut it short."""

Code = Literal[Overload, Breakdown, SetUp, OwnFault, Interruption, "until_ci"]
"""The last ends a run that has measured enough, and is nobody's fault."""
Blame = Literal["overload", "breakdown", "setup", "client", "interrupted"]

SET_UP_ERRORS = ("http_error", "template", "garbage", "oversize")
"""The kinds of error that no load causes, as when a key is refused or the URL is not of this API."""

_CODES: dict[Blame, tuple[str, ...]] = {
    "overload": get_args(Overload),
    "breakdown": get_args(Breakdown),
    "setup": get_args(SetUp),
    "client": get_args(OwnFault),
}


class Stop(NamedTuple):
    """Why a run or a job ended early, as a code and in words."""

    code: Code
    reason: str


def blame(code: str) -> Blame:
    """A code from a later release counts as an interruption, from which nothing is concluded."""
    return next((name for name, codes in _CODES.items() if code in codes), "interrupted")
