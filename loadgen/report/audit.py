"""The client's own error: could its delays have moved a P90?"""

from collections import Counter

import numpy as np

from loadgen.clock import NS_PER_S
from loadgen.model import Json
from loadgen.report import stats
from loadgen.report.latency import METRICS, latencies
from loadgen.report.words import duration
from loadgen.rundir.read import Floats, Table

SHARE, FLOOR_S = 0.01, 0.002
BACKLOG_S = 0.01  # what piled up in a stall is read within this long, or the next stall begins
REMEDY = "give the client more cores or more --procs, or move it off the busy host"


def audit(lines: dict[int, list[Json]], measured: Table, ok: Table, from_due: bool) -> Json:
    """`lines` is each shard's audit. Times in the tables count from the start of the measurement."""
    origin_ns = measured.origin_ns
    lags: Counter[int] = Counter()
    stalls: dict[int, Floats] = {}
    spans_s, cpu_s = {}, {}
    for shard, entries in lines.items():
        during = [entry for entry in entries if entry["ns"] >= origin_ns]
        for entry in during[1:]:  # the first was written as the measurement began, and covers the time before it
            lags.update(dict(entry["lag_us"]))
        found = [(ns - origin_ns, lag_ns) for entry in during[1:] for ns, lag_ns in entry["stalls"]]
        stalls[shard] = np.array(found, float).reshape(-1, 2) / NS_PER_S
        if len(during) > 1:
            spans_s[shard] = (during[-1]["ns"] - during[0]["ns"]) / NS_PER_S
            cpu_s[shard] = during[-1]["cpu_s"] - during[0]["cpu_s"]
    late = lateness(measured)
    moved = _moved(ok, stalls, from_due)
    result = {
        "shards": len(lines),
        "loop_lag_s": _distribution(lags),
        "send_lateness_s": stats.describe(late) | {"max": float(late.max()) if len(late) else None},
        "cpu_s": sum(cpu_s.values()) if cpu_s else None,
        "cpu_share": max((cpu_s[shard] / spans_s[shard] for shard in spans_s), default=None),
        "peak_bytes": max((entry["peak_bytes"] for entries in lines.values() for entry in entries), default=None),
        "resent": int(np.nansum(measured["resent"])),
        "p90_moved_s": moved,
    }
    return result | {"starved": _starved(result, ok, stalls, spans_s, from_due)}


def lateness(table: Table) -> Floats:
    """From due to sent, less what the server's accept queue and the cap on sessions took."""
    return np.maximum(0, table["sent"] - table["due"] - (table["connect_ns"] + table["held_ns"]) / NS_PER_S)


def _distribution(counts_us: Counter[int]) -> Json:
    values = np.array(sorted(counts_us), float)
    shares = np.cumsum([counts_us[value] for value in sorted(counts_us)]) / max(1, counts_us.total())
    points = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
    return {name: float(values[shares.searchsorted(q)]) / 1e6 if counts_us else None for name, q in points.items()}


def _delays(stamps: Floats, stalls: Floats) -> Floats:
    """The most that each stamp can be late by: since the start of the stall that it ended."""
    if not len(stalls):
        return np.zeros(len(stamps))
    starts, lags = stalls[np.maximum(0, stalls[:, 0].searchsorted(stamps) - 1)].T
    return np.where((starts <= stamps) & (stamps <= starts + lags + np.minimum(lags, BACKLOG_S)), stamps - starts, 0)


def _moved(ok: Table, stalls: dict[int, Floats], from_due: bool) -> Json:
    """How far each P90 falls when every stamp is set back by the most that the client can have delayed it."""
    columns = dict(ok.columns)
    for name in ("first_token", "last_token"):
        columns[name] = stamps = ok[name].copy()
        for shard, own in stalls.items():
            mine = ok["shard"] == shard
            stamps[mine] = np.maximum(stamps[mine] - _delays(stamps[mine], own), ok["sent"][mine])
    columns["due"] = ok["due"] + lateness(ok)
    raw, best = latencies(ok, from_due), latencies(Table(ok.origin_ns, columns, ok.labels), from_due)
    pairs = {name: (stats.describe(raw[name])["p90"], stats.describe(best[name])["p90"]) for name in METRICS}
    return {name: None if a is None or b is None else abs(a - b) for name, (a, b) in pairs.items()}


def _starved(
    found: Json, ok: Table, stalls: dict[int, Floats], spans_s: dict[int, float], from_due: bool
) -> str | None:
    values = latencies(ok, from_due)
    limits = {name: max(FLOOR_S, SHARE * (stats.describe(values[name])["p90"] or 0)) for name in METRICS}
    causes = [
        f"its delays may have moved P90 {name.upper()} by {duration(moved)}"
        for name, moved in found["p90_moved_s"].items()
        if moved is not None and moved > limits[name]
    ]
    for shard, span_s in spans_s.items():  # a token that comes at a random moment waits for the rest of a stall
        if (stalled := np.maximum(0, stalls[shard][:, 1] - limits["ttft"]).sum() / span_s) > 0.1:
            causes.append(f"the event loop of shard {shard} was stalled {stalled:.0%} of the time")
    if (found["send_lateness_s"]["p50"] or 0) > limits["e2el"]:
        causes.append(f"most requests left late, by {duration(found['send_lateness_s']['p50'])} at the median")
    return (
        f"the client could not keep up, so the latencies cannot be trusted: {causes[0]}; {REMEDY}"
        if causes and len(ok)
        else None
    )
