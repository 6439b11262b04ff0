"""A summary as headings, sentences and tables of plain text, for the terminal and the HTML report alike."""

from collections import Counter
from typing import NamedTuple

from loadgen.figures.units import UNKNOWN, duration, number, percent
from loadgen.model import Json

COLUMNS = ("p90", "p50", "p75", "p95", "p99", "mean")


class Grid(NamedTuple):
    head: list[str]
    rows: list[list[str]]


def headline(summary: Json) -> str:
    load = f"{summary['rate']:g} sessions/s" if summary["rate"] else f"concurrency {summary['conc']}"
    kind = f"{'VALID' if summary['valid'] else 'INVALID'}, {'official' if summary['official'] else 'unofficial'}"
    return f"{'SIMULATED, ' * summary['simulated']}{kind}: {summary['model'] or 'no model'} at {load}"


def verdict_lines(summary: Json) -> list[str]:
    lines = [f"invalid ({code}): {text}" for code, text in summary["invalid_explanations"].items()]
    lines.append(f"limited by {summary['limited_by']['reason']}")
    if not summary["official"]:
        lines.append(f"unofficial: {'; '.join(summary['unofficial_explanations'].values())}")
    return lines + [f"warning: {text}" for text in summary["warnings"]]


def latency_grid(summary: Json) -> Grid:
    rows = []
    for label, key in (
        ("TTFT", "ttft_s"),
        ("ITL", "itl_s"),
        ("E2EL", "e2el_s"),
        ("Interactivity, tok/s", "interactivity"),
    ):
        figures, show = summary[key], duration if key.endswith("_s") else number
        cells = [show(figures[name]) for name in COLUMNS]
        interval = " to ".join(map(show, figures["p90_ci"])) if figures["p90_ci"] else UNKNOWN
        rows.append([label, cells[0], interval, *cells[1:]])
    label = "from when due" if summary["latency_from"] == "due" else ""
    return Grid([label, "P90", "its 95% interval", "P50", "P75", "P95", "P99", "mean"], rows)


def facts(summary: Json) -> list[tuple[str, str]]:
    requests, rates, cache, client = (summary[key] for key in ("requests", "throughput", "cache", "client"))
    ended = ", ".join(f"{requests[name]:,} {name}" for name in ("ok", "failed", "overflowed", "cancelled"))
    dropped = f", {requests['dropped']:,} dropped on purpose" if requests["dropped"] else ""
    rows = [
        *(("Engine", text) for text in _servers(summary["servers"])),
        ("Requests", f"{ended}{dropped}; {requests['sessions']:,} sessions in {summary['measured_s']:.0f} s"),
        ("Throughput", _rates(rates)),
        ("Per GPU", rates["per_gpu"] and _rates(rates["per_gpu"])),
        ("Cache hit", f"{percent(cache['actual_hit'])} actual, {percent(cache['ideal_hit'])} ideal"),
        ("Tokens lost", cache["lost_tokens"] and _listing(cache["lost_tokens"], "{value:,} {name}")),
        ("Imbalance", _listing(summary["engines"]["imbalance"], "{value:.2f}x the mean on the busiest of the {name}")),
        ("Engines count", _cross_check(summary["engines"]["cross_check"])),
        ("Acceptance", _acceptance(summary["acceptance"])),
        ("SLO", summary["slo"] and _slo(summary["slo"])),
        ("Canary", summary["canary"] and _canary(summary["canary"])),
        (
            "Client",
            client["shards"]
            and f"P99 loop lag {duration(client['loop_lag_s']['p99'])}, P99 send lateness "
            f"{duration(client['send_lateness_s']['p99'])}, CPU {percent(client['cpu_share'])} of a core",
        ),
    ]
    return [(label, text) for label, text in rows if text]


def worker_grid(summary: Json) -> Grid:
    rows = []
    for worker in summary["engines"]["workers"]:
        ranks = worker["ranks"] if len(worker["ranks"]) > 1 else {}
        name = worker["url"].partition("://")[2].removesuffix("/metrics") + f" ({worker['role']})" * bool(
            worker["role"]
        )
        for label, unit in [(name, worker), *((f"  rank {rank}", unit) for rank, unit in ranks.items())] * bool(
            worker["samples"]
        ):
            running, waiting, usage = (unit.get(key) or {} for key in ("running", "waiting", "kv_usage"))
            length = unit.get("acceptance_length")
            gauges = [number(running.get("mean")), number(waiting.get("mean")), percent(usage.get("max"))]
            counts = [number(unit.get(key)) for key in ("prompt_tokens", "generated_tokens", "preemptions")]
            rows.append(
                [label, *gauges, percent(unit.get("hit_rate")), *counts, f"{length:.2f}" if length else UNKNOWN]
            )
    return Grid(["Worker", "running", "waiting", "peak KV", "hit", "prompt", "generated", "preempted", "AL"], rows)


