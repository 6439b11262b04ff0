"""Ideal against actual cache hit, and where the lost tokens went, as far as the evidence says."""

import numpy as np
from numpy.typing import NDArray

from loadgen.results.figures import stats
from loadgen.results.figures.schema import CacheFigures, EngineFigures, WorkerFigures
from loadgen.results.folder.table import Floats, Mask, Table

RowNumbers = NDArray[np.int32]
ROUNDING_BLOCKS = 2  # engines cache whole blocks of their own size
LOOKBACK_TURNS = 16
SCATTERED = 0.35
"""Sessions scatter if this share of the turns that lost tokens hit exactly as far as an older turn had reached."""
HEADROOM = 1.5  # no cache holds exactly its even share
FULL = 0.9
TRANSFERRED = 0.9  # a decode worker is sent every whole block of a prompt


def summarize(table: Table, ok_mask: Mask, engines: EngineFigures) -> tuple[CacheFigures, list[str | None]]:
    """Also gives the cause of most of each success's misses. `table` holds the warm-up too, which filled the caches."""
    ok = table.where(ok_mask)
    size = np.nan_to_num(ok["input_tokens"])
    result: CacheFigures = {
        "ideal_hit": stats.ratio(ok["hit_blocks"].sum(), ok["total_blocks"].sum()),
        "ideal_hit_blocks": int(ok["hit_blocks"].sum()),
        "total_blocks": int(ok["total_blocks"].sum()),
        "actual_hit": None,
        "source": None,
        "lost_tokens": None,
        "scattered": None,
        "foreign_share": None,
        "usage_counts_transfers": _usage_counts_transfers(ok, engines),
    }
    unknown: list[str | None] = [None] * len(ok)
    if not size.sum():
        return result, unknown
    block, reusable = _block_tokens(ok), _reusable_tokens(ok)
    framed = np.clip(ok["framed_blocks"] * block, reusable, size)
    ideal = np.clip(ok["hit_blocks"] * block, framed, size)
    per_request = not (np.isnan(ok["cached_tokens"]).all() or result["usage_counts_transfers"])
    if per_request:
        cached = np.minimum(size, np.nan_to_num(ok["cached_tokens"]))  # some engines omit a zero
    elif (hit_rate := _own_hit_rate(engines)) is not None:
        cached = _spread(min(1.0, hit_rate) * size.sum(), reusable, size)
    else:
        return result, unknown
    result["actual_hit"] = float(cached.sum() / size.sum())
    result["source"] = "usage" if per_request else "engines"
    if _unplanned(ok):
        return result, unknown
    slack, missed = _slack_tokens(ok), missed_tokens(ok, cached)
    earlier = _earlier_turns(table)[:, ok_mask]
    stale = _stale(table, earlier, cached, slack) & (missed > 0) & per_request
    scattered = bool(stale.sum() >= 3 and stale.sum() >= SCATTERED * (missed > 0).sum())
    evicted, elsewhere = _blame(table, ok, earlier[0], stale, scattered, engines)
    caching = {worker["prefix_caching"] for worker in _cache_holders(engines)}
    caching_off = np.full(len(ok), caching == {False})
    evicted, elsewhere = evicted & ~caching_off, elsewhere & ~caching_off
    by_request = {
        "reframed": np.maximum(0, ideal - np.maximum(framed, cached)),
        "caching_off": np.where(caching_off, missed, 0),
        "evicted": np.where(evicted, missed, 0),
        "other_worker": np.where(elsewhere, missed, 0),
        "unknown": np.where(evicted | elsewhere | caching_off, 0, missed),
    }
    by_request["first_sight"] = size - cached - sum(by_request.values())
    lost = {cause: tokens.sum() for cause, tokens in by_request.items()}
    result["lost_tokens"] = {
        "first_sight": round(lost["first_sight"]),
        "reframed": round(lost["reframed"]),
        "evicted": round(lost["evicted"]),
        "other_worker": round(lost["other_worker"]),
        "caching_off": round(lost["caching_off"]),
        "unknown": round(lost["unknown"]),
    }
    result["scattered"] = bool(lost["other_worker"] > 0.01 * size.sum())
    result["foreign_share"] = float(_foreign_tokens(ok, cached, ideal, slack, per_request) / size.sum())
    if not per_request:
        return result, unknown
    causes = list(by_request)
    largest = np.argmax(list(by_request.values()), axis=0).tolist()
    return result, [causes[index] if misses else None for index, misses in zip(largest, size > cached, strict=True)]


