"""What a reader should know that makes a run neither invalid nor unofficial. Each rule yields its sentences."""

from collections.abc import Iterator

import numpy as np

from loadgen.base.units import duration, percent
from loadgen.results.evidence import NOTICEABLE_LOSS, Evidence
from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS
from loadgen.results.figures.power import gpu_readings
from loadgen.results.figures.schema import Distribution
from loadgen.results.folder.info import TokenizerInfo
from loadgen.results.folder.usage import TOKEN_GAP
from loadgen.results.verdict.client_error import lost_share
from loadgen.results.verdict.doubt import TOLERANCE

DRIFT = 0.2
RAMP_SHARE = 0.1


def warnings(run: Evidence) -> list[str]:
    """In the order of `RULES`, each once."""
    return list(dict.fromkeys(text for rule in RULES for text in rule(run)))


def _folder(run: Evidence) -> Iterator[str]:
    yield from (event["text"] for event in run.folder.events if event["event"] == "warning")
    yield from run.folder.usage_findings
    if run.folder.damaged_lines:
        yield f"{run.folder.damaged_lines} line(s) in the folder were cut short, and are left out"


def _few_samples(run: Evidence) -> Iterator[str]:
    requests, sessions = len(run.ok), len(np.unique(run.ok["session"]))
    if requests and (requests < stats.ENOUGH_SAMPLES or sessions < stats.ENOUGH_SESSIONS):
        yield f"too few samples for a reliable P90: {requests} request(s) in {sessions} session(s); measure for longer"


def _drift(run: Evidence) -> Iterator[str]:
    ok = run.ok
    if len(ok) < stats.ENOUGH_SAMPLES:
        return
    early = ok["sent"] <= np.median(ok["sent"])
    for name in METRICS:
        first, second = (stats.describe(run.latencies[name][half], ok["session"][half]) for half in (early, ~early))
        if _drifted(first, second):
            halves = f"{duration(first['p90'])} in the first half, {duration(second['p90'])} in the second"
            yield f"P90 {name.upper()} drifts through the window: {halves}"


def _drifted(first: Distribution, second: Distribution) -> bool:
    """The P90s are far apart, and their intervals do not meet."""
    if first["p90"] is None or second["p90"] is None or first["p90_ci"] is None or second["p90_ci"] is None:
        return False
    apart = first["p90_ci"][1] < second["p90_ci"][0] or second["p90_ci"][1] < first["p90_ci"][0]
    return apart and abs(second["p90"] - first["p90"]) > DRIFT * first["p90"]


def _ramp(run: Evidence) -> Iterator[str]:
    """A rate starts on an idle server. What old sessions send late in the run is load that its first half lacked."""
    measured, span_s = run.measured, run.figures["measured_s"]
    if not run.figures["rate"] or run.figures["requests"]["warmup"]:  # A warm-up leaves sessions under way.
        return
    session = measured["session"].astype(int)
    began_s = np.full(len(measured.labels["session"]), np.inf)
    np.minimum.at(began_s, session, measured["due"])
    late = measured["due"] > 0.75 * span_s
    if late.any() and (share := (measured["due"] - began_s[session] > span_s / 2)[late].mean()) > RAMP_SHARE:
        yield (
            f"this run saw only the ramp of its rate: {share:.0%} of its last requests came from sessions that had "
            "lasted over half of it, so the steady load is higher; measure for several times a session's length"
        )


def _lengths(run: Evidence) -> Iterator[str]:
    tokens = run.figures["tokens"]
    if abs(tokens["input_gap"] or 0) > TOKEN_GAP:
        name = (run.folder.setup.tokenizer or TokenizerInfo()).name
        yield f"the server counted {tokens['input_gap']:+.1%} prompt tokens against the plan of tokenizer {name}"
    if tokens["short_share"]:
        yield f"{percent(tokens['short_share'])} of replies were shorter than asked: ignore_eos or the window cut them"


def _missing_replies(run: Evidence) -> Iterator[str]:
    yield from (each.words for each in run.unusable if not each.voids)
    if unsent := run.figures["requests"]["unsent"]:
        yield f"{unsent:,} request(s) fell due and were never sent"
    if cancelled := run.figures["requests"]["cancelled"]:
        yield f"{cancelled} request(s) were cancelled at the end; the longest replies are missing from the figures"


def _connecting(run: Evidence) -> Iterator[str]:
    lanes = run.figures["lane_time"]
    if lanes and lanes["connecting_s"] > TOLERANCE * lanes["total_s"]:
        share, least = lanes["connecting_s"] / lanes["total_s"], run.figures["ttft_s"]["at_least"]["p90"]
        yield f"waits for a connection took {percent(share)} of the lanes' time; P90 TTFT with them: {duration(least)}"


