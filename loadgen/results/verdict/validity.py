"""Whether a run is valid: it finished, and nothing that is missing or in doubt can have moved a figure."""

from collections.abc import Iterator

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.base.reasons import Code
from loadgen.base.units import duration, percent
from loadgen.results.evidence import Evidence
from loadgen.results.figures.latency import METRICS
from loadgen.results.folder.missing import missing_parts
from loadgen.results.folder.table import Floats
from loadgen.results.verdict.doubt import (
    SENDING_S,
    TOLERANCE,
    known_p90,
    moves_rank,
    moves_value,
    owed_latencies,
    p90_of_all,
)
from loadgen.results.verdict.unusable_replies import STRAY_SHARE

Invalid = Iterator[tuple[Code, str]]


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
    if overflowed > STRAY_SHARE * (ended + overflowed):
        yield "context_overflow", f"{overflowed} requests overflowed the context; see --max-context-length"


def _frozen(run: Evidence) -> Invalid:
    lanes, rates = run.figures["lane_time"], run.figures["throughput"]
    if len(run.ok) and lanes and lanes["frozen_s"] > TOLERANCE * lanes["total_s"]:
        share = percent(lanes["frozen_s"] / lanes["total_s"])
        yield "stalled", f"{share} of the lanes' time went to requests that froze, so the load was lighter than asked"
    rate, least = rates["total_tokens_per_s"], rates["at_least"]["total_tokens_per_s"]
    if rate and least and moves_value(rate, least):
        yield "stalled", f"the server froze: over the whole window it gave {least:,.0f} tok/s, not {rate:,.0f}"


def _uncounted(run: Evidence) -> Invalid:
    if any(_stopped(run)):  # Then it was the stop that cut its requests off, and no overload.
        return
    with_waits = owed_latencies(run.measured, _usual_connecting_s(run))
    without = owed_latencies(run.measured, np.inf)
    for metric in METRICS:
        if not len(values := run.latencies[metric][~np.isnan(run.latencies[metric])]):
            continue
        printed = f"P90 {metric.upper()} is {duration(np.percentile(values, 90))}"
        if moves_value(known_p90(without[metric]), p90 := known_p90(with_waits[metric])):
            yield "uncounted", f"{printed}, but {duration(p90)} with the waits for a connection"
        if moves_rank(values, p90 := p90_of_all(without[metric])):
            yield "uncounted", f"{printed}, but about {duration(p90)} with the requests that did not finish"


def _usual_connecting_s(run: Evidence) -> Floats:
    """Each lane must connect once, which takes as long as the run's quickest connection even with no queue."""
    connects_s = run.folder.table["connect_ns"] / NS_PER_S
    by_time = run.measured["sent"].argsort()
    firsts = by_time[np.unique(run.measured["lane"][by_time], return_index=True)[1]]
    usual_s = np.full(len(run.measured), SENDING_S)
    usual_s[firsts] += connects_s[connects_s > 0].min() if connects_s.any() else 0
    return usual_s


def _backlog(run: Evidence) -> Invalid:
    unsent, due = run.figures["requests"]["unsent"], len(run.measured)
    if not run.folder.shape.lanes and unsent > TOLERANCE * due:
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
    _frozen,
    _uncounted,
    _backlog,
    _unusable,
    _client,
    _acceptance,
    _canary,
)