def missed_tokens(table: Table, cached: Floats | None = None) -> Floats:
    """Of each prompt, those that this run had sent before and that were computed again."""
    missed = _reusable_tokens(table) - (np.nan_to_num(table["cached_tokens"]) if cached is None else cached)
    return np.where(missed > _slack_tokens(table), missed, 0)


def _block_tokens(table: Table) -> Floats:
    """In the server's tokens."""
    return table["block_size"] * np.nan_to_num(table["input_tokens"]) / np.fmax(1, table["planned_input_tokens"])


def _reusable_tokens(table: Table) -> Floats:
    return np.minimum(np.nan_to_num(table["input_tokens"]), table["reusable_blocks"] * _block_tokens(table))


def _slack_tokens(table: Table) -> Floats:
    return ROUNDING_BLOCKS * np.maximum(64, table["block_size"])


def uncached_tokens(ok: Table) -> tuple[Floats, bool]:
    """Of each prompt, and whether the server reported them. If it did not, they are those of an ideal cache."""
    reported = not np.isnan(ok["cached_tokens"]).all()
    cached = np.nan_to_num(ok["cached_tokens"]) if reported else ok["hit_blocks"] * ok["block_size"]
    if not reported and _unplanned(ok):
        cached = np.full(len(ok), np.nan)
    return ok["input_tokens"] - cached, reported


def _unplanned(ok: Table) -> bool:
    """Another tool sent the prompts, and what they share is not known."""
    return bool(np.isnan(ok["planned_input_tokens"]).all())


def _own_hit_rate(engines: EngineFigures) -> float | None:
    """None if the counters hold other traffic too: then they say nothing of this run's hits."""
    check = engines["cross_check"].get("prompt_tokens")
    if check and check["verdict"] == "more":
        return None
    return engines["totals"]["hit_rate"]


def _spread(hits: float, reusable: Floats, size: Floats) -> Floats:
    """Each request's part of a sum of hits: first over the tokens that could hit, then over the rest."""
    cached: Floats = reusable * min(1.0, hits / max(1, reusable.sum()))
    cached += (size - cached) * (hits - cached.sum()) / max(1, (size - cached).sum())
    return cached


def _foreign_tokens(ok: Table, cached: Floats, ideal: Floats, slack: Floats, per_request: bool) -> float:
    """Hits beyond the ideal, the template's opening and the system message, which any earlier run may have left."""
    unstated = np.where(ok["turn"] == 0, ok["input_tokens"], 0)  # older records do not give the system message's size
    system = np.where(np.isnan(ok["system_tokens"]), unstated, ok["system_tokens"])
    excess = cached - np.fmax(ideal, system) - slack
    return float(np.maximum(0, excess).sum() if per_request else max(0, excess.sum()))


def _usage_counts_transfers(ok: Table, engines: EngineFigures) -> bool:
    """A decode worker may report the KV that prefill sent it as cached."""
    uncached = ok["input_tokens"] - ok["cached_tokens"]
    if np.isnan(uncached).all():
        return False
    if (uncached <= 1).sum() >= 0.9 * len(ok) and (ok["hit_blocks"] < ok["total_blocks"]).sum() > 0.5 * len(ok):
        return True  # whole prompts, with text that was never sent before
    by_prefill = engines["totals"]["hit_rate"] if "prefill" in engines["roles"] else None
    by_usage = stats.ratio(np.nansum(ok["cached_tokens"]), np.nansum(ok["input_tokens"])) or 0
    return by_prefill is not None and by_usage > max(TRANSFERRED, by_prefill + 0.02)


