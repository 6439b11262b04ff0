"""What kept a run from doing better: its causes, weighed by the latency that each cost the mean request."""

from collections.abc import Iterator

from loadgen.base.units import duration, percent
from loadgen.results.diagnosis.remedies import remedy
from loadgen.results.diagnosis.schema import Cause, LimitCode, LimitedBy, TtftPart
from loadgen.results.diagnosis.worker_health import dead_worker, lagging_worker
from loadgen.results.evidence import NOTICEABLE_LOSS
from loadgen.results.schema import RunFigures

NOTICEABLE_FAILURES = 0.01  # for each success
LEAST_COST_S, LEAST_OF_TTFT, LEAST_OF_E2EL = 0.05, 0.25, 0.03
"""A stage that every request passes is a cause only if it takes this long, and these shares of TTFT and E2EL."""
DECODE_OF_E2EL, DECODE_LEAST_S = 0.8, 0.5


def limited_by(figures: RunFigures) -> LimitedBy:
    """Faults come first. Decode takes most of any long reply, so it comes last."""
    faults = filter(None, [_client(figures), dead_worker(figures), _errors(figures)])
    costly = [*_cache_losses(figures), *_stages(figures), *filter(None, [lagging_worker(figures)])]
    causes = [*faults, *sorted(costly, key=lambda cause: -(cause["cost_s"] or 0)), *_decode(figures)]
    if causes:
        return {**causes[0], "others": causes[1:]}
    if not any(worker["waiting"] for worker in figures["engines"]["workers"]):
        return {**cause_of(figures, "unknown", "unknown: no engine showed its queue"), "others": []}
    reason = "nothing that the engines show: no standing queue, and little cache loss"
    return {**cause_of(figures, "none", reason), "others": []}


def cause_of(figures: RunFigures, code: LimitCode, reason: str, cost_s: float | None = None) -> Cause:
    engine = next((server["engine"] for server in figures["servers"] if server["engine"] != "dynamo"), None)
    return {"code": code, "reason": reason, "cost_s": cost_s, "remedy": remedy(code, engine)}


def _client(figures: RunFigures) -> Cause | None:
    return cause_of(figures, "client", "the client, not the server") if figures["client"]["starved"] else None


def _errors(figures: RunFigures) -> Cause | None:
    requests, errors = figures["requests"], figures["errors"]
    if requests["ok"] and requests["failed"] <= NOTICEABLE_FAILURES * requests["ok"]:
        return None
    if not errors:
        return cause_of(figures, "errors", "no measured reply")
    return cause_of(figures, "errors", f"errors: {errors[0]['message']} ({errors[0]['count']} of them)")


def part_s(figures: RunFigures, part: TtftPart) -> float:
    split = figures["ttft_split_s"]
    return (split[part] or 0) if split else 0


def recomputed(figures: RunFigures) -> dict[LimitCode, float]:
    """By cause, the share of prompt tokens that were computed again, where it is worth a word."""
    cache, lost = figures["cache"], figures["cache"]["lost_tokens"]
    shares: dict[LimitCode, float] = {}
    if any(each["prefix_caching"] is False and each["role"] != "decode" for each in figures["servers"]):
        shares = {"no_prefix_cache": (cache["ideal_hit"] or 0) - (cache["actual_hit"] or 0)}
    elif lost is not None:
        tokens = max(1, figures["tokens"]["input_total"])
        shares = {"eviction": lost["evicted"] / tokens, "routing": lost["other_worker"] / tokens}
    return {code: share for code, share in shares.items() if share > NOTICEABLE_LOSS}


def _of_prefill(figures: RunFigures, share_of_prompts: float) -> float:
    return min(1, share_of_prompts / max(NOTICEABLE_LOSS, 1 - (figures["cache"]["actual_hit"] or 0)))


def _cache_losses(figures: RunFigures) -> Iterator[Cause]:
    """Each takes its share of the prefill, and of the queue, which waits for prefill and for the room that it needs."""
    for code, share in sorted(recomputed(figures).items(), key=lambda item: -item[1]):
        again = f"{percent(share)} of prompt tokens were computed again"
        reasons = {
            "no_prefix_cache": f"the lack of a prefix cache: {again}, because it is off",
            "eviction": f"eviction: {again}, because the KV cache is too small for these sessions",
            "routing": f"routing: {again}, because turns went to a worker that did not hold their session",
        }
        cost_s = _of_prefill(figures, share) * (part_s(figures, "prefill") + part_s(figures, "queue"))
        cause = cause_of(figures, code, reasons[code], cost_s or None)
        workers = figures["engines"]["workers"]
        if code == "routing" and len(workers) == 1 and len(workers[0]["ranks"]) > 1:
            cause["remedy"] = "pin sessions to ranks with loadgen's --affinity rank, or with a router"
        yield cause


def _stages(figures: RunFigures) -> Iterator[Cause]:
    """What is left of each part of TTFT when the cache's losses have taken theirs."""
    ttft_s, e2el_s = figures["ttft_s"]["mean"] or 0, figures["e2el_s"]["mean"] or 0
    least_s = max(LEAST_COST_S, LEAST_OF_TTFT * ttft_s, LEAST_OF_E2EL * e2el_s)
    own_share = 1 - _of_prefill(figures, sum(recomputed(figures).values()))

    def takes(part: TtftPart) -> str:
        return f"{duration(part_s(figures, part))} of the mean TTFT of {duration(ttft_s)}"

    waiting = sum(queue["mean"] for worker in figures["engines"]["workers"] if (queue := worker["waiting"]))
    if (queue_s := part_s(figures, "queue")) >= least_s:
        reason = f"queueing: {takes('queue')} is spent waiting, with {waiting:.1f} requests in the queue on average"
        yield cause_of(figures, "queueing", reason, own_share * queue_s)
    elif waiting >= 1:
        reason = f"queueing: {waiting:.1f} requests were waiting in the engines on average"
        yield cause_of(figures, "queueing", reason, own_share * queue_s or None)
    if (frontend_s := part_s(figures, "frontend")) >= least_s:
        reason = f"the frontend: {takes('frontend')} passes outside the scheduler, as in rendering and tokenizing"
        yield cause_of(figures, "frontend", reason, frontend_s)
    if (prefill_s := own_share * part_s(figures, "prefill")) >= least_s:
        speed = f", at {rate:,.0f} uncached tok/s" if (rate := figures["prefill_tokens_per_s"]) else ""
        yield cause_of(figures, "prefill", f"prefill: it takes {takes('prefill')}{speed}", prefill_s)


def _decode(figures: RunFigures) -> Iterator[Cause]:
    """Only where the engines' histograms rule out a queue that would be the better answer."""
    ttft_s, e2el_s = figures["ttft_s"]["mean"] or 0, figures["e2el_s"]["mean"] or 0
    if figures["ttft_split_s"] and (decode_s := e2el_s - ttft_s) >= max(DECODE_LEAST_S, DECODE_OF_E2EL * e2el_s):
        pace = f"at {duration(figures['itl_s']['mean'])} a token"
        reason = f"decode: it takes {duration(decode_s)} of the mean E2EL of {duration(e2el_s)}, {pace}"
        yield cause_of(figures, "decode", reason, decode_s)
