"""What kept a run from doing better: its causes, weighed by the latency that each cost the mean request."""

from collections.abc import Iterator
from typing import NamedTuple

from loadgen.base.units import duration, percent
from loadgen.results.diagnosis.remedies import RunOrigin, decode_prefills, fullest, remedy, transfer_rate, workers_for
from loadgen.results.diagnosis.schema import Cause, LimitCode, LimitedBy, TtftPart
from loadgen.results.diagnosis.worker_health import dead_worker, lagging_worker
from loadgen.results.evidence import NOTICEABLE_LOSS
from loadgen.results.figures.schema import WorkerFigures
from loadgen.results.schema import RunFigures

NOTICEABLE_FAILURES, NOTICEABLE_PREEMPTIONS = 0.01, 0.05  # for each success
LEAST_COST_S, LEAST_OF_TTFT, LEAST_OF_E2EL = 0.05, 0.25, 0.03
"""A part of TTFT is a cause only if it takes this long, and these shares of TTFT and E2EL. The largest needs no share
of TTFT."""
DECODE_OF_E2EL, DECODE_LEAST_S = 0.8, 0.5


class Finding(NamedTuple):
    """A cause, before its remedy is chosen."""

    code: LimitCode
    reason: str
    cost_s: float | None = None


def limited_by(figures: RunFigures, origin: RunOrigin | None = None) -> LimitedBy:
    """Faults come first. Decode takes most of any long reply, so it comes last."""

    def causes(*findings: Finding | None) -> list[Cause]:
        return [cause_of(figures, *finding, origin=origin) for finding in findings if finding]

    faults = [*causes(_client(figures)), *filter(None, [dead_worker(figures)]), *causes(_errors(figures))]
    costly = [*causes(*_cache_losses(figures), *_stages(figures)), *filter(None, [lagging_worker(figures)])]
    found = [*faults, *sorted(costly, key=lambda cause: -(cause["cost_s"] or 0)), *causes(_decode(figures))]
    if not found and figures["ttft_split_s"] is None and not any(w["waiting"] for w in figures["engines"]["workers"]):
        found = causes(Finding("unknown", "unknown: no engine showed its queue"))
    reason = "nothing that the engines show: no part of TTFT is long, and there is little cache loss"
    first, *others = found or causes(Finding("none", reason))
    return {**first, "others": others}


def cause_of(
    figures: RunFigures, code: LimitCode, reason: str, cost_s: float | None = None, *, origin: RunOrigin | None = None
) -> Cause:
    text, ab_command = remedy(figures, code, origin)
    return {"code": code, "reason": reason, "cost_s": cost_s, "remedy": text, "ab_command": ab_command}


def _client(figures: RunFigures) -> Finding | None:
    return Finding("client", "the client, not the server") if figures["client"]["starved"] else None


def _errors(figures: RunFigures) -> Finding | None:
    requests, errors = figures["requests"], figures["errors"]
    if requests["ok"] and requests["failed"] <= NOTICEABLE_FAILURES * requests["ok"]:
        return None
    if not errors:
        return Finding("errors", "no measured reply")
    return Finding("errors", f"errors: {errors[0]['message']} ({errors[0]['count']} of them)")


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
        by_deaths = sum(outage["prefilled_again_tokens"] or 0 for outage in figures["outages"])
        own = max(0, 1 - by_deaths / max(1, lost["evicted"] + lost["other_worker"] + lost["unknown"]))
        tokens = max(1, figures["tokens"]["input_total"])
        shares = {"eviction": own * lost["evicted"] / tokens, "routing": own * lost["other_worker"] / tokens}
    return {code: share for code, share in shares.items() if share > NOTICEABLE_LOSS}


def _of_prefill(figures: RunFigures, share_of_prompts: float) -> float:
    return min(1, share_of_prompts / max(NOTICEABLE_LOSS, 1 - (figures["cache"]["actual_hit"] or 0)))


def _cache_losses(figures: RunFigures) -> Iterator[Finding]:
    """Each takes its share of the prefill, and of the queue, which waits for prefill and for the room that it needs."""
    parts = _parts(figures)
    for code, share in sorted(recomputed(figures).items(), key=lambda item: -item[1]):
        again = f"{percent(share)} of prompt tokens were computed again"
        reasons = {
            "no_prefix_cache": f"the lack of a prefix cache: {again}, because it is off",
            "eviction": f"eviction: {again}, because the KV cache is too small for these sessions",
            "routing": f"routing: {again}, because turns went to a worker that did not hold their session",
        }
        cost_s = _of_prefill(figures, share) * (parts.get("prefill", 0) + parts.get("queue", 0))
        yield Finding(code, reasons[code], cost_s or None)


def _mean(workers: list[WorkerFigures], *, deferred: bool) -> float:
    """The requests that wait for their KV to arrive, or else the others that wait."""
    for_kv = sum(gauge["mean"] for worker in workers if (gauge := worker.get("deferred")))
    return for_kv if deferred else max(0, sum(gauge["mean"] for w in workers if (gauge := w.get("waiting"))) - for_kv)


def _parts(figures: RunFigures) -> dict[TtftPart, float]:
    """The split of TTFT. A queue that no histogram times takes what its length implies, by Little's law."""
    split = figures["ttft_split_s"] or {"unplaced": figures["ttft_s"]["mean"]}
    parts = {part: seconds for part, seconds in split.items() if seconds is not None}
    workers = figures["engines"]["workers"]
    decoding = [worker for worker in workers if worker["role"] == "decode"]
    lengths: dict[TtftPart, float] = {
        "queue": _mean(workers_for(figures, "queueing"), deferred=False),
        "router": _mean([w for w in workers if w["role"] == "frontend" or w["engine"] == "dynamo"], deferred=False),
        "decode_queue": _mean(decoding, deferred=False),
        "transfer": _mean([worker for worker in decoding if worker["engine"] != "sglang"], deferred=True),
    }
    for part, length in lengths.items():
        if length and part not in parts and "unplaced" in parts:
            parts[part] = min(parts["unplaced"], length * figures["measured_s"] / max(1, figures["requests"]["ok"]))
            parts["unplaced"] -= parts[part]
    return parts


