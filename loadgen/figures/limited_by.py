"""What kept a run from doing better. Each rule names its limit if the run shows it."""

from loadgen.figures.evidence import NOTICEABLE_LOSS, Evidence
from loadgen.figures.schema import LimitedBy
from loadgen.figures.units import percent

NOTICEABLE_FAILURES = 0.01  # for each success


def limited_by(run: Evidence) -> LimitedBy:
    """The first of `RULES` that finds a limit."""
    for rule in RULES:
        if limit := rule(run):
            return limit
    if not any(worker["waiting"] for worker in run.figures["engines"]["workers"]):
        return {"code": "unknown", "reason": "unknown: no engine showed its queue"}
    return {"code": "none", "reason": "nothing that the engines show: no standing queue, and little cache loss"}


def _client(run: Evidence) -> LimitedBy | None:
    if not run.figures["client"]["starved"]:
        return None
    return {"code": "client", "reason": "the client, not the server"}


def _errors(run: Evidence) -> LimitedBy | None:
    requests, errors = run.figures["requests"], run.figures["errors"]
    if requests["ok"] and requests["failed"] <= NOTICEABLE_FAILURES * requests["ok"]:
        return None
    if not errors:
        return {"code": "errors", "reason": "no measured reply"}
    return {"code": "errors", "reason": f"errors: {errors[0]['message']} ({errors[0]['count']} of them)"}


def _no_prefix_cache(run: Evidence) -> LimitedBy | None:
    cache = run.figures["cache"]
    caching_off = any(each["prefix_caching"] is False and each["role"] != "decode" for each in run.figures["servers"])
    if not caching_off or (cache["ideal_hit"] or 0) - (cache["actual_hit"] or 0) <= NOTICEABLE_LOSS:
        return None
    reason = f"the lack of a prefix cache: it is off, and could spare {percent(cache['ideal_hit'])} of prompt tokens"
    return {"code": "no_prefix_cache", "reason": reason}


def _cache_loss(run: Evidence) -> LimitedBy | None:
    """Eviction or routing, whichever lost more."""
    lost = run.figures["cache"]["lost_tokens"]
    if lost is None:
        return None
    share = max(lost["evicted"], lost["other_worker"]) / max(1, run.figures["tokens"]["input_total"])
    if share <= NOTICEABLE_LOSS:
        return None
    again = f"{percent(share)} of prompt tokens were computed again"
    if lost["evicted"] >= lost["other_worker"]:
        reason = f"eviction: {again}, because the KV cache is too small for these sessions"
        return {"code": "eviction", "reason": reason}
    reason = f"routing: {again}, because turns went to a worker that did not hold their session"
    return {"code": "routing", "reason": reason}


def _queueing(run: Evidence) -> LimitedBy | None:
    waiting = sum(queue["mean"] for worker in run.figures["engines"]["workers"] if (queue := worker["waiting"]))
    if waiting < 1:
        return None
    return {"code": "queueing", "reason": f"queueing: {waiting:.1f} requests were waiting in the engines on average"}


RULES = (_client, _errors, _no_prefix_cache, _cache_loss, _queueing)
