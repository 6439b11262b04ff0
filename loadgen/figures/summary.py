"""`summary.json`, from a run folder alone."""

import numpy as np

from loadgen.engines.identity import Server
from loadgen.figures import acceptance, cache, canary, client_error, engine_totals, latency, stats, tokens
from loadgen.figures.evidence import Evidence
from loadgen.figures.limited_by import limited_by
from loadgen.figures.official import unofficial_reasons
from loadgen.figures.schema import ErrorCount, RequestCounts, RunFigures, Summary
from loadgen.figures.slo import service_level
from loadgen.figures.validity import invalid_reasons
from loadgen.figures.warnings import warnings
from loadgen.figures.workers import WorkerView
from loadgen.model import Outcome
from loadgen.rundir.folder import FORMAT
from loadgen.rundir.read import RunFolder
from loadgen.rundir.table import Table


def summarize(folder: RunFolder, workers: list[WorkerView]) -> Summary:
    run = _measure(folder, workers)
    invalid, unofficial = invalid_reasons(run), unofficial_reasons(run)
    return {
        "format": FORMAT,
        "valid": not invalid,
        "invalid_reasons": list(invalid),
        "invalid_explanations": invalid,
        "official": not unofficial,
        "unofficial_reasons": list(unofficial),
        "unofficial_explanations": unofficial,
        "limited_by": limited_by(run),
        "warnings": warnings(run),
        **run.figures,
    }


def _measure(folder: RunFolder, workers: list[WorkerView]) -> Evidence:
    table, plan, golden = folder.table, folder.plan, folder.about.get("golden")
    in_profile = table.has("phase", "profile")
    ok_mask = in_profile & table.has("outcome", "ok")
    measured, ok = table.where(in_profile), table.where(ok_mask)
    in_window, audits = in_profile, {}
    if folder.event("measure") is not None:
        in_window, audits = in_profile | (table["sent"] >= 0), folder.audits()  # the engines count probes too
    from_due = folder.setup.get("latency_from") == "due"
    latencies = latency.latencies(ok, from_due)
    described = {name: stats.describe(values, ok["session"]) for name, values in latencies.items()}
    engines = engine_totals.summarize(workers, table.where(in_window))  # first, as it infers the workers' roles
    figures: RunFigures = {
        "simulated": bool(folder.setup.get("simulated")),
        "model": folder.setup.get("model", plan["model"]),
        "servers": _servers(folder, workers),
        "conc": plan["conc"],
        "rate": plan["rate"],
        "measured_s": _measured_s(folder, measured),
        "latency_from": "due" if from_due else "send",
        "ttft_s": described["ttft"],
        "itl_s": described["itl"],
        "e2el_s": described["e2el"],
        "full_response_itl_s": described["full_response_itl"],
        "interactivity": stats.inverse(described["itl"]),
        "e2e_interactivity": stats.inverse(described["e2el_per_token"]),
        "requests": _requests(table, measured),
        "errors": _errors(measured if len(measured) else table),
        "throughput": tokens.throughput(ok, plan["gpus"]),
        "tokens": tokens.lengths(ok),
        "cache": cache.summarize(table, ok_mask, engines),
        "acceptance": acceptance.summarize(golden, workers, engines["totals"], ok),
        "engines": engines,
        "client": client_error.audit(audits, measured, ok, from_due),
        "canary": canary.summarize(folder.events) if plan["canary"] and not golden else None,
        "slo": None,
    }
    if plan["slo"]:
        figures["slo"] = service_level(plan["slo"], ok, latencies, figures)
    return Evidence(folder, figures, measured, ok, latencies)


def _servers(folder: RunFolder, workers: list[WorkerView]) -> list[Server]:
    servers: dict[str, Server] = {server["url"]: server for server in folder.about.get("servers", [])}
    for worker in workers:
        servers[worker.server["url"]] = {**worker.server, "role": worker.role}
    return [server for server in servers.values() if server["engine"] or server["version"]]


def _measured_s(folder: RunFolder, measured: Table) -> float:
    """How long requests were being sent."""
    if folder.event("measure") is None:
        return 0.0
    last = folder.event("stop") or folder.event("end")
    until_s = measured.seconds(last["ns"]) if last else measured["end"].max(initial=0)
    return float(np.clip(until_s, 0, folder.plan["duration"]))


def _requests(table: Table, measured: Table) -> RequestCounts:
    def count(outcome: Outcome) -> int:
        return int(measured.has("outcome", outcome).sum())

    return {
        "ok": count("ok"),
        "failed": count("failed"),
        "overflowed": count("overflowed"),
        "cancelled": count("cancelled"),
        "dropped": count("dropped"),
        "warmup": int(table.has("phase", "warmup").sum()),
        "sessions": len(np.unique(measured["session"])),
    }


def _errors(table: Table) -> list[ErrorCount]:
    """By kind, the commonest first, each with its commonest message."""
    rows: list[ErrorCount] = []
    for kind in set(table.labels["error"]) - {"", "cancelled", "dropped"}:
        if (mine := table.has("error", kind)).any():
            messages = np.bincount(table["message"][mine].astype(int))
            message, first_s = table.labels["message"][messages.argmax()], float(table["end"][mine].min())
            rows.append({"kind": kind, "count": int(mine.sum()), "message": message, "first_s": first_s})
    return sorted(rows, key=lambda row: (-row["count"], row["kind"]))