def _client_bound(run: Evidence) -> Iterator[str]:
    """Against very short replies, the delays that the rule of validity lets pass can add up."""
    if (share := lost_share(run.figures["lane_time"])) > TOLERANCE and not run.figures["client"]["starved"]:
        yield f"the client's own steps took {percent(share)} of the lanes' time, and throughput is lower by as much"


def _cache(run: Evidence) -> Iterator[str]:
    cache = run.figures["cache"]
    if (cache["foreign_share"] or 0) > NOTICEABLE_LOSS:
        yield f"the cache hit, {percent(cache['actual_hit'])}, is above the ideal: it held text from other sessions"
    if cache["usage_counts_transfers"]:
        source = "is the prefill workers'" if cache["source"] else "is unknown; give --metrics prefill=URL,decode=URL"
        yield f"usage counts KV that was transferred under disaggregation as cached, so the cache hit {source}"


def _scatter(run: Evidence) -> Iterator[str]:
    if not run.figures["cache"]["scattered"]:
        return
    affinity = run.folder.plan.affinity
    holders = [worker for worker in run.figures["engines"]["workers"] if worker["role"] not in ("decode", "frontend")]
    if len(holders) == 1 and holders[0]["rank_count"] > 1 and "rank" not in affinity:
        yield "sessions scatter over data-parallel ranks; pin them with --affinity rank, or with a router"
    elif affinity:
        yield "sessions scatter over workers despite the routing headers; check the router's policy"
    else:
        yield "sessions scatter over workers; drop --affinity none"


def _canary(run: Evidence) -> Iterator[str]:
    canary = run.figures["canary"]
    if canary and canary["status"] == "not checked":
        cause = "the idle server did not reliably give its known answer" if canary["probes"] else "no probe ended"
        yield f"the canary could judge nothing: {cause}"


def _workers(run: Evidence) -> Iterator[str]:
    workers = run.figures["engines"]["workers"]
    for worker in workers:
        url, gaps = worker["url"], worker["gaps"]
        if gaps and not worker["samples"]:
            yield f"no metrics at {url}: {gaps[0]['cause']}"
        elif gaps:
            yield f"{url} has {len(gaps)} gap(s) in its metrics: {gaps[0]['cause']}"
        if worker["mixed_processes"]:
            yield f"different processes answer at {url}, so its counters give no figure; name each worker in --metrics"
        if worker["restarts"]:
            yield f"{url} restarted {worker['restarts']} time(s); what it did after its last sample is lost"
    if inferred := [f"{worker['role']}={worker['url']}" for worker in workers if worker["role_inferred"]]:
        yield f"prefill and decode roles were inferred from the counters; give --metrics {','.join(inferred)}"


def _cross_check(run: Evidence) -> Iterator[str]:
    meaning = {"more": "other traffic, or a router's retries", "fewer": "a worker that is not scraped, or a gap"}
    for name, check in run.figures["engines"]["cross_check"].items():
        if check["verdict"] != "agree":
            counts = f"{check['engines']:,.0f} {name.replace('_', ' ')}, the client {check['client']:,.0f}"
            yield f"the engines counted {counts}: {meaning[check['verdict']]}"


def _acceptance(run: Evidence) -> Iterator[str]:
    acceptance = run.figures["acceptance"]
    if acceptance["status"] == "not verified":
        yield f"acceptance is not verified: {acceptance['reason']}"
    if (golden := acceptance["golden"]) and golden.get("provisional"):
        yield f"the golden curve {golden['curve']} is provisional"


def _power(run: Evidence) -> Iterator[str]:
    if (power := run.figures["power"]) is None:
        return
    if power["watts"] is None:
        cause = next((f" ({gap['cause']})" for gap in power["gaps"] if gap["cause"]), "")
        yield f"power is not given: a GPU has readings for only {percent(power['covered'])} of the run{cause}"
    elif power["gaps"]:
        yield f"power has {len(power['gaps'])} gap(s), which count at their GPU's mean"
    if power["watts"] and all(np.ptp(gpu.watts) == 0 for gpu in gpu_readings(run.folder)):
        yield "the power readings never changed, so they may be from before the load; check the meter or exporter"
    if (gpus := run.figures["throughput"]["gpus"]) and power["watts"] and gpus != power["gpus"]:
        yield f"power is that of {power['gpus']} GPU(s), but --gpus is {gpus}; --power takes GPU indexes and URLs"


RULES = (
    _folder,
    _few_samples,
    _drift,
    _ramp,
    _lengths,
    _missing_replies,
    _connecting,
    _client_bound,
    _cache,
    _scatter,
    _canary,
    _workers,
    _cross_check,
    _acceptance,
    _power,
)
