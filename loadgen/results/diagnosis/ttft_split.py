"""Where the mean TTFT went, and how fast the engines prefill and decode, from their own histograms."""

import math
from collections import defaultdict
from typing import NamedTuple, get_args

import numpy as np

from loadgen.engines.roles import generates
from loadgen.results.diagnosis.schema import StepTime, TtftPart
from loadgen.results.figures.schema import EngineFigures
from loadgen.results.figures.workers import WorkerView, mean_timing_s, timing_totals

OVERSHOOT = 0.15
"""The engines also time requests that the client gave up on, so their mean may pass the client's by this share."""
LEAST_TIMED = 0.8
"""Engines that timed a smaller share of the client's requests say nothing of the time outside the server."""
DOUBT_SHARE, DOUBT_FLOOR_S = 0.25, 0.02
Split = dict[TtftPart, float | None]


class _Timed(NamedTuple):
    parts: Split  # those that can be named
    total_s: float | None  # from the request's arrival to its first token, if all of that is timed


def split_ttft(
    client_s: float | None,
    workers: list[WorkerView],
    engines: EngineFigures,
    requests: int = 0,
    backlog_s: float | None = None,
) -> Split | None:
    """None if no engine times any stage, or if the engines' requests were not the client's `requests`."""
    if client_s is None or any(check["verdict"] == "more" for check in engines["cross_check"].values()):
        return None
    routers = [w for w in workers if w.role == "frontend" or w.mapping.engine == "dynamo"]
    decoding = [w for w in workers if w.role == "decode"]
    prefilling = [w for w in workers if w not in routers and w not in decoding]
    sent_s = client_s - (backlog_s or 0)
    if not decoding and all(w.role is None for w in prefilling):
        timed = _of_workers(prefilling)
    elif any(w.mapping.engine == "sglang" for w in (*prefilling, *decoding)):
        timed = _of_sglang_pair(prefilling, decoding)
    else:
        no_room = any(row["room"] and row["room"]["full"] for row in engines["workers"] if row["role"] == "decode")
        timed = _of_pair(prefilling, decoding, sent_s, no_room)
    counts = [timing_totals(group, "ttft")[1] for group in (routers, decoding, prefilling)]
    counted = next(filter(None, counts), 0)
    parts, server_s = _with_routers(timed, routers, counted or requests)
    known_s = max(server_s or 0, _sum(parts))
    if not known_s or (server_s or known_s) > (1 + OVERSHOOT) * sent_s:
        return None
    scale = min(1, sent_s / known_s)
    split: Split = dict.fromkeys(get_args(TtftPart))
    split |= {part: seconds * scale for part, seconds in parts.items() if seconds is not None}
    split["backlog"] = backlog_s
    if server_s is not None and counted >= LEAST_TIMED * requests:
        split["outside"] = max(0, sent_s - known_s)
    rest_s = client_s - _sum(split)
    split["unplaced"] = rest_s if rest_s > 1e-9 else None
    return split


def _sum(parts: Split) -> float:
    return sum(filter(None, parts.values()))


def _plus(*seconds: float | None) -> float | None:
    return None if all(each is None for each in seconds) else sum(filter(None, seconds))


def _of_workers(workers: list[WorkerView]) -> _Timed:
    total_s, queue_s, prefill_s = (mean_timing_s(workers, timing) for timing in ("ttft", "queue", "prefill"))
    parts: Split = {"frontend": None, "queue": queue_s, "prefill": prefill_s}
    if total_s is not None and queue_s is not None and prefill_s is not None:  # else the rest holds them too
        rest_s = max(0, total_s - queue_s - prefill_s)
        if _unfinished_share(workers) * queue_s <= max(DOUBT_FLOOR_S, DOUBT_SHARE * rest_s):
            parts["frontend"] = rest_s
    return _Timed(parts, total_s)


def _of_pair(prefilling: list[WorkerView], decoding: list[WorkerView], sent_s: float, no_room: bool) -> _Timed:
    """A decode worker gets the request when prefill has ended, and holds it in its queue while the KV is moved."""
    first, second = _of_workers(prefilling), _of_workers(decoding)
    held_s, total_s = second.parts["queue"], None
    if first.total_s is not None and second.total_s is not None:
        total_s = first.total_s + second.total_s
        if held_s is not None and total_s > sent_s + first.total_s / 2:
            # With some connectors both workers get it at once, so the queue holds the whole prefill too.
            held_s, total_s = max(0, held_s - first.total_s), second.total_s
    transfer_s = _transfer_s(decoding) or _transfer_s(prefilling)
    parts: Split = {**first.parts, "decode_frontend": second.parts["frontend"]}
    if held_s is not None:
        deferred_share = _deferred_share(decoding)
        if transfer_s is None:
            transfer_s = held_s * (float(not no_room) if deferred_share is None else deferred_share)
        elif not no_room:  # The histogram leaves out the handshake, and the wait until the scheduler sees the end.
            transfer_s = max(transfer_s, held_s * (deferred_share or 0))
        parts["decode_queue"] = max(0, held_s - transfer_s)
        if second.parts["prefill"] is not None:  # A transfer may also go on into the first step.
            parts["first_step"] = max(0, second.parts["prefill"] - max(0, transfer_s - held_s))
    return _Timed({**parts, "transfer": transfer_s}, total_s)


