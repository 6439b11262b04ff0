"""Where the mean TTFT went, and how fast the engines prefill and decode, from their own histograms."""

import math
from collections import defaultdict

import numpy as np

from loadgen.engines.roles import generates
from loadgen.results.diagnosis.schema import StepTime, TtftPart
from loadgen.results.figures.schema import EngineFigures
from loadgen.results.figures.workers import WorkerView, mean_timing_s

OVERSHOOT = 0.15
"""The engines also time requests that the client gave up on, so their mean may pass the client's by this share."""
DOUBT_SHARE, DOUBT_FLOOR_S = 0.25, 0.02
Split = dict[TtftPart, float | None]


def split_ttft(client_s: float | None, workers: list[WorkerView], engines: EngineFigures) -> Split | None:
    """None if no engine times its first tokens, or if the engines' requests were not the client's."""
    if client_s is None or any(check["verdict"] == "more" for check in engines["cross_check"].values()):
        return None
    frontends = [w for w in workers if w.role == "frontend" or w.mapping.engine == "dynamo"]
    decoding = [w for w in workers if w.role == "decode"]
    prefilling = [w for w in workers if w not in frontends and w not in decoding]
    engine_s = mean_timing_s(prefilling, "ttft")
    queue_s, prefill_s = mean_timing_s(prefilling, "queue"), mean_timing_s(prefilling, "prefill")
    if queue_s is not None:
        queue_s += mean_timing_s(prefilling, "bootstrap") or 0
    transfer_s, decode_s = mean_timing_s(prefilling, "transfer"), mean_timing_s(decoding, "ttft")
    if engine_s is not None and decode_s is not None:
        # SGLang's two workers are sent a request at once. Elsewhere the decode worker gets it when prefill has ended.
        after_prefill_s = max(0, decode_s - engine_s) if decoding[0].mapping.engine == "sglang" else decode_s
        transfer_s, engine_s = (transfer_s or 0) + after_prefill_s, engine_s + after_prefill_s
    server_s = mean_timing_s(frontends, "ttft") or engine_s
    if server_s is None or server_s > (1 + OVERSHOOT) * client_s:
        return None
    split: Split = {"outside": None, "frontend": None, "queue": queue_s, "prefill": prefill_s, "transfer": transfer_s}
    if queue_s is not None and prefill_s is not None:  # else the rest of the engine's time holds them too
        rest_s = max(0, server_s - queue_s - prefill_s - (transfer_s or 0))
        if _unfinished_share(prefilling) * queue_s <= max(DOUBT_FLOOR_S, DOUBT_SHARE * rest_s):
            split["frontend"] = rest_s
            server_s = sum(filter(None, split.values()))
    split["outside"] = max(0, client_s - server_s)
    scale = min(1, client_s / server_s) if server_s else 1
    return {part: None if seconds is None else seconds * scale for part, seconds in split.items()}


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
        if not (generates(worker.role) and worker.counters):
            continue
        running = worker.over_time("running") / max(1, len(worker.mapping.parts.get("running", ())))
        sums, counts = (np.diff(np.nan_to_num(worker.over_time(f"step_{part}"))) for part in ("sum", "count"))
        for batch, total_s, count in zip((running[:-1] + running[1:]) / 2, sums, counts, strict=True):
            if count > 0 and not np.isnan(batch):
                size = 2 ** round(math.log2(max(1, batch)))
                seconds[size] += float(total_s)
                steps[size] += float(count)
    return [
        {"batch": size, "step_s": seconds[size] / steps[size], "steps": round(steps[size])} for size in sorted(steps)
    ]
