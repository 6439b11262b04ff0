"""Whether a run is valid and official, what else a reader should know, and what limited it."""

from collections.abc import Iterator

import numpy as np

from loadgen.figures import stats
from loadgen.figures.latency import METRICS
from loadgen.figures.units import duration, percent
from loadgen.model import Json
from loadgen.plan import Plan
from loadgen.reasons import REASONS
from loadgen.rundir.read import RunFolder
from loadgen.rundir.table import Floats, Table

Reasons = Iterator[tuple[str, str]]
OVERFLOW_LIMIT = 0.01
STALL_SHARE, STALL_FLOOR_S = 0.05, 60.0
OFFICIAL_DURATION_S = 900
OFFICIAL_CORPUS = "hf:semianalysisai/cc-traces-weka"
AGENTX_RULES = ("speedup", "idle_cap", "start", "warmup", "rate", "requests", "cancel_rate", "canary")
TOKEN_GAP = 0.05
DRIFT = 0.2
NOTICEABLE_LOSS = 0.02


def invalid(folder: RunFolder, summary: Json, measured: Table) -> Reasons:
    stops = [event for event in folder.events if event["event"] == "stop" and REASONS[event["code"]].invalidates]
    for code in dict.fromkeys(event["code"] for event in stops):
        yield code, "; ".join(event["reason"] for event in stops if event["code"] == code)
    if folder.event("end") is None:
        yield "killed", "the run has no end: it was killed, or is still going"
    requests, limit = summary["requests"], folder.plan["failure_limit"]
    ended = requests["ok"] + requests["failed"] + requests["dropped"]
    if not requests["ok"]:
        yield "no_success", "no measured request succeeded"
    if requests["failed"] > limit * ended:
        yield (
            "failure_limit",
            f"{requests['failed']} of {ended} measured requests failed, over the limit of {limit:.0%}",
        )
    if requests["overflowed"] > OVERFLOW_LIMIT * (ended + requests["overflowed"]):
        yield "context_overflow", f"{requests['overflowed']} requests overflowed the context; see --max-context-length"
    if requests["cancelled"]:
        silent_s = measured["end"].max() - np.nan_to_num(measured["last_token"]).max()
        if silent_s >= max(STALL_SHARE * folder.plan["duration"], STALL_FLOOR_S):
            yield "stalled", f"it ended with requests in flight and no token for {silent_s:.0f} s"
    if summary["client"]["starved"]:
        yield "client_starved", summary["client"]["starved"]
    if local := int(measured.has("error", "local").sum()):
        yield "client_sockets", f"the client ran out of sockets {local} times; raise ulimit -n or give more --procs"
    if summary["acceptance"]["status"] == "mismatch":
        yield "acceptance_mismatch", summary["acceptance"]["reason"]
    if bad := (summary["canary"] or {}).get("smallest_bad"):
        load = f"{bad['in_flight']} requests in flight" if bad["in_flight"] else "the server idle"
        yield "corrupt_output", f"known answers came back wrong from {bad['size']:,} prompt tokens, with {load}"


def unofficial(folder: RunFolder, summary: Json) -> Reasons:
    plan, traces = folder.plan, folder.setup.get("traces", {})
    if summary["measured_s"] < OFFICIAL_DURATION_S:
        yield "short", f"it measured {summary['measured_s']:.0f} s, under {OFFICIAL_DURATION_S} s"
    if summary["simulated"]:
        yield "simulated", "the server was simulated"
    if (
        not (plan["traces"] or "").lower().startswith(OFFICIAL_CORPUS)
        or traces.get("count") == plan["max_traces"] != 393
    ):
        yield "corpus", "the traces were not the published AgentX corpus"
    usual = Plan().saved() | {"start": list(Plan.start)}
    if changed := [name.replace("_", "-") for name in AGENTX_RULES if plan[name] != usual[name]]:
        yield "rules_changed", f"it changed --{', --'.join(changed)}"
    overridden = plan["extra_body"].keys() & {"max_tokens", "max_completion_tokens"}
    if overridden or not plan["extra_body"].get("ignore_eos", True) or (summary["tokens"]["short_share"] or 0) > 0.01:
        yield "output_lengths", "replies did not have their recorded lengths"
    if abs(summary["tokens"]["input_gap"] or 0) > TOKEN_GAP:
        yield "prompt_lengths", "prompts did not have their recorded lengths"


def warnings(folder: RunFolder, summary: Json, ok: Table, values: dict[str, Floats]) -> Iterator[str]:
    yield from (event["text"] for event in folder.events if event["event"] == "warning")
    if folder.damaged_lines:
        yield f"{folder.damaged_lines} line(s) in the folder were cut short, and are left out"
    yield from _sample_warnings(ok, values)
    tokens, cache = summary["tokens"], summary["cache"]
    if abs(tokens["input_gap"] or 0) > TOKEN_GAP:
        name = folder.setup["tokenizer"]["name"]
        yield f"the server counted {tokens['input_gap']:+.1%} prompt tokens against the plan of tokenizer {name}"
    if tokens["short_share"]:
        yield f"{percent(tokens['short_share'])} of replies were shorter than asked: ignore_eos or the window cut them"
    if uncounted := int(np.isnan(ok["output_tokens"]).sum()):
        yield f"{uncounted} replies had no usage, so they are missing from ITL and throughput"
    if cancelled := summary["requests"]["cancelled"]:
        yield f"{cancelled} request(s) were cancelled at the end; the longest replies are missing from the figures"
    if (cache["foreign_share"] or 0) > NOTICEABLE_LOSS:
        yield f"the cache hit, {percent(cache['actual_hit'])}, is above the ideal: it held text from other sessions"
    if cache["usage_counts_transfers"]:
        source = "is the prefill workers'" if cache["source"] else "is unknown; give --metrics prefill=URL,decode=URL"
        yield f"usage counts KV that was transferred under disaggregation as cached, so the cache hit {source}"
    if cache["scattered"]:
        yield _scatter_warning(folder.plan["affinity"], summary["engines"]["workers"])
    if (canary := summary["canary"]) and canary["status"] == "not checked":
        cause = "the idle server did not reliably give its known answer" if canary["probes"] else "no probe ended"
        yield f"the canary could judge nothing: {cause}"
    yield from _engine_warnings(summary)