def _transfer_s(workers: list[WorkerView]) -> float | None:
    """For the mean request. One that the worker had cached takes none, and the ranks of another move theirs at once."""
    seconds, transfers = timing_totals(workers, "transfer")
    return seconds / max(transfers, timing_totals(workers, "ttft")[1]) if transfers else None


def _deferred_share(workers: list[WorkerView]) -> float | None:
    shown = [w for w in workers if "deferred" in w.mapping.parts]
    deferred, waiting = (sum(np.nansum(w.over_time(name)) for w in shown) for name in ("deferred", "waiting"))
    return min(1.0, float(deferred / waiting)) if waiting else None


def _of_sglang_pair(prefilling: list[WorkerView], decoding: list[WorkerView]) -> _Timed:
    """Both workers get the request at once. Prefill begins when the decode worker has set KV aside for it."""
    queue_s, prefill_s, transfer_s, held_s = (
        mean_timing_s(prefilling, timing) for timing in ("queue", "prefill", "transfer", "bootstrap")
    )
    total_s, room_s, handshake_s = (mean_timing_s(decoding, timing) for timing in ("ttft", "bootstrap", "handshake"))
    room_s = held_s if room_s is None else room_s
    handshake_s = min(handshake_s or 0, room_s or 0)
    parts: Split = {
        "queue": None if queue_s is None else queue_s + max(0, (held_s or 0) - (room_s or 0)),
        "prefill": prefill_s,
        "transfer": _plus(transfer_s, handshake_s or None),
        "decode_queue": _plus(room_s and room_s - handshake_s, mean_timing_s(decoding, "queue")),
    }
    if total_s is not None and None not in (queue_s, prefill_s, transfer_s, room_s):
        parts["frontend"] = max(0, total_s - _sum(parts))
    return _Timed(parts, total_s)


def _with_routers(behind: _Timed, routers: list[WorkerView], requests: float) -> _Timed:
    waited_s, samples = timing_totals(routers, "router")
    if not samples:  # By Little's law, the waits add up to the area under the queue's length.
        waited_s = sum(np.nansum(w.over_time("waiting")[1:] * np.diff(w.window.times_s)) for w in routers)
    router_s = float(waited_s / requests) if requests and (samples or waited_s) else None
    parts: Split = {**behind.parts, "router": router_s}
    if (total_s := mean_timing_s(routers, "ttft")) is None:
        return _Timed(parts, behind.total_s and behind.total_s + (router_s or 0))
    render_s = mean_timing_s(routers, "render")
    if render_s is None and behind.total_s is not None:
        render_s = max(0, total_s - behind.total_s - (router_s or 0))
    parts["frontend"] = _plus(parts.get("frontend"), render_s)
    if parts.get("transfer") is None and (handover_s := mean_timing_s(routers, "handover")) is not None:
        parts["transfer"] = min(handover_s, max(0, total_s - _sum(parts)))
    return _Timed(parts, total_s)


def _unfinished_share(workers: list[WorkerView]) -> float:
    """vLLM counts TTFT at the first token, but the queue only when the request ends, which can look like frontend."""
    begun, ended = (
        sum(w.totals.get(f"{timing}_count", 0) for w in workers if w.counters) for timing in ("ttft", "queue")
    )
    return max(0, 1 - ended / begun) if begun else 0


def prefill_rate(split: Split | None, uncached_tokens_per_request: float | None) -> float | None:
    if split is None or not split["prefill"] or not uncached_tokens_per_request:
        return None
    return uncached_tokens_per_request / split["prefill"]


def step_times(workers: list[WorkerView]) -> list[StepTime]:
    """Each interval between two scrapes goes to the power of two that is nearest to its batch size."""
    seconds, steps = defaultdict[int, float](float), defaultdict[int, float](float)
    for worker in workers:
        if generates(worker.role):
            for batch, total_s, count in zip(*worker.steps, strict=True):
                size = 2 ** round(math.log2(batch))
                seconds[size] += float(total_s)
                steps[size] += float(count)
    return [
        {"batch": size, "step_s": seconds[size] / steps[size], "steps": round(steps[size])} for size in sorted(steps)
    ]
