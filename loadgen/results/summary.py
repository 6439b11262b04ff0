"""`summary.json`, from a run folder alone."""

from itertools import chain

import numpy as np

from loadgen.base.model import Outcome
from loadgen.engines.identity import Server
from loadgen.results.diagnosis.limited_by import limited_by
from loadgen.results.diagnosis.outages import outages
from loadgen.results.diagnosis.remedies import RunOrigin
from loadgen.results.diagnosis.slowest import Requests, workers_of
from loadgen.results.diagnosis.ttft_split import prefill_rate, split_ttft, step_times
from loadgen.results.evidence import Evidence
from loadgen.results.figures import acceptance, cache, canary, engine_totals, latency, stats, tokens
from loadgen.results.figures.cost import cost
from loadgen.results.figures.gaps import chunk_gaps
from loadgen.results.figures.lane_time import frozen_since, lane_time
from loadgen.results.figures.power import power
from loadgen.results.figures.schema import ErrorCount, Latency, RequestCounts
from loadgen.results.figures.workers import WorkerView
from loadgen.results.folder.info import FORMAT
from loadgen.results.folder.read import RunFolder
from loadgen.results.folder.table import Table
from loadgen.results.schema import RunFigures, Summary
from loadgen.results.sources import by_source
from loadgen.results.verdict import client_error
from loadgen.results.verdict.client_error import ClientWatch, lost_share, p90s_of
from loadgen.results.verdict.doubt import at_least, owed_latencies, widened
from loadgen.results.verdict.official import unofficial_reasons
from loadgen.results.verdict.slo import service_level
from loadgen.results.verdict.unusable_replies import unusable_replies
from loadgen.results.verdict.validity import invalid_reasons
from loadgen.results.verdict.warnings import warnings

DERIVED_FROM = {"full_response_itl": "itl", "e2el_per_token": "e2el"}


def summarize(run: Evidence) -> Summary:
    invalid, unofficial = invalid_reasons(run), unofficial_reasons(run)
    if (slo := run.figures["slo"]) and invalid:
        slo["passed"] = False
    return {
        "format": FORMAT,
        "valid": not invalid,
        "invalid_reasons": list(invalid),
        "invalid_explanations": invalid,
        "official": not unofficial,
        "unofficial_reasons": list(unofficial),
        "unofficial_explanations": unofficial,
        "limited_by": limited_by(run.figures, RunOrigin(run.folder.plan, run.folder.path)),
        "warnings": warnings(run),
        **run.figures,
        "sources": by_source(run, measure, valid=not invalid),
    }