def error_grid(summary: Json) -> Grid:
    rows = [[error["kind"], f"{error['count']:,}", error["message"]] for error in summary["errors"]]
    return Grid(["Error", "count", "commonest message"], rows)


def _servers(servers: list[Json]) -> list[str]:
    """Workers that are alike share a line."""
    alike = Counter(map(_server, servers))
    return [f"{count} x {text}" if count > 1 else text for text, count in alike.items()]


def _server(server: Json) -> str:
    parts = [" ".join(filter(None, [server["engine"], server["version"], server["role"]]))]
    if server["model"]:
        parts.append(server["model"])
    each = ""
    if (server["ranks"] or 1) > 1:
        parts.append(f"{server['ranks']} ranks")
        each = " a rank"
    if server["gpu_kv_tokens"]:
        parts.append(f"GPU KV {server['gpu_kv_tokens']:,} tokens{each}")
    if server["host_kv_tokens"]:
        parts.append(f"host KV {server['host_kv_tokens']:,} tokens{each}")
    if server["prefix_caching"] is False:
        parts.append("no prefix caching")
    if speculation := server["speculation"]:
        parts.append(f"{speculation['method'] or 'speculation'} K={speculation['k'] or UNKNOWN}")
    return ", ".join(parts)


def _rates(rates: Json) -> str:
    return (
        ", ".join(f"{number(rates[f'{kind}_tokens_per_s'])} {kind}" for kind in ("output", "input", "total")) + " tok/s"
    )


def _listing(figures: Json, pattern: str) -> str:
    known = {name.replace("_", " "): value for name, value in figures.items() if value is not None}
    return ", ".join(pattern.format(name=name, value=value) for name, value in known.items())


def _cross_check(checks: Json) -> str:
    return ", ".join(
        f"{check['engines']:,.0f} {name.removesuffix('_tokens')} (client {check['client']:,.0f})"
        for name, check in checks.items()
    )


def _acceptance(found: Json) -> str | None:
    measured = f"AL {found['measured']:.2f} measured" if found["measured"] else None
    if (golden := found["golden"]) is None:
        return measured
    hint = f"{found['tokens_per_chunk'] or 0:.2f} tokens a chunk, which is only a hint"
    point = f"{golden['curve']}, thinking {golden['thinking']}, K={golden['k']}"
    return f"{found['status']}: {measured or hint}; golden {golden['length']} ({point})"


def _slo(slo: Json) -> str:
    parts = ", ".join(
        f"{o['name']} {duration(o['value_s'])} (limit {duration(o['limit_s'])})" for o in slo["objectives"]
    )
    goodput = (
        f"goodput {number(slo['goodput']['requests_per_s'])} requests/s, {percent(slo['goodput']['share'])} of all"
    )
    return f"{'PASS' if slo['passed'] else 'FAIL'}: {parts}; {goodput}"


def _canary(canary: Json) -> str:
    if canary["status"] == "not checked":
        return f"not checked: {canary['probes']} probes, none of which could be judged"
    bad = f", wrong from {canary['smallest_bad']['size']:,}" if canary["smallest_bad"] else ""
    return f"{canary['status']}: {canary['probes']} probes, right up to {number(canary['largest_right'])} tokens{bad}"


def grid(point: Json) -> Grid:
    def row(found: Json) -> list[str]:
        show = duration if found["statistic"] else number
        name = f"{found['statistic']} {found['metric']}".upper() if found["statistic"] else "Output tok/s"
        change = UNKNOWN if found["change"] is None else f"{found['change']:+.1%}"
        interval = " to ".join(f"{end:+.1%}" for end in found["interval"]) if found["interval"] else UNKNOWN
        return [name, show(found["a"]), show(found["b"]), change, interval, found["verdict"]]

    return Grid(
        [f"at {number(point['load'])}", "A", "B", "change", "95% interval", "B is"], list(map(row, point["rows"]))
    )