def _stages(figures: RunFigures) -> Iterator[Finding]:
    """What is left of each part of TTFT when the cache's losses have taken theirs."""
    ttft_s, e2el_s, parts = figures["ttft_s"]["mean"] or 0, figures["e2el_s"]["mean"] or 0, _parts(figures)
    largest_s = max(parts.values(), default=0)
    least_s = max(LEAST_COST_S, LEAST_OF_E2EL * e2el_s, min(largest_s, LEAST_OF_TTFT * ttft_s))
    own_share = 1 - _of_prefill(figures, sum(recomputed(figures).values()))
    standing = _mean(workers_for(figures, "queueing"), deferred=False) >= 1
    named = []
    parts.setdefault("queue", 0)
    for part, seconds in parts.items():
        cost_s = own_share * seconds if part in ("queue", "prefill") else seconds
        if (cost_s if part == "prefill" else seconds) >= least_s or (part == "queue" and standing):
            code, reason = _stage(figures, part, f"{duration(seconds)} of the mean TTFT of {duration(ttft_s)}")
            # Prefill that no engine times may be most of it, and that is what a loss of cache costs.
            unweighed = part == "unplaced" and "prefill" not in parts and own_share < 1
            named.append(Finding(code, reason, None if unweighed else cost_s or None))
    yield from named
    preemptions = sum(worker.get("preemptions") or 0 for worker in workers_for(figures, "kv_full"))
    if preemptions > NOTICEABLE_PREEMPTIONS * figures["requests"]["ok"] and all(e.code != "kv_full" for e in named):
        yield Finding("kv_full", f"a full KV cache: running requests were preempted {preemptions:,.0f} times")


def _stage(figures: RunFigures, part: TtftPart, share: str) -> tuple[LimitCode, str]:
    match part:
        case "backlog":
            return "backlog", f"the cap on sessions in flight: {share} passes in the client, before a request is sent"
        case "outside":
            return "network", f"the router or the network: {share} passes outside the engine's own clock"
        case "router":
            return "router", f"the router's queue: {share} is spent waiting there, before any worker sees the request"
        case "frontend":
            return "frontend", f"the frontend: {share} passes outside the scheduler, as in rendering and tokenizing"
        case "decode_frontend":
            return "frontend", f"the decode worker's frontend: {share} passes before its scheduler has the request"
        case "queue":
            return _queue(figures, share)
        case "prefill":
            speed = f", at {rate:,.0f} uncached tok/s" if (rate := figures["prefill_tokens_per_s"]) else ""
            return "prefill", f"prefill: it takes {share}{speed}"
        case "transfer":
            speed = f", at {rate / 1e9:.3g} GB/s" if (rate := transfer_rate(figures)) else ""
            return "transfer", f"KV transfer: it takes {share}{speed}"
        case "decode_queue":
            evidence = _room_words(workers_for(figures, "decode_queue"))
            return "decode_queue", f"a decode worker with no room: {share} is spent waiting for it{evidence}"
        case "first_step":
            own = (
                f", as it computes {percent(again)} of the prompts itself"
                if (again := decode_prefills(figures))
                else ""
            )
            return "first_step", f"the decode worker's first step: it takes {share}{own}"
        case "unplaced":
            return "unknown", f"time that cannot be placed: {share} is in no stage that the scraped engines time"


def _queue(figures: RunFigures, share: str) -> tuple[LimitCode, str]:
    workers = workers_for(figures, "queueing")
    waiting = _mean(workers, deferred=False)
    if queue_code(figures) == "kv_full":
        return "kv_full", f"a full KV cache: {share} is spent waiting for room{_room_words(workers)}"
    if _mean([worker for worker in workers if worker["engine"] != "sglang"], deferred=True) > waiting:
        return "transfer", f"KV transfer: {share} is spent waiting for KV from another tier or worker"
    length = f", with {waiting:.1f} requests in the queue on average"
    return "queueing", f"queueing: {share} is spent waiting{length}{_room_words(workers)}"


def queue_code(figures: RunFigures) -> LimitCode:
    """The cause of the time in the queue before prefill."""
    worker = fullest(workers_for(figures, "queueing"))
    return "kv_full" if worker and worker["room"] and worker["room"]["full"] == "kv" else "queueing"


def _room_words(workers: list[WorkerFigures]) -> str:
    if (worker := fullest(workers)) is None or (room := worker["room"]) is None or room["full"] is None:
        return ""
    if room["full"] == "batch":
        return f", while the batch stands at its limit of {room['running']:.0f}"
    preempted = f", and {count:,.0f} preemptions" if (count := worker.get("preemptions")) else ""
    return f", with {percent(room['kv_usage'])} of the KV cache in use{preempted}"


def _decode(figures: RunFigures) -> Finding | None:
    """Only where the engines' histograms rule out a queue that would be the better answer."""
    ttft_s, e2el_s = figures["ttft_s"]["mean"] or 0, figures["e2el_s"]["mean"] or 0
    if not figures["ttft_split_s"] or (decode_s := e2el_s - ttft_s) < max(DECODE_LEAST_S, DECODE_OF_E2EL * e2el_s):
        return None
    pace = f"at {duration(figures['itl_s']['mean'])} a token"
    return Finding(
        "decode", f"decode: it takes {duration(decode_s)} of the mean E2EL of {duration(e2el_s)}, {pace}", decode_s
    )
