"""The client's own error: could its delays have moved a P90?"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from loadgen.clock import NS_PER_S, TIMER_STEP_S
from loadgen.figures import stats
from loadgen.figures.latency import METRICS, latencies
from loadgen.figures.schema import ClientAudit, LoopLag
from loadgen.figures.units import duration
from loadgen.rundir.lines import AuditLine
from loadgen.rundir.table import Floats, Table

SHARE, FLOOR_S = 0.01, 0.002
LATE_SHARE, LATE_FLOOR_S = 0.05, 0.01  # a late send bends no latency by itself, but it thins the load
BACKLOG_S = 0.01  # what piled up in a stall is read within this long, or the next stall begins
REMEDY = "give the client more cores or more --procs, or move it off the busy host"


class _Watch(NamedTuple):
    """One shard over the measured window."""

    stalls: Floats  # rows of start and length, in seconds
    tick_s: float
    span_s: float
    cpu_s: float

    def share_late_by(self, limit_s: float) -> float:
        """Of tokens that come at random moments. A late tick stands for its interval and the rest of its stall."""
        lags = self.stalls[:, 1] - TIMER_STEP_S  # a tick can be that late on a loop that would read a token at once
        return min(1.0, float((lags - limit_s + self.tick_s)[lags > limit_s].sum()) / self.span_s)


def audit(lines: dict[int, list[AuditLine]], measured: Table, ok: Table, from_due: bool) -> ClientAudit:
    """`lines` is each shard's audit. Times in the tables count from the start of the measurement."""
    lags_us: Counter[int] = Counter()
    watches = {}
    for shard, entries in lines.items():
        in_window = [entry for entry in entries if entry["ns"] >= measured.origin_ns]
        if len(in_window) < 2:
            continue
        first, *later = in_window  # the first was written as the measurement began, and covers the time before it
        watches[shard] = _watch(first, later, measured.origin_ns)
        for entry in later:
            lags_us.update(dict(entry["lag_us"]))
    late, p90s = lateness(measured), _p90s(ok, from_due)
    best = _p90s(_set_back(ok, watches), from_due)
    result: ClientAudit = {
        "shards": len(lines),
        "loop_lag_s": _loop_lag(lags_us),
        "send_lateness_s": {**stats.describe(late), "max": float(late.max()) if len(late) else None},
        "cpu_s": sum(watch.cpu_s for watch in watches.values()) if watches else None,
        "cpu_share": max((watch.cpu_s / watch.span_s for watch in watches.values()), default=None),
        "peak_bytes": max((entry["peak_bytes"] for entries in lines.values() for entry in entries), default=None),
        "resent": int(np.nansum(measured["resent"])),
        "coarse_ends": int(np.nansum(ok["coarse"])),
        "p90_moved_s": {name: None if p90 is None else abs(p90 - (best[name] or 0)) for name, p90 in p90s.items()},
        "starved": None,
    }
    result["starved"] = _starved(result, p90s, watches)
    return result


def _watch(first: AuditLine, later: list[AuditLine], origin_ns: int) -> _Watch:
    stalls_ns = [(ns - origin_ns, lag_ns) for entry in later for ns, lag_ns in entry["stalls"]]
    return _Watch(
        stalls=np.array(stalls_ns, float).reshape(-1, 2) / NS_PER_S,
        tick_s=first["tick_ns"] / NS_PER_S,
        span_s=(later[-1]["ns"] - first["ns"]) / NS_PER_S,
        cpu_s=later[-1]["cpu_s"] - first["cpu_s"],
    )


def _p90s(ok: Table, from_due: bool) -> dict[str, float | None]:
    values = latencies(ok, from_due)
    return {name: stats.describe(values[name])["p90"] for name in METRICS}


def lateness(table: Table) -> Floats:
    """From due to sent, less what the server's accept queue and the cap on sessions took."""
    return np.maximum(0, table["sent"] - table["due"] - (table["connect_ns"] + table["held_ns"]) / NS_PER_S)


def _loop_lag(counts_us: Counter[int]) -> LoopLag:
    if not counts_us:
        return {"p50": None, "p90": None, "p99": None, "max": None}
    lags_us = sorted(counts_us)
    shares = np.cumsum([counts_us[lag] for lag in lags_us]) / max(1, counts_us.total())
    p50, p90, p99, most = (lags_us[shares.searchsorted(share)] / 1e6 for share in (0.5, 0.9, 0.99, 1.0))
    return {"p50": p50, "p90": p90, "p99": p99, "max": most}


def _delays(stamps: Floats, stalls: Floats) -> Floats:
    """The most that each stamp can be late by: since the start of the stall that it ended."""
    if not len(stalls):
        return np.zeros(len(stamps))
    starts, lags = stalls[np.maximum(0, stalls[:, 0].searchsorted(stamps) - 1)].T
    return np.where((starts <= stamps) & (stamps <= starts + lags + np.minimum(lags, BACKLOG_S)), stamps - starts, 0)


def _set_back(ok: Table, watches: dict[int, _Watch]) -> Table:
    """Every stamp, less the most that the client can have delayed it."""
    columns = ok.columns | {"due": ok["due"] + lateness(ok)}
    for name in ("first_token", "last_token"):
        columns[name] = stamps = ok[name].copy()
        for shard, watch in watches.items():
            mine = ok["shard"] == shard
            stamps[mine] = np.maximum(stamps[mine] - _delays(stamps[mine], watch.stalls), ok["sent"][mine])
    return Table(ok.origin_ns, columns, ok.labels)


def _starved(found: ClientAudit, p90s: dict[str, float | None], watches: dict[int, _Watch]) -> str | None:
    limits = {name: max(FLOOR_S, SHARE * (p90 or 0)) for name, p90 in p90s.items()}
    causes = [
        f"its delays may have moved P90 {name.upper()} by {duration(moved)}"
        for name, moved in found["p90_moved_s"].items()
        if moved is not None and moved > limits[name]
    ]
    for shard, watch in watches.items():
        if (share := watch.share_late_by(limits["ttft"])) > 0.1:
            causes.append(f"the event loop of shard {shard} was behind {share:.0%} of the time")
    if (found["send_lateness_s"]["p50"] or 0) > max(LATE_FLOOR_S, LATE_SHARE * (p90s["e2el"] or 0)):
        causes.append(f"most requests left late, by {duration(found['send_lateness_s']['p50'])} at the median")
    if not causes or p90s["ttft"] is None:
        return None
    return f"the client could not keep up, so the latencies cannot be trusted: {causes[0]}; {REMEDY}"
