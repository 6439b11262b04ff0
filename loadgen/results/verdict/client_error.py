"""The client's own error: could its delays have moved a P90?"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from loadgen.base.clock import NS_PER_S, TIMER_STEP_S
from loadgen.base.units import duration
from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS, latencies
from loadgen.results.figures.schema import ClientAudit, LaneTime, LoopLag
from loadgen.results.folder.lines import AuditLine
from loadgen.results.folder.table import Floats, Table

SHARE, FLOOR_S = 0.01, 0.002
LATE_SHARE, LATE_FLOOR_S = 0.05, 0.01  # a late send bends no latency by itself, but it thins the load
BEHIND_SHARE = 0.1  # fewer late stamps than this leave a P90 where it is
LOST_SHARE = 0.03  # of the lanes' time
LOST_FLOOR_S, LOST_FLOOR_A_REQUEST_S = 0.25, 0.002  # under these, a burst at the start or the timers' step explains it
BACKLOG_S = 0.01  # what piled up in a stall is read within this long, or the next stall begins
DOUBTS = {"first_token": "first_doubt_ns", "last_token": "last_doubt_ns"}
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


class ClientWatch:
    """What the shards' audit lines say of the measured window."""

    def __init__(self, lines: dict[int, list[AuditLine]], origin_ns: int) -> None:
        self.lines = lines
        self.lags_us: Counter[int] = Counter()
        self.shards: dict[int, _Watch] = {}
        for shard, entries in lines.items():
            in_window = [entry for entry in entries if entry["ns"] >= origin_ns]
            if len(in_window) < 2:
                continue
            first, *later = in_window  # the first was written as the measurement began, and covers the time before it
            self.shards[shard] = _watch(first, later, origin_ns)
            for entry in later:
                self.lags_us.update(dict(entry["lag_us"]))

    def read_late_s(self, table: Table, stamp: str) -> Floats:
        """The most that the client can have delayed each request's stamp of this name."""
        late_s = np.zeros(len(table))
        for shard, watch in self.shards.items():
            mine = table["shard"] == shard
            late_s[mine] = _delays(table[stamp][mine], watch.stalls)
        if stamp in DOUBTS:  # where the kernel took the stamp, it is off by no more than this
            late_s = np.fmin(late_s, table[DOUBTS[stamp]] / NS_PER_S)
        return np.nan_to_num(np.minimum(late_s, table[stamp] - table["sent"]))


def audit(client: ClientWatch, measured: Table, ok: Table, lanes: LaneTime | None) -> ClientAudit:
    lines, watches = client.lines, client.shards
    late, p90s = lateness(measured.where(~measured.has("outcome", "unsent"))), _p90s(ok)
    best = _p90s(_set_back(ok, client))
    result: ClientAudit = {
        "shards": len(lines),
        "loop_lag_s": _loop_lag(client.lags_us),
        "send_lateness_s": {**stats.describe(late), "max": float(late.max()) if len(late) else None},
        "cpu_s": sum(watch.cpu_s for watch in watches.values()) if watches else None,
        "cpu_share": max((watch.cpu_s / watch.span_s for watch in watches.values()), default=None),
        "peak_bytes": max((entry["peak_bytes"] for entries in lines.values() for entry in entries), default=None),
        "resent": int(np.nansum(measured["resent"])),
        "coarse_ends": int(np.nansum(ok["coarse"])),
        "kernel_stamped": stats.ratio((~np.isnan(ok["first_doubt_ns"])).sum(), len(ok)),
        "merged": stats.ratio((ok["first_doubt_ns"] > 0).sum(), len(ok)),
        "p90_moved_s": {name: None if p90 is None else abs(p90 - (best[name] or 0)) for name, p90 in p90s.items()},
        "starved": None,
    }
    result["starved"] = _lost_too_much(lanes, len(measured)) or _starved(result, p90s, watches, ok)
    return result


def _watch(first: AuditLine, later: list[AuditLine], origin_ns: int) -> _Watch:
    stalls_ns = [(ns - origin_ns, lag_ns) for entry in later for ns, lag_ns in entry["stalls"]]
    return _Watch(
        stalls=np.array(stalls_ns, float).reshape(-1, 2) / NS_PER_S,
        tick_s=first["tick_ns"] / NS_PER_S,
        span_s=(later[-1]["ns"] - first["ns"]) / NS_PER_S,
        cpu_s=later[-1]["cpu_s"] - first["cpu_s"],
    )


def _p90s(ok: Table) -> dict[str, float | None]:
    values = latencies(ok)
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


def _set_back(ok: Table, client: ClientWatch) -> Table:
    """Every stamp, less the most that the client can have delayed it."""
    columns = ok.columns | {"start": np.minimum(ok["start"] + lateness(ok), ok["sent"])}
    columns["start"] = np.minimum(columns["start"] + ok["upload_late_ns"] / NS_PER_S, ok["first_token"])
    for name in ("first_token", "last_token"):
        columns[name] = ok[name] - client.read_late_s(ok, name)
    return Table(ok.origin_ns, columns, ok.labels)


def lost_share(lanes: LaneTime | None) -> float:
    return lanes["lost_s"] / lanes["total_s"] if lanes and lanes["total_s"] else 0.0


def thinned_the_load(lanes: LaneTime | None, requests: int) -> bool:
    if lanes is None or lost_share(lanes) <= LOST_SHARE:
        return False
    return lanes["lost_s"] > max(LOST_FLOOR_S, LOST_FLOOR_A_REQUEST_S * requests)


def _lost_too_much(lanes: LaneTime | None, requests: int) -> str | None:
    if not thinned_the_load(lanes, requests):
        return None
    return f"the client lost {lost_share(lanes):.1%} of the lanes' time, so the load was lighter than asked; {REMEDY}"


def _starved(found: ClientAudit, p90s: dict[str, float | None], watches: dict[int, _Watch], ok: Table) -> str | None:
    limits = {name: max(FLOOR_S, SHARE * (p90 or 0)) for name, p90 in p90s.items()}
    causes = [
        f"its delays may have moved P90 {name.upper()} by {duration(moved)}"
        for name, moved in found["p90_moved_s"].items()
        if moved is not None and moved > limits[name]
    ]
    for shard, watch in watches.items():
        # Ticks see only some of the short stalls. Those can have moved any first token whose stamp is in doubt.
        doubts_s = ok["first_doubt_ns"][ok["shard"] == shard] / NS_PER_S
        in_doubt = (~(doubts_s <= limits["ttft"])).sum() > BEHIND_SHARE * len(doubts_s)
        if in_doubt and (share := watch.share_late_by(limits["ttft"])) > BEHIND_SHARE:
            causes.append(f"the event loop of shard {shard} was behind {share:.0%} of the time")
    if (found["send_lateness_s"]["p50"] or 0) > max(LATE_FLOOR_S, LATE_SHARE * (p90s["e2el"] or 0)):
        causes.append(f"most requests left late, by {duration(found['send_lateness_s']['p50'])} at the median")
    if not causes or p90s["ttft"] is None:
        return None
    return f"the client could not keep up, so the latencies cannot be trusted: {causes[0]}; {REMEDY}"