def measure(folder: RunFolder, workers: list[WorkerView]) -> Evidence:
    table, plan, shape, golden = folder.table, folder.plan, folder.shape, folder.info.golden
    in_profile = table.has("phase", "profile")
    ok_mask = in_profile & table.has("outcome", "ok")
    measured, ok = table.where(in_profile), table.where(ok_mask)
    in_window, audits = in_profile, {}
    if folder.event("measure") is not None:
        in_window, audits = in_profile | (table["sent"] >= 0), folder.audits()  # the engines count probes too
    latencies = latency.latencies(ok)
    client, measured_s = ClientWatch(audits, table.origin_ns), _measured_s(folder, measured)
    unusable = unusable_replies(ok, latencies, client.read_late_s(ok, "first_token"), plan.extra_body)
    void = {figure for each in unusable for figure in each.voids}
    for name in latencies:
        if DERIVED_FROM.get(name, name) in void:
            latencies[name] = np.full(len(ok), np.nan)
    described = {name: stats.describe(values, ok["session"]) for name, values in latencies.items()}
    owed, least, lowest = (
        owed_latencies(measured),
        owed_latencies(client.set_back(measured)),
        p90s_of(client.set_back(ok)),
    )
    described |= {metric: widened(described[metric], lowest[metric], owed[metric]) for metric in latency.METRICS}

    def headline(metric: str) -> Latency:
        return {**described[metric], "at_least": at_least(least[metric], described[metric])}

    lanes = None
    if shape.lanes:
        lanes = lane_time(measured, ok, client.read_late_s(measured, "end"), shape.lanes, measured_s)
    frozen = frozen_since(measured, ok) < np.minimum(measured["end"], measured_s)
    frozen_until_s = min(measured_s, measured["end"][frozen].max(initial=0))
    engines = engine_totals.summarize(
        workers, table.where(in_window & ~table.has("outcome", "unsent"))
    )  # first, as it infers the workers' roles
    cached, miss_causes = cache.summarize(table, ok_mask, engines)
    requests = Requests(ok, latencies, miss_causes, workers_of(ok, engines, plan.affinity))
    backlog_s = float(np.mean(ok["sent"] - ok["start"])) if len(ok) and shape.latency_from == "due" else None
    lengths, split = tokens.lengths(ok), split_ttft(described["ttft"]["mean"], workers, engines, len(ok), backlog_s)
    uncached = None if cached["actual_hit"] is None else (1 - cached["actual_hit"]) * (lengths["input"]["mean"] or 0)
    rates = tokens.throughput(ok, plan.gpus, frozen_until_s, lost_share(lanes), "throughput" not in void)
    figures: RunFigures = {
        "simulated": folder.setup.simulated,
        "predicted": folder.setup.predicted_from is not None,
        "model": folder.setup.model or plan.model,
        "servers": _servers(folder, workers),
        "conc": shape.conc,
        "rate": plan.rate,
        "measured_s": measured_s,
        "latency_from": shape.latency_from,
        "ttft_s": headline("ttft"),
        "itl_s": headline("itl"),
        "e2el_s": headline("e2el"),
        "full_response_itl_s": described["full_response_itl"],
        "chunk_gap_s": chunk_gaps(chain(folder.events, *audits.values()), measured, folder.info.gap_sample_share),
        "ttft_split_s": split,
        "prefill_tokens_per_s": prefill_rate(split, uncached),
        "step_time": step_times(workers),
        "interactivity": stats.inverse(described["itl"]),
        "e2e_interactivity": stats.inverse(described["e2el_per_token"]),
        "requests": _requests(table, measured),
        "errors": _errors(measured if len(measured) else table),
        "lane_time": lanes,
        "throughput": rates,
        "power": power(folder, ok, rates),
        "cost": cost(plan.gpu_price, rates, shape.lanes),
        "tokens": lengths,
        "cache": cached,
        "acceptance": acceptance.summarize(golden, workers, engines["totals"], ok),
        "engines": engines,
        "outages": outages(workers, measured, counts_cached=cached["source"] == "usage"),
        "client": client_error.audit(client, measured, ok, lanes),
        "slowest": requests.slowest(),
        "canary": canary.summarize(folder.events) if plan.canary and not golden else None,
        "slo": None,
    }
    if plan.slo:
        figures["slo"] = service_level(plan.slo, measured, ok, latencies, figures)
    return Evidence(folder, figures, measured, ok, latencies, unusable, requests)


def _servers(folder: RunFolder, workers: list[WorkerView]) -> list[Server]:
    servers: dict[str, Server] = {server["url"]: server for server in folder.info.servers}
    for worker in workers:
        servers[worker.server["url"]] = {**worker.server, "role": worker.role}
    return [server for server in servers.values() if server["engine"] or server["version"]]


def _measured_s(folder: RunFolder, measured: Table) -> float:
    """How long requests were being sent."""
    if folder.event("measure") is None:
        return 0.0
    last = folder.event("stop") or folder.event("end")
    until_s = measured.seconds(last["ns"]) if last else measured["end"].max(initial=0)
    return float(np.clip(until_s, 0, folder.plan.duration))


def _requests(table: Table, measured: Table) -> RequestCounts:
    def count(outcome: Outcome) -> int:
        return int(measured.has("outcome", outcome).sum())

    return {
        "ok": count("ok"),
        "failed": count("failed"),
        "overflowed": count("overflowed"),
        "cancelled": count("cancelled"),
        "dropped": count("dropped"),
        "unsent": count("unsent"),
        "warmup": int(table.has("phase", "warmup").sum()),
        "sessions": len(np.unique(measured["session"][~measured.has("outcome", "unsent")])),
    }


def _errors(table: Table) -> list[ErrorCount]:
    """By kind, the commonest first, each with its commonest message."""
    rows: list[ErrorCount] = []
    for kind in set(table.labels["error"]) - {"", "cancelled", "dropped", "unsent"}:
        if (mine := table.has("error", kind)).any():
            messages = np.bincount(table["message"][mine].astype(int))
            message, first_s = table.labels["message"][messages.argmax()], float(table["end"][mine].min())
            rows.append({"kind": kind, "count": int(mine.sum()), "message": message, "first_s": first_s})
    return sorted(rows, key=lambda row: (-row["count"], row["kind"]))