def _scatter_warning(affinity: list[str], workers: list[Json]) -> str:
    holders = [worker for worker in workers if worker["role"] not in ("decode", "frontend")]
    if len(holders) == 1 and len(holders[0]["ranks"]) > 1 and "rank" not in affinity:
        return "sessions scatter over data-parallel ranks; pin them with --affinity rank, or with a router"
    if affinity:
        return "sessions scatter over workers despite the routing headers; check the router's policy"
    return "sessions scatter over workers; drop --affinity none"


def _sample_warnings(ok: Table, values: dict[str, Floats]) -> Iterator[str]:
    sessions = len(np.unique(ok["session"]))
    if len(ok) and (len(ok) < stats.ENOUGH_SAMPLES or sessions < stats.ENOUGH_SESSIONS):
        yield f"too few samples for a reliable P90: {len(ok)} request(s) in {sessions} session(s); measure for longer"
    if len(ok) < stats.ENOUGH_SAMPLES:
        return
    early = ok["sent"] <= np.median(ok["sent"])
    for name in METRICS:
        first, second = (stats.describe(values[name][half], ok["session"][half]) for half in (early, ~early))
        if first["p90_ci"] and second["p90_ci"] and abs(second["p90"] - first["p90"]) > DRIFT * first["p90"]:
            apart = first["p90_ci"][1] < second["p90_ci"][0] or second["p90_ci"][1] < first["p90_ci"][0]
            if apart:
                halves = f"{duration(first['p90'])} in the first half, {duration(second['p90'])} in the second"
                yield f"P90 {name.upper()} drifts through the window: {halves}"


def _engine_warnings(summary: Json) -> Iterator[str]:
    engines, acceptance = summary["engines"], summary["acceptance"]
    for worker in engines["workers"]:
        if worker["gaps"] and not worker["samples"]:
            yield f"no metrics at {worker['url']}: {worker['gaps'][0]['cause']}"
        elif worker["gaps"]:
            yield f"{worker['url']} has {len(worker['gaps'])} gap(s) in its metrics: {worker['gaps'][0]['cause']}"
        if worker["mixed_processes"]:
            advice = "name each worker in --metrics"
            yield f"different processes answer at {worker['url']}, so its counters give no figure; {advice}"
        if worker["restarts"]:
            yield f"{worker['url']} restarted {worker['restarts']} time(s); what it did after its last sample is lost"
    if inferred := [f"{w['role']}={w['url']}" for w in engines["workers"] if w["role_inferred"]]:
        yield f"prefill and decode roles were inferred from the counters; give --metrics {','.join(inferred)}"
    meaning = {"more": "other traffic, or a router's retries", "fewer": "a worker that is not scraped, or a gap"}
    for name, check in engines["cross_check"].items():
        if check["verdict"] != "agree":
            counts = f"{check['engines']:,.0f} {name.replace('_', ' ')}, the client {check['client']:,.0f}"
            yield f"the engines counted {counts}: {meaning[check['verdict']]}"
    if acceptance["status"] == "not verified":
        yield f"acceptance is not verified: {acceptance['reason']}"
    if (acceptance["golden"] or {}).get("provisional"):
        yield f"the golden curve {acceptance['golden']['curve']} is provisional"


def limited_by(summary: Json) -> tuple[str, str]:
    """The first of these that the run shows."""
    requests, cache, workers = summary["requests"], summary["cache"], summary["engines"]["workers"]
    if summary["client"]["starved"]:
        return "client", "the client, not the server"
    if not requests["ok"] or requests["failed"] > 0.01 * requests["ok"]:
        first = summary["errors"][0] if summary["errors"] else None
        return "errors", f"errors: {first['message']} ({first['count']} of them)" if first else "no measured reply"
    caching_off = any(each["prefix_caching"] is False and each["role"] != "decode" for each in summary["servers"])
    if caching_off and (cache["ideal_hit"] or 0) - (cache["actual_hit"] or 0) > NOTICEABLE_LOSS:
        ideal = percent(cache["ideal_hit"])
        return "no_prefix_cache", f"the lack of a prefix cache: it is off, and could spare {ideal} of prompt tokens"
    lost = cache["lost_tokens"] or dict.fromkeys(("evicted", "other_worker"), 0)
    prompt_tokens = max(1, summary["tokens"]["input_total"])
    cause = max(("evicted", "other_worker"), key=lost.__getitem__)
    if (share := lost[cause] / prompt_tokens) > NOTICEABLE_LOSS:
        again = f"{percent(share)} of prompt tokens were computed again"
        if cause == "evicted":
            return "eviction", f"eviction: {again}, because the KV cache is too small for these sessions"
        return "routing", f"routing: {again}, because turns went to a worker that did not hold their session"
    if (waiting := sum((worker["waiting"] or {}).get("mean", 0) for worker in workers)) >= 1:
        return "queueing", f"queueing: {waiting:.1f} requests were waiting in the engines on average"
    if not any(worker["waiting"] for worker in workers):
        return "unknown", "unknown: no engine showed its queue"
    return "none", "nothing that the engines show: no standing queue, and little cache loss"
