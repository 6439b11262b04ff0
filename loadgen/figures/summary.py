"""`summary.json`, from a run folder alone."""

import numpy as np

from loadgen.engines.identity import Server
from loadgen.figures import acceptance, cache, client_error, latency, stats, validity
from loadgen.figures.workers import WorkerView
from loadgen.figures.workers import summarize as summarize_workers
from loadgen.model import Json
from loadgen.rundir.folder import FORMAT
from loadgen.rundir.read import RunFolder
from loadgen.rundir.table import Table

OUTCOMES = ("ok", "failed", "overflowed", "cancelled", "dropped")


def summarize(folder: RunFolder, workers: list[WorkerView]) -> Json:
    table, plan = folder.table, folder.plan
    in_profile = table.has("phase", "profile")
    ok_mask = in_profile & table.has("outcome", "ok")
    measured, ok = table.where(in_profile), table.where(ok_mask)
    began = folder.event("measure") is not None
    from_due = folder.setup.get("latency_from") == "due"
    values = latency.latencies(ok, from_due)
    described = {name: stats.describe(column, ok["session"]) for name, column in values.items()}
    engine_side = summarize_workers(workers, table.where(in_profile | (table["sent"] >= 0) & began))
    details = {
        "simulated": bool(folder.setup.get("simulated")),
        "model": folder.setup.get("model", plan["model"]),
        "servers": _servers(folder, workers),
        "conc": plan["conc"],
        "rate": plan["rate"],
        "measured_s": _measured_s(folder, measured),
        "latency_from": "due" if from_due else "send",
        **{f"{name}_s": described[name] for name in ("ttft", "itl", "e2el", "full_response_itl")},
        "interactivity": stats.inverse(described["itl"]),
        "e2e_interactivity": stats.inverse(described["e2el_per_token"]),
        "requests": {name: int(measured.has("outcome", name).sum()) for name in OUTCOMES}
        | {"warmup": int(table.has("phase", "warmup").sum()), "sessions": len(np.unique(measured["session"]))},
        "errors": _errors(measured if len(measured) else table),
        "throughput": latency.throughput(ok, plan["gpus"]),
        "tokens": _tokens(ok),
        "cache": cache.summarize(table, ok_mask, engine_side),
        "acceptance": acceptance.summarize(folder.about.get("golden"), workers, engine_side["totals"], ok),
        "engines": engine_side,
        "client": client_error.audit(folder.audits() if began else {}, measured, ok, from_due),
        "canary": _canary(folder),
    }
    details["slo"] = latency.service_level(plan["slo"], ok, values, details)
    invalid: dict[str, str] = {}
    for code, reason in validity.invalid(folder, details, measured):
        invalid.setdefault(code, reason)
    unofficial = dict(validity.unofficial(folder, details))
    verdict = {
        "format": FORMAT,
        "valid": not invalid,
        "invalid_reasons": list(invalid),
        "invalid_explanations": invalid,
        "official": not unofficial,
        "unofficial_reasons": list(unofficial),
        "unofficial_explanations": unofficial,
        "limited_by": dict(zip(("code", "reason"), validity.limited_by(details), strict=True)),
        "warnings": list(dict.fromkeys(validity.warnings(folder, details, ok, values))),
    }
    return verdict | details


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


def _errors(table: Table) -> list[Json]:
    """By kind, the commonest first, each with its commonest message."""
    rows = []
    for kind in set(table.labels["error"]) - {"", "cancelled", "dropped"}:
        if (mine := table.has("error", kind)).any():
            messages = np.bincount(table["message"][mine].astype(int))
            message, first_s = table.labels["message"][messages.argmax()], float(table["end"][mine].min())
            rows.append({"kind": kind, "count": int(mine.sum()), "message": message, "first_s": first_s})
    return sorted(rows, key=lambda row: (-row["count"], row["kind"]))


def _tokens(ok: Table) -> Json:
    counted = ~np.isnan(ok["input_tokens"] + ok["planned_input_tokens"])
    reported = stats.ratio(ok["input_tokens"][counted].sum(), ok["planned_input_tokens"][counted].sum())
    return {
        "input": stats.describe(ok["input_tokens"]),
        "output": stats.describe(ok["output_tokens"]),
        "input_total": int(np.nansum(ok["input_tokens"])),
        "output_total": int(np.nansum(ok["output_tokens"])),
        "input_gap": None if reported is None else reported - 1,
        "short_share": stats.ratio((ok["output_tokens"] < ok["planned_output_tokens"]).sum(), len(ok)),
    }


def _canary(folder: RunFolder) -> Json | None:
    if not folder.plan["canary"] or folder.about.get("golden"):
        return None
    probes = [event for event in folder.events if event["event"] == "canary"]
    bad = [
        {key: probe[key] for key in ("size", "in_flight", "sample")}
        for probe in probes
        if probe["verdict"] == "corrupt"
    ]
    smallest = min(bad, key=lambda probe: (probe["size"], probe["in_flight"]), default=None)
    right = {probe["size"] for probe in probes if probe["verdict"] == "right"}
    return {
        "status": "corrupt" if bad else "healthy" if right else "not checked",
        "probes": len(probes),
        "largest_right": max((size for size in right if not smallest or size < smallest["size"]), default=None),
        "smallest_bad": smallest,
    }
