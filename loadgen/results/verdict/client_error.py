"""The client's own error: how far its delays can have moved the figures."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from loadgen.base.clock import NS_PER_S, TIMER_STEP_S
from loadgen.base.units import duration
from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS, latencies
from loadgen.results.figures.schema import LaneTime
from loadgen.results.folder.lines import AuditLine
from loadgen.results.folder.table import Floats, Table
from loadgen.results.verdict.doubt import SENDING_S, STAMP_S, STARTING_S, TOLERANCE, moves_value
from loadgen.results.verdict.schema import ClientAudit, LoopLag

DOUBTS = {"first_token": "first_doubt_ns", "last_token": "last_doubt_ns"}
REMEDY = "give the client more cores or more --procs, or move it off the busy host"


class _ShardWatch(NamedTuple):
    """One shard over the measured window."""

    stalls: Floats  # rows of start and length, in seconds
    lags_us: Counter[int]
    span_s: float
    cpu_s: float


class ClientWatch:
    """What the shards' audit lines say of the measured window."""

    def __init__(self, lines: dict[int, list[AuditLine]], origin_ns: int) -> None:
        self.lines = lines
        self.shards: dict[int, _ShardWatch] = {}
        for shard, entries in lines.items():
            # The first of these was written as the measurement began, and covers the time before it.
            if len(in_window := [entry for entry in entries if entry["ns"] >= origin_ns]) > 1:
                self.shards[shard] = _watch(in_window[0], in_window[1:], origin_ns)

    def read_late_s(self, table: Table, stamp: str) -> Floats:
        """The most that the client can have delayed each request's stamp of this name."""
        late_s = np.zeros(len(table))
        for shard, watch in self.shards.items():
            mine = table["shard"] == shard
            late_s[mine] = _delays(table[stamp][mine], watch.stalls)
            if stamp in DOUBTS:
                # The loop's checks miss most short stalls, so its usual lag stands for those. A check can be a
                # timer's step late on a loop that would read a token at once.
                late_s[mine] = np.maximum(late_s[mine], (_loop_lag(watch.lags_us)["p90"] or 0) - TIMER_STEP_S)
        if stamp in DOUBTS:  # Where the kernel took the stamp, it is off by no more than this.
            late_s = np.fmin(late_s, table[DOUBTS[stamp]] / NS_PER_S)
        return np.nan_to_num(np.minimum(late_s, table[stamp] - table["sent"]))

    def set_back(self, table: Table, stamp_s: float = 0, sending_s: float = 0) -> Table:
        """The requests had the client delayed nothing. Delays up to these lengths are left in."""
        sent_late_s = np.minimum(lateness(table), table["sent"] - table["start"]) + table["upload_late_ns"] / NS_PER_S
        columns = dict(table.columns)
        for name in DOUBTS:
            columns[name] = table[name] - np.maximum(0, self.read_late_s(table, name) - stamp_s)
        columns["start"] = np.fmin(table["start"] + np.maximum(0, sent_late_s - sending_s), columns["first_token"])
        return Table(table.origin_ns, columns, table.labels)


def audit(client: ClientWatch, measured: Table, ok: Table, lanes: LaneTime | None) -> ClientAudit:
    lines, watches = client.lines, client.shards.values()
    late, p90s = lateness(measured.where(~measured.has("outcome", "unsent"))), p90s_of(ok)
    best = p90s_of(client.set_back(ok))
    return {
        "shards": len(lines),
        "loop_lag_s": _loop_lag(sum((watch.lags_us for watch in watches), Counter())),
        "send_lateness_s": {**stats.describe(late), "max": float(late.max()) if len(late) else None},
        "cpu_s": sum(watch.cpu_s for watch in watches) if watches else None,
        "cpu_share": max((watch.cpu_s / watch.span_s for watch in watches), default=None),
        "peak_bytes": max((entry["peak_bytes"] for entries in lines.values() for entry in entries), default=None),
        "resent": int(np.nansum(measured["resent"])),
        "coarse_ends": int(np.nansum(ok["coarse"])),
        "kernel_stamped": stats.ratio((~np.isnan(ok["first_doubt_ns"])).sum(), len(ok)),
        "merged": stats.ratio((ok["first_doubt_ns"] > 0).sum(), len(ok)),
        "p90_moved_s": {name: None if p90 is None else abs(p90 - (best[name] or 0)) for name, p90 in p90s.items()},
        "starved": _thinned_the_load(lanes, measured) or _moved_a_p90(client, ok, p90s),
    }


def p90s_of(ok: Table) -> dict[str, float | None]:
    values = latencies(ok)
    return {name: stats.describe(values[name])["p90"] for name in METRICS}


def lateness(table: Table) -> Floats:
    """From due to sent, less what the server's accept queue and the cap on sessions took."""
    return np.maximum(0, table["sent"] - table["due"] - (table["connect_ns"] + table["held_ns"]) / NS_PER_S)


def lost_share(lanes: LaneTime | None) -> float:
    return lanes["lost_s"] / lanes["total_s"] if lanes and lanes["total_s"] else 0.0


def _thinned_the_load(lanes: LaneTime | None, measured: Table) -> str | None:
    allowed_s = max(STARTING_S, STAMP_S * len(measured))
    if lanes is None or lost_share(lanes) <= TOLERANCE or lanes["lost_s"] <= allowed_s:
        return None
    return f"the client lost {lost_share(lanes):.1%} of the lanes' time, so the load was lighter than asked; {REMEDY}"


def _moved_a_p90(client: ClientWatch, ok: Table, p90s: dict[str, float | None]) -> str | None:
    for name, best in p90s_of(client.set_back(ok, STAMP_S, SENDING_S)).items():
        if (p90 := p90s[name]) and best is not None and moves_value(p90, best):
            moved = f"its delays may have moved P90 {name.upper()} by {duration(abs(p90 - best))}"
            return f"the client could not keep up: {moved}; {REMEDY}"
    return None


def _watch(first: AuditLine, later: list[AuditLine], origin_ns: int) -> _ShardWatch:
    stalls_ns = [(ns - origin_ns, lag_ns) for entry in later for ns, lag_ns in entry["stalls"]]
    lags_us: Counter[int] = Counter()
    for entry in later:
        lags_us.update(dict(entry["lag_us"]))
    return _ShardWatch(
        stalls=np.array(stalls_ns, float).reshape(-1, 2) / NS_PER_S,
        lags_us=lags_us,
        span_s=(later[-1]["ns"] - first["ns"]) / NS_PER_S,
        cpu_s=later[-1]["cpu_s"] - first["cpu_s"],
    )


def _loop_lag(counts_us: Counter[int]) -> LoopLag:
    if not counts_us:
        return {"p50": None, "p90": None, "p99": None, "max": None}
    lags_us = sorted(counts_us)
    shares = np.cumsum([counts_us[lag] for lag in lags_us]) / max(1, counts_us.total())
    p50, p90, p99, most = (lags_us[shares.searchsorted(share)] / 1e6 for share in (0.5, 0.9, 0.99, 1.0))
    return {"p50": p50, "p90": p90, "p99": p99, "max": most}


def _delays(stamps: Floats, stalls: Floats) -> Floats:
    """Since the start of the stall that each stamp ended. What has piled up in a stall takes a moment to be read."""
    if not len(stalls):
        return np.zeros(len(stamps))
    starts, lags = stalls[np.maximum(0, stalls[:, 0].searchsorted(stamps) - 1)].T
    return np.where((starts <= stamps) & (stamps <= starts + lags + np.minimum(lags, SENDING_S)), stamps - starts, 0)
