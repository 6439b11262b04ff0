"""A summary as headings, sentences and tables of plain text, for the terminal and the HTML report alike."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from loadgen.base.units import UNKNOWN, duration, money, number, percent, significant
from loadgen.engines.identity import Server
from loadgen.results.comparison.schema import Comparison
from loadgen.results.comparison.sweep_schema import SweepSummary
from loadgen.results.diagnosis.schema import SlowRequest
from loadgen.results.diagnosis.worker_health import outage_words
from loadgen.results.figures.latency import METRICS, distribution_of
from loadgen.results.figures.schema import (
    AcceptanceFigures,
    CanaryFigures,
    ChunkGaps,
    Cost,
    CrossCheck,
    EngineLoad,
    LaneTime,
    Percentiles,
    Power,
    RequestCounts,
    Statistic,
    TokenRates,
)
from loadgen.results.schema import Summary
from loadgen.results.verdict.schema import ClientAudit, ServiceLevel

MOST_OUTAGES = 10
AFTER_P90: tuple[Statistic, ...] = ("p50", "p75", "p95", "p99", "mean")


class Grid(NamedTuple):
    """A table of plain text."""

    head: list[str]
    rows: list[list[str]]

    @property
    def has_head(self) -> bool:
        return any(self.head)

    def without(self, *names: str) -> "Grid":
        kept = [column for column, name in enumerate(self.head) if name not in names]
        head, *rows = ([row[column] for column in kept] for row in (self.head, *self.rows))
        return Grid(head, rows)


def stamp(result: Summary | SweepSummary | Comparison) -> str:
    """The word that figures must carry if they were not measured on a real server."""
    if result["predicted"]:
        return "predicted"
    return "simulated" if result["simulated"] else ""


def stamped(result: Summary | SweepSummary | Comparison, title: str) -> str:
    return f"{stamp(result).upper()}: {title}" if stamp(result) else title


def headline(summary: Summary) -> str:
    load = f"{summary['rate']:g} sessions/s" if summary["rate"] else f"concurrency {summary['conc']}"
    marks = ["VALID" if summary["valid"] else "INVALID", "official" if summary["official"] else "unofficial"]
    if stamp(summary):
        marks.insert(0, stamp(summary).upper())
    return f"{', '.join(marks)}: {summary['model'] or 'no model'} at {load}"


def verdict_lines(summary: Summary) -> list[str]:
    """What stands under the headline: why it is invalid, the three P90s, and the cause."""
    lines = [f"invalid ({code}): {text}" for code, text in summary["invalid_explanations"].items()]
    p90s = (f"{metric.upper()} {duration(distribution_of(summary, metric)['p90'])}" for metric in METRICS)
    slo = f"; the SLO is {'held' if summary['slo']['passed'] else 'BROKEN'}" if summary["slo"] else ""
    lines.append(f"P90 {', '.join(p90s)}{slo}")
    limit = summary["limited_by"]
    lines.append(f"limited by {limit['reason']}")
    if limit["remedy"]:
        lines.append(f"try: {limit['remedy']}")
    if limit["ab_command"]:
        lines.append(f"test it: {limit['ab_command']}")
    lines += [f"also {cause['reason']}" for cause in limit["others"] if cause["code"] != "decode"]
    return lines


def caveat_lines(summary: Summary) -> list[str]:
    lines = [] if summary["official"] else [f"unofficial: {'; '.join(summary['unofficial_explanations'].values())}"]
    return lines + [f"warning: {text}" for text in summary["warnings"]]


def latency_grid(summary: Summary) -> Grid:
    rows = [
        _latency_row("TTFT", summary["ttft_s"], duration),
        _latency_row("ITL", summary["itl_s"], duration),
        _latency_row("E2EL", summary["e2el_s"], duration),
        _latency_row("Interactivity, tok/s", summary["interactivity"], number),
    ]
    label = "from when due" if summary["latency_from"] == "due" else ""
    return Grid([label, "P90", "its 95% interval", "P50", "P75", "P95", "P99", "mean"], rows)


def _latency_row(label: str, figures: Percentiles, show: Callable[[float | None], str]) -> list[str]:
    interval = " to ".join(map(show, figures["p90_ci"])) if figures["p90_ci"] else UNKNOWN
    return [label, show(figures["p90"]), interval, *(show(figures[name]) for name in AFTER_P90)]


def fact_grid(summary: Summary) -> Grid:
    return Grid(["", ""], [[label, text] for label, text in _facts(summary) if text])


def _facts(summary: Summary) -> Iterator[tuple[str, str | None]]:
    rates, cache, engines = summary["throughput"], summary["cache"], summary["engines"]
    yield "Requests", _requests(summary["requests"], summary["measured_s"])
    if split := summary["ttft_split_s"]:
        known = {part.replace("_", " "): seconds for part, seconds in split.items() if seconds is not None}
        yield "Mean TTFT", " + ".join(f"{duration(seconds)} {part}" for part, seconds in known.items())
    if prefill_rate := summary["prefill_tokens_per_s"]:
        yield "Prefill", f"{prefill_rate:,.0f} uncached tok/s"
    yield "Step time", ", ".join(f"{duration(row['step_s'])} at batch {row['batch']}" for row in summary["step_time"])
    yield "Chunk gaps", _gaps(summary["chunk_gap_s"])
    yield "P90 at least", _at_least(summary)
    if (lanes := summary["lane_time"]) and lanes["total_s"]:
        yield "Lane time", _lane_time(lanes)
    yield "Throughput", _rates(rates)
    if rates["per_gpu"]:
        yield "Per GPU", _rates(rates["per_gpu"])
    if (power := summary["power"]) and power["watts"]:
        yield "Power", _power(power)
    if cost := summary["cost"]:
        yield "Cost", _cost(cost)
    yield "Cache hit", f"{percent(cache['actual_hit'])} actual, {percent(cache['ideal_hit'])} ideal"
    if cache["lost_tokens"]:
        yield "Tokens lost", _listing(cache["lost_tokens"], "{value:,} {name}")
    yield "Imbalance", _listing(engines["imbalance"], "{value:.2f}x the mean on the busiest of the {name}")
    yield from (("Outage", outage_words(outage)) for outage in summary["outages"][:MOST_OUTAGES])
    yield "Engines count", _cross_check(engines["cross_check"])
    yield "Acceptance", _acceptance(summary["acceptance"])
    if summary["slo"]:
        yield "SLO", _slo(summary["slo"])
    if summary["canary"]:
        yield "Canary", _canary(summary["canary"])
    if summary["client"]["shards"]:
        yield "Client", _client(summary["client"])


def worker_name(url: str) -> str:
    return url.partition("://")[2].removesuffix("/metrics")


def worker_grid(summary: Summary) -> Grid:
    rows = []
    for worker in summary["engines"]["workers"]:
        if not worker["samples"]:
            continue
        name = worker_name(worker["url"])
        if worker["role"]:
            name += f" ({worker['role']})"
        rows.append(_load_row(name, worker))
        if len(worker["ranks"]) > 1:
            rows += [_load_row(f"  rank {rank}", load) for rank, load in worker["ranks"].items()]
    return Grid(["Worker", "running", "waiting", "peak KV", "hit", "prompt", "generated", "preempted", "AL"], rows)


def _load_row(label: str, load: EngineLoad) -> list[str]:
    running, waiting, usage = load.get("running"), load.get("waiting"), load.get("kv_usage")
    length = load.get("acceptance_length")
    return [
        label,
        number(running["mean"]) if running else UNKNOWN,
        number(waiting["mean"]) if waiting else UNKNOWN,
        percent(usage["max"]) if usage else UNKNOWN,
        percent(load.get("hit_rate")),
        number(load.get("prompt_tokens")),
        number(load.get("generated_tokens")),
        number(load.get("preemptions")),
        f"{length:.2f}" if length else UNKNOWN,
    ]


def slowest_grid(summary: Summary, metric: str, count: int | None = None) -> Grid:
    head = [
        f"Slowest {metric.upper()}",
        "session",
        "turn",
        "sent at",
        "TTFT",
        "ITL",
        "E2EL",
        "prompt",
        "cached",
        "output",
    ]
    rows = [
        [
            request["request_id"],
            f"{request['session']} {request['stream']}",
            str(request["turn"]),
            f"{request['sent_s']:.1f} s",
            *map(duration, (request["ttft_s"], request["itl_s"], request["e2el_s"])),
            *map(number, (request["input_tokens"], request["cached_tokens"], request["output_tokens"])),
            (request["miss_cause"] or UNKNOWN).replace("_", " "),
            worker_name(request["worker"]) if request["worker"] else UNKNOWN,
        ]
        for request in summary["slowest"][metric][:count]
    ]
    return Grid([*head, "miss", "worker"], rows)


def request_lines(request: SlowRequest) -> list[str]:
    """What a chart shows behind a point."""
    tokens = f"{number(request['input_tokens'])} prompt tokens, {number(request['cached_tokens'])} cached"
    lines = [
        f"{request['request_id']}: {request['session']} {request['stream']}, turn {request['turn']}",
        f"TTFT {duration(request['ttft_s'])}, ITL {duration(request['itl_s'])}, E2EL {duration(request['e2el_s'])}",
        f"{tokens}, {number(request['output_tokens'])} output",
    ]
    if request["miss_cause"]:
        lines.append(f"miss: {request['miss_cause'].replace('_', ' ')}")
    if request["traceparent"]:
        lines.append(f"trace {request['traceparent'][3:35]}")
    if request["worker"]:
        lines.append(worker_name(request["worker"]))
    return lines


def error_grid(summary: Summary) -> Grid:
    rows = [[error["kind"], f"{error['count']:,}", error["message"]] for error in summary["errors"]]
    return Grid(["Error", "count", "commonest message"], rows)


def server_lines(servers: list[Server]) -> list[str]:
    """Workers that are alike share a line."""
    alike = Counter(map(_server, servers))
    return [f"{count} x {text}" if count > 1 else text for text, count in alike.items()]


def _server(server: Server) -> str:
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


def _requests(requests: RequestCounts, measured_s: float) -> str:
    ended = ", ".join(f"{requests[name]:,} {name}" for name in ("ok", "failed", "overflowed", "cancelled"))
    if requests["dropped"]:
        ended += f", {requests['dropped']:,} dropped on purpose"
    if requests["unsent"]:
        ended += f", {requests['unsent']:,} never sent"
    return f"{ended}; {requests['sessions']:,} sessions in {measured_s:.0f} s"


def _gaps(gaps: ChunkGaps) -> str | None:
    if gaps["max"] is None:
        return None
    text = f"longest {duration(gaps['max'])}"
    if gaps["count"]:
        text = f"P50 {duration(gaps['p50'])}, P99 {duration(gaps['p99'])}, {text}"
    if gaps["stalled_replies"]:
        text += f"; {gaps['stalled_replies']:,} replies stalled for over {duration(gaps['stall_s'])}"
    return text


def _at_least(summary: Summary) -> str | None:
    """Only the figures that the unfinished requests and the waits for a connection raise by over 1%."""
    raised = []
    for metric in METRICS:
        figure = distribution_of(summary, metric)
        if (least := figure["at_least"]["p90"] or 0) > 1.01 * (figure["p90"] or 0):
            raised.append(f"{metric.upper()} {duration(least)}")
    return f"{', '.join(raised)}, counting unfinished requests and connecting" if raised else None


def _lane_time(lanes: LaneTime) -> str:
    parts = {
        "in flight": lanes["in_flight_s"],
        "thinking": lanes["thinking_s"],
        "waiting for another stream": lanes["waiting_s"],
        "connecting": lanes["connecting_s"],
        "frozen": lanes["frozen_s"],
        "lost by the client": lanes["lost_s"],
    }
    shares = {name: seconds / lanes["total_s"] for name, seconds in parts.items()}
    return ", ".join(f"{percent(share)} {name}" for name, share in shares.items() if share >= 0.0005)


def _rates(rates: TokenRates) -> str:
    return (
        f"{number(rates['output_tokens_per_s'])} output, {number(rates['input_tokens_per_s'])} input, "
        f"{number(rates['total_tokens_per_s'])} total tok/s"
    )


def _power(power: Power) -> str:
    joules = (
        f"{significant(power['joules_per_token'])} J a token, {significant(power['joules_per_output_token'])} "
        f"an output token, {significant(power['joules_per_request'])} a request"
    )
    rate = f"{significant(power['tokens_per_s_per_mw'])} tok/s per MW"
    return f"{significant(power['watts'])} W on {power['gpus']} GPU(s); {joules}; {rate}"


def _cost(cost: Cost) -> str:
    text = f"{money(cost['per_million_tokens'])} a million tokens"
    text += f", {money(cost['per_million_output_tokens'])} a million output tokens"
    return f"{text}; {money(cost['per_agent_hour'])} an agent-hour" if cost["per_agent_hour"] else text


def _listing(figures: Mapping[str, object], pattern: str) -> str:
    known = {name.replace("_", " "): value for name, value in figures.items() if value is not None}
    return ", ".join(pattern.format(name=name, value=value) for name, value in known.items())


def _cross_check(checks: dict[str, CrossCheck]) -> str:
    return ", ".join(
        f"{check['engines']:,.0f} {name.removesuffix('_tokens')} (client {check['client']:,.0f})"
        for name, check in checks.items()
    )


def _acceptance(found: AcceptanceFigures) -> str | None:
    measured = f"AL {found['measured']:.2f} measured" if found["measured"] else None
    if (golden := found["golden"]) is None:
        return measured
    hint = f"{found['tokens_per_chunk'] or 0:.2f} tokens a chunk, which is only a hint"
    point = f"{golden['curve']}, thinking {golden['thinking']}, K={golden['k']}"
    return f"{found['status']}: {measured or hint}; golden {golden['length']} ({point})"


def _slo(slo: ServiceLevel) -> str:
    parts = ", ".join(
        f"{o['name']} {duration(o['value_s'])} (limit {duration(o['limit_s'])})" for o in slo["objectives"]
    )
    goodput = (
        f"goodput {number(slo['goodput']['requests_per_s'])} requests/s, {percent(slo['goodput']['share'])} of all"
    )
    return f"{'PASS' if slo['passed'] else 'FAIL'}: {parts}; {goodput}"


def _canary(canary: CanaryFigures) -> str:
    if canary["status"] == "not checked":
        return f"not checked: {canary['probes']} probes, none of which could be judged"
    bad = f", wrong from {canary['smallest_bad']['size']:,}" if canary["smallest_bad"] else ""
    return f"{canary['status']}: {canary['probes']} probes, right up to {number(canary['largest_right'])} tokens{bad}"


def _client(client: ClientAudit) -> str:
    return (
        f"P99 loop lag {duration(client['loop_lag_s']['p99'])}, "
        f"P99 send lateness {duration(client['send_lateness_s']['p99'])}, CPU {percent(client['cpu_share'])} of a core"
    )
