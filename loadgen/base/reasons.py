"""Every reason for which a run stops or is invalid, each stated once with what follows from it."""

from typing import Literal, NamedTuple

Code = Literal[
    "cancelled",
    "time_limit",
    "killed",
    "unhealthy",
    "preflight",
    "metrics_missing",
    "warmup_failed",
    "warmup_timeout",
    "no_success",
    "failure_limit",
    "context_overflow",
    "stalled",
    "uncounted",
    "backlog",
    "no_usage",
    "overlong",
    "buffered",
    "client_starved",
    "client_sockets",
    "shard_died",
    "task_missing",
    "disk_full",
    "acceptance_mismatch",
    "corrupt_output",
    "incomplete",
    "until_ci",
    "bad_input",
    "simulator",
    "drain",
    "between",
    "golden_measure",
]


class Stop(NamedTuple):
    """Why a run or a job ended early, as a code and in words."""

    code: Code
    reason: str


class Consequences(NamedTuple):
    """What follows from one reason."""

    servers_fault: bool  # if not, a step of `stress` or `search` that has it says nothing about the server
    ends_sweep: bool = False
    redone_on_resume: bool = False
    invalidates: bool = True


_INTERRUPTED = Consequences(servers_fault=False, ends_sweep=True, redone_on_resume=True)
_NEVER_READY = Consequences(servers_fault=True, ends_sweep=True, redone_on_resume=True)
_MISCONFIGURED = Consequences(servers_fault=True, ends_sweep=True, redone_on_resume=True)
_FAILED = Consequences(servers_fault=True, redone_on_resume=True)  # as when the server has crashed
_SERVER = Consequences(servers_fault=True)
_PATH = Consequences(servers_fault=False, redone_on_resume=True)  # what a frontend or proxy does, at any load
_CLIENT = Consequences(servers_fault=False, redone_on_resume=True)
REASONS: dict[Code, Consequences] = {
    "cancelled": _INTERRUPTED,
    "time_limit": _INTERRUPTED,
    "killed": _INTERRUPTED,
    "unhealthy": _NEVER_READY,
    "preflight": _NEVER_READY,
    "metrics_missing": _MISCONFIGURED,
    "warmup_failed": _FAILED,
    "warmup_timeout": _FAILED,
    "no_success": _FAILED,
    "failure_limit": _FAILED,
    "context_overflow": _SERVER,
    "stalled": _FAILED,
    "uncounted": _SERVER,
    "backlog": _SERVER,
    "no_usage": _PATH,
    "overlong": _PATH,
    "buffered": _PATH,
    "client_starved": _CLIENT,
    "client_sockets": _CLIENT,
    "shard_died": _INTERRUPTED,
    "task_missing": _INTERRUPTED,
    "disk_full": _INTERRUPTED,
    "acceptance_mismatch": _MISCONFIGURED,
    "corrupt_output": _SERVER,
    "incomplete": _INTERRUPTED,
    "until_ci": Consequences(servers_fault=False, invalidates=False),
    # These end a job outside any run, or leave no run behind.
    "bad_input": _INTERRUPTED,
    "simulator": _INTERRUPTED,
    "drain": _NEVER_READY,
    "between": _INTERRUPTED,
    "golden_measure": _SERVER,
}