def _cache_holders(engines: EngineFigures) -> list[WorkerFigures]:
    workers = [w for w in engines["workers"] if w["samples"] and w["role"] not in ("decode", "frontend")]
    return [worker for worker in workers if worker["engine"] not in (None, "dynamo")]


def _earlier_turns(table: Table) -> RowNumbers:
    """For each request, the rows of the turns before it in its stream, the latest first; -1 where there is none."""
    order = np.lexsort((table["sent"], table["stream"], table["session"]))
    key = (table["session"] * len(table.labels["stream"]) + table["stream"])[order]
    earlier = np.full((LOOKBACK_TURNS, len(table)), -1, np.int32)
    for back in range(1, min(LOOKBACK_TURNS + 1, len(table))):
        earlier[back - 1, order[back:]] = np.where(key[back:] == key[:-back], order[:-back], -1)
    return earlier


def _stale(table: Table, earlier: RowNumbers, cached: Floats, slack: Floats) -> Mask:
    """A worker that last saw this stream some turns ago holds exactly that turn's prompt."""
    stale = np.zeros(len(cached), bool)
    for rows in earlier[1:]:
        stale |= (rows >= 0) & (abs(table["input_tokens"][rows] - cached) <= slack)
    return stale


def _blame(
    table: Table, ok: Table, previous: RowNumbers, stale: Mask, scattered: bool, engines: EngineFigures
) -> tuple[Mask, Mask]:
    """Which requests lost their reusable tokens to eviction, and which to routing."""
    workers = _cache_holders(engines)
    caches = sum(worker["rank_count"] for worker in workers)
    unscraped = any(check["verdict"] == "fewer" for check in engines["cross_check"].values())
    alone = caches == 1 and not unscraped and not any(worker["mixed_processes"] for worker in workers)
    capacities = [_capacity_tokens(worker) for worker in workers]
    never = np.zeros(len(ok), bool)
    if capacities and all(capacities):
        smallest = min(filter(None, capacities))
        could_evict = _working_set(table, ok, previous) * (HEADROOM if caches > 1 else 1.1) / caches >= smallest
        roomy = ~could_evict
    else:
        full = any(map(_was_full, workers))
        could_evict, roomy = never | full | alone, never
    if any(worker["restarts"] for worker in workers):  # a restart empties a cache too
        roomy = never
    if alone:
        return could_evict, never
    if scattered:
        return never, stale | roomy | ~could_evict
    return could_evict, roomy & (caches > 1)


def _capacity_tokens(worker: WorkerFigures) -> int | None:
    """Of its largest tier. None unless that of the GPU is known."""
    if not worker["capacity_tokens"]:
        return None
    return max(worker["capacity_tokens"], worker["host_capacity_tokens"] or 0)


def _was_full(worker: WorkerFigures) -> bool:
    usage = worker["kv_usage"]
    return bool(worker["preemptions"]) or (usage is not None and usage["max"] >= FULL)


def _working_set(table: Table, ok: Table, previous: RowNumbers) -> Floats:
    """The most tokens that the caches can have been asked to hold since each request's stream last spoke."""
    tokens = np.nan_to_num(np.fmax(table["input_tokens"], table["planned_input_tokens"]))
    tokens = tokens + np.nan_to_num(table["output_tokens"])

    def total_by(times: Floats, amounts: Floats, limits: Floats) -> Floats:
        order = times.argsort()
        return np.append(0, amounts[order].cumsum())[times[order].searchsorted(limits, "right")]

    since = np.where(previous >= 0, table["sent"][previous], -np.inf)
    touched = total_by(table["sent"], tokens, ok["sent"]) - total_by(table["end"], tokens, since)
    return np.minimum(touched, total_by(table["sent"], tokens - np.nan_to_num(table["cached_tokens"]), ok["sent"]))
