"""Whether a run's figures are true. Each rule yields the reasons that it finds against them."""

from collections.abc import Iterator

import numpy as np

from loadgen.base.reasons import Code
from loadgen.base.units import duration, percent
from loadgen.results.evidence import Evidence
from loadgen.results.figures.latency import METRICS, distribution_of
from loadgen.results.folder.missing import missing_parts
from loadgen.results.verdict.bounds import outside_interval

Invalid = Iterator[tuple[Code, str]]
OVERFLOW_LIMIT = 0.01
OFF_BY = 0.03  # the most that frozen or unsent requests may take from the load
STALL_SHARE, STALL_FLOOR_S = 0.05, 60.0


def invalid_reasons(run: Evidence) -> dict[Code, str]:
    """In the order of `RULES`. A code that two rules give keeps the words of the first."""
    reasons: dict[Code, str] = {}
    for rule in RULES:
        for code, explanation in rule(run):
            reasons.setdefault(code, explanation)
    return reasons


def _stopped(run: Evidence) -> Invalid:
    stops = [event for event in run.folder.events if event["event"] == "stop"]
    for code in dict.fromkeys(stop["code"] for stop in stops):
        if code != "until_ci":
            yield code, "; ".join(stop["reason"] for stop in stops if stop["code"] == code)
    if run.folder.event("end") is None:
        yield "killed", "the run has no end: it was killed, or is still going"


def _incomplete(run: Evidence) -> Invalid:
    if missing := missing_parts(run.folder):
        yield "incomplete", f"the folder is not whole: {'; '.join(missing[:3])}"


def _failures(run: Evidence) -> Invalid:
    requests, limit = run.figures["requests"], run.folder.plan.failure_limit
    failed, overflowed = requests["failed"], requests["overflowed"]
    ended = requests["ok"] + failed + requests["dropped"]
    if not requests["ok"]:
        yield "no_success", "no measured request succeeded"
    if failed > limit * ended:
        yield "failure_limit", f"{failed} of {ended} measured requests failed, over the limit of {limit:.0%}"
    if overflowed > OVERFLOW_LIMIT * (ended + overflowed):
        yield "context_overflow", f"{overflowed} requests overflowed the context; see --max-context-length"


def _stalled(run: Evidence) -> Invalid:
    if run.figures["requests"]["cancelled"]:
        silent_s = run.measured["end"].max() - np.nan_to_num(run.measured["last_token"]).max()
        if silent_s >= max(STALL_SHARE * run.folder.plan.duration, STALL_FLOOR_S):
            yield "stalled", f"it ended with requests in flight and no token for {silent_s:.0f} s"


def _frozen(run: Evidence) -> Invalid:
    lanes, rates = run.figures["lane_time"], run.figures["throughput"]
    if not len(run.ok):
        return
    if lanes and lanes["frozen_s"] > OFF_BY * lanes["total_s"]:
        share = percent(lanes["frozen_s"] / lanes["total_s"])
        yield "stalled", f"{share} of the lanes' time went to requests that froze, so the load was lighter than asked"
    rate, least = rates["total_tokens_per_s"], rates["at_least"]["total_tokens_per_s"]
    if rate and least and least < (1 - OFF_BY) * rate:
        yield "stalled", f"the server froze: over the whole window it gave {least:,.0f} tok/s, not {rate:,.0f}"


def _uncounted(run: Evidence) -> Invalid:
    for metric in METRICS:
        figure = distribution_of(run.figures, metric)
        p90, least = figure["p90"], figure["at_least"]["p90"]
        if p90 is not None and least is not None and least > p90 and outside_interval(metric, figure, least):
            counted = "with the unfinished requests and the waits for a connection"
            yield "uncounted", f"P90 {metric.upper()} is at least {duration(least)} {counted}, not {duration(p90)}"


def _backlog(run: Evidence) -> Invalid:
    unsent, due = run.figures["requests"]["unsent"], len(run.measured)
    if not run.folder.shape.lanes and unsent > OFF_BY * due:
        cause = "the server is slower than the arrivals, or --conc caps them"
        yield "backlog", f"{unsent:,} of the {due:,} requests that fell due were never sent: {cause}"


def _unusable(run: Evidence) -> Invalid:
    for each in run.unusable:
        if each.voids:
            names = [name.upper() if name in METRICS else name for name in each.voids]
            yield each.code, f"{each.words}; that voids {' and '.join(names)}"


def _client(run: Evidence) -> Invalid:
    if starved := run.figures["client"]["starved"]:
        yield "client_starved", starved
    if local := int(run.measured.has("error", "local").sum()):
        yield "client_sockets", f"the client ran out of sockets {local} times; raise ulimit -n or give more --procs"


def _acceptance(run: Evidence) -> Invalid:
    acceptance = run.figures["acceptance"]
    if acceptance["status"] == "mismatch":
        yield "acceptance_mismatch", acceptance["reason"] or ""


def _canary(run: Evidence) -> Invalid:
    canary = run.figures["canary"]
    if canary and (bad := canary["smallest_bad"]):
        load = f"{bad['in_flight']} requests in flight" if bad["in_flight"] else "the server idle"
        yield "corrupt_output", f"known answers came back wrong from {bad['size']:,} prompt tokens, with {load}"


RULES = (
    _stopped,
    _incomplete,
    _failures,
    _stalled,
    _frozen,
    _uncounted,
    _backlog,
    _unusable,
    _client,
    _acceptance,
    _canary,
)
