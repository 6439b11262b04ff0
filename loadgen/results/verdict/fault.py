"""Who is to blame for an invalid run, for the jobs that draw conclusions from several."""

from typing import NamedTuple

from loadgen.base.reasons import SET_UP_ERRORS, Blame, blame
from loadgen.results.schema import Summary

PRECEDENCE: tuple[Blame, ...] = ("interrupted", "setup", "client", "breakdown", "overload")
"""An earlier blame can bring about a later one, as when a starved client leaves a backlog."""


OWN_WORDS = ("server_died", "corrupt_output")
"""These say more than the errors that come with them."""


class RunFault(NamedTuple):
    """What went wrong in a run."""

    blame: Blame
    code: str  # a reason, or `errors` for failed requests; a job may add codes of its own
    reason: str

    @property
    def by_load(self) -> bool:
        """Whether it shows that the server did not hold the load."""
        return self.blame in ("overload", "breakdown")


def first_fault(summary: Summary) -> RunFault | None:
    """Where the server broke down with errors, those say more than the limit that they passed."""
    faults = [RunFault(blame(code), code, reason) for code, reason in summary["invalid_explanations"].items()]
    fault = min(faults, key=lambda each: (PRECEDENCE.index(each.blame), each.code not in OWN_WORDS), default=None)
    if fault is not None and fault.by_load and fault.code not in OWN_WORDS:
        return error_fault(summary) or fault
    return fault


def error_fault(summary: Summary) -> RunFault | None:
    """The first kind of error that made requests fail, if any did."""
    if not (errors := [error for error in summary["errors"] if error["kind"] != "overflow"]):
        return None
    first = min(errors, key=lambda error: error["first_s"])
    reason = f"{first['count']} × {first['kind']}: {first['message']}"  # noqa: RUF001
    return RunFault("setup" if first["kind"] in SET_UP_ERRORS else "breakdown", "errors", reason)
