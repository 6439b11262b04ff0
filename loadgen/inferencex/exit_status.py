"""Whether a run fails its job. As in the harness, one that was played to its end passes, even if it is invalid."""

from loadgen.base.reasons import Code
from loadgen.results.run import Run
from loadgen.results.verdict.official import OFFICIAL_DURATION_S

ONLY_MARKED: frozenset[Code] = frozenset(
    (
        *("context_overflow", "failure_limit", "stalled", "uncounted", "backlog"),
        *("no_usage", "overlong", "buffered", "client_starved", "client_sockets"),
    )
)
"""Found after the run, these make `submission_valid` false and no more. One that stopped the run fails the job."""
LEAST_COVERAGE = 0.95  # the harness wants a success this late in an official duration
STILL_PASSES = "the run is invalid, and its files say so; as with the harness, that alone does not fail the job"


def job_failure(run: Run) -> str | None:
    stops = {event["code"] for event in run.folder.events if event["event"] == "stop"}
    if fatal := [code for code in run.summary["invalid_reasons"] if code in stops or code not in ONLY_MARKED]:
        return f"the run is invalid ({', '.join(fatal)})"
    duration_s = run.plan["duration"]
    may_end_early = stops or run.plan["requests"] or not run.folder.shape.lanes
    if duration_s >= OFFICIAL_DURATION_S and not may_end_early:
        last_s = run.evidence.ok["end"].max()
        if last_s < LEAST_COVERAGE * duration_s:
            return f"no request succeeded after {last_s:.0f} s of {duration_s:.0f}"
    return None
