"""Ideal against actual cache hit, and where the lost tokens went, as far as the evidence says."""

import numpy as np

from loadgen.figures import stats
from loadgen.model import Json
from loadgen.rundir.table import Floats, Mask, Table

CAUSES = ("first_sight", "reframed", "evicted", "other_worker", "caching_off", "unknown")
ROUNDING_BLOCKS = 2  # engines cache whole blocks of their own size
LOOKBACK_TURNS = 16
SCATTERED = 0.35
"""Sessions scatter if this share of the turns that lost tokens hit exactly as far as an older turn had reached."""
HEADROOM = 1.5  # no cache holds exactly its even share
FULL = 0.9
TRANSFERRED = 0.9  # a decode worker is sent every whole block of a prompt


def summarize(table: Table, ok_mask: Mask, engines: Json) -> Json:
    """`table` holds the warm-up too, which filled the caches."""
    ok = table.where(ok_mask)
    size = np.nan_to_num(ok["input_tokens"])
    result: Json = {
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
    per_request = not (np.isnan(ok["cached_tokens"]).all() or result["usage_counts_transfers"])
    # Counters that hold other traffic too say nothing of this run's hits.
    others = engines["cross_check"].get("prompt_tokens", {}).get("verdict") == "more"
    if not size.sum() or not (per_request or (engines["totals"]["hit_rate"] is not None and not others)):
        return result
    block = ok["block_size"] * size / np.fmax(1, ok["planned_input_tokens"])
    reusable = np.minimum(size, ok["reusable_blocks"] * block)
    framed = np.clip(ok["framed_blocks"] * block, reusable, size)
    ideal = np.clip(ok["hit_blocks"] * block, framed, size)
    if per_request:  # some engines omit a zero
        cached = np.minimum(size, np.nan_to_num(ok["cached_tokens"]))
    else:  # only the sum is known: spread it over the part that could hit, then over the rest
        hits = min(1.0, engines["totals"]["hit_rate"]) * size.sum()
        cached = reusable * min(1.0, hits / max(1, reusable.sum()))
        cached += (size - cached) * (hits - cached.sum()) / max(1, (size - cached).sum())
    slack = ROUNDING_BLOCKS * np.maximum(64, ok["block_size"])
    missed = np.where(reusable - cached > slack, reusable - cached, 0)
    earlier = _earlier_turns(table)[:, ok_mask]
    stale = _stale(table, earlier, cached, slack) & (missed > 0) & per_request
    scattered = bool(stale.sum() >= 3 and stale.sum() >= SCATTERED * (missed > 0).sum())
    evicted, elsewhere = _blame(table, ok, earlier[0], stale, scattered, engines)
    caching = {worker["prefix_caching"] for worker in _cache_holders(engines)}
    caching_off = np.full(len(ok), caching == {False})
    evicted, elsewhere = evicted & ~caching_off, elsewhere & ~caching_off
    lost = {
        "reframed": np.maximum(0, ideal - np.maximum(framed, cached)).sum(),
        "caching_off": missed[caching_off].sum(),
        "evicted": missed[evicted].sum(),
        "other_worker": missed[elsewhere].sum(),
        "unknown": missed[~(evicted | elsewhere | caching_off)].sum(),
    }
    lost["first_sight"] = (size - cached).sum() - sum(lost.values())
    return result | {
        "actual_hit": float(cached.sum() / size.sum()),
        "source": "usage" if per_request else "engines",
        "lost_tokens": {cause: round(lost[cause]) for cause in CAUSES},
        "scattered": bool(lost["other_worker"] > 0.01 * size.sum()),
        "foreign_share": float(_foreign_tokens(ok, cached, ideal, slack, per_request) / size.sum()),
    }


def _foreign_tokens(ok: Table, cached: Floats, ideal: Floats, slack: Floats, per_request: bool) -> float:
    """Hits beyond the ideal, the template's opening and the system message, which any earlier run may have left."""
    unstated = np.where(ok["turn"] == 0, ok["input_tokens"], 0)  # older records do not give the system message's size
    system = np.where(np.isnan(ok["system_tokens"]), unstated, ok["system_tokens"])
    excess = cached - np.fmax(ideal, system) - slack
    return float(np.maximum(0, excess).sum() if per_request else max(0, excess.sum()))


def _usage_counts_transfers(ok: Table, engines: Json) -> bool:
    """A decode worker may report the KV that prefill sent it as cached."""
    uncached = ok["input_tokens"] - ok["cached_tokens"]
    if np.isnan(uncached).all():
        return False
    if (uncached <= 1).sum() >= 0.9 * len(ok) and (ok["hit_blocks"] < ok["total_blocks"]).sum() > 0.5 * len(ok):
        return True  # whole prompts, with text that was never sent before
    by_prefill = engines["totals"]["hit_rate"] if "prefill" in engines["roles"] else None
    by_usage = stats.ratio(np.nansum(ok["cached_tokens"]), np.nansum(ok["input_tokens"])) or 0
    return by_prefill is not None and by_usage > max(TRANSFERRED, by_prefill + 0.02)


def _cache_holders(engines: Json) -> list[Json]:
    workers = [w for w in engines["workers"] if w["samples"] and w["role"] not in ("decode", "frontend")]
    return [worker for worker in workers if worker["engine"] not in (None, "dynamo")]


def _earlier_turns(table: Table) -> Floats:
    """For each request, the rows of the turns before it in its stream, the latest first; -1 where there is none."""
    order = np.lexsort((table["sent"], table["stream"], table["session"]))
    key = (table["session"] * len(table.labels["stream"]) + table["stream"])[order]
    earlier = np.full((LOOKBACK_TURNS, len(table)), -1, np.int32)
    for back in range(1, min(LOOKBACK_TURNS + 1, len(table))):
        earlier[back - 1, order[back:]] = np.where(key[back:] == key[:-back], order[:-back], -1)
    return earlier  # type: ignore[return-value]


def _stale(table: Table, earlier: Floats, cached: Floats, slack: Floats) -> Mask:
    """A worker that last saw this stream some turns ago holds exactly that turn's prompt."""
    stale = np.zeros(len(cached), bool)
    for rows in earlier[1:].astype(np.int32):
        stale |= (rows >= 0) & (abs(table["input_tokens"][rows] - cached) <= slack)
    return stale


def _blame(table: Table, ok: Table, previous: Floats, stale: Mask, scattered: bool, engines: Json) -> tuple[Mask, Mask]:
    """Which requests lost their reusable tokens to eviction, and which to routing."""
    workers = _cache_holders(engines)
    caches = sum(max(1, len(worker["ranks"])) for worker in workers)
    unscraped = any(check["verdict"] == "fewer" for check in engines["cross_check"].values())
    alone = caches == 1 and not unscraped and not any(worker["mixed_processes"] for worker in workers)
    capacities = [w["capacity_tokens"] and max(w["capacity_tokens"], w["host_capacity_tokens"] or 0) for w in workers]
    never = np.zeros(len(ok), bool)
    if capacities and all(capacities):
        could_evict = _working_set(table, ok, previous) * (HEADROOM if caches > 1 else 1.1) / caches >= min(capacities)
        roomy = ~could_evict
    else:
        full = any((w["kv_usage"] or {}).get("max", 0) >= FULL or w["preemptions"] for w in workers)
        could_evict, roomy = never | full | alone, never
    if any(worker["restarts"] for worker in workers):  # a restart empties a cache too
        roomy = never
    if alone:
        return could_evict, never
    if scattered:
        return never, stale | roomy | ~could_evict
    return could_evict, roomy & (caches > 1)


def _working_set(table: Table, ok: Table, previous: Floats) -> Floats:
    """The most tokens that the caches can have been asked to hold since each request's stream last spoke."""
    tokens = np.nan_to_num(np.fmax(table["input_tokens"], table["planned_input_tokens"]))
    tokens = tokens + np.nan_to_num(table["output_tokens"])

    def total_by(times: Floats, amounts: Floats, limits: Floats) -> Floats:
        order = times.argsort()
        return np.append(0, amounts[order].cumsum())[times[order].searchsorted(limits, "right")]

    since = np.where(previous >= 0, table["sent"][previous.astype(int)], -np.inf)
    touched = total_by(table["sent"], tokens, ok["sent"]) - total_by(table["end"], tokens, since)
    return np.minimum(touched, total_by(table["sent"], tokens - np.nan_to_num(table["cached_tokens"]), ok["sent"]))
