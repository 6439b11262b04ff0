"""Measured against golden acceptance length, for each worker that generates."""

import numpy as np

from loadgen.engines.counters import acceptance_length
from loadgen.engines.roles import generates
from loadgen.figures import stats
from loadgen.figures.workers import WorkerView
from loadgen.golden.verify import judge
from loadgen.model import Json
from loadgen.rundir.table import Table


def summarize(golden: Json | None, workers: list[WorkerView], totals: Json, ok: Table) -> Json:
    rows = []
    generating = [w for w in workers if generates(w.role) and w.mapping.engine != "dynamo"]
    for worker in generating:
        measured = acceptance_length(worker.counters)
        row: Json = {"url": worker.window.url, "measured": measured, "drafts": worker.counters.get("drafts")}
        if golden is not None:
            row |= judge(golden["length"], golden["k"], worker.drafting())._asdict()
        rows.append(row)
    status, reason = _verdict(rows) if golden else (None, None)
    return {
        "golden": golden,
        "measured": acceptance_length({name: value for name, value in totals.items() if value is not None}),
        "status": status,
        "reason": reason,
        "workers": rows,
        "tokens_per_chunk": stats.ratio(np.nansum(ok["output_tokens"]) - len(ok), ok["chunks"].sum() - len(ok)),
    }


def _verdict(rows: list[Json]) -> tuple[str, str]:
    for status in ("mismatch", "not verified"):
        if found := [row for row in rows if row["status"] == status]:
            return status, "; ".join(f"{row['url']}: {row['reason']}" for row in found[:3])
    if not rows:
        return "not verified", "no worker's counters were scraped"
    return "verified", f"all {len(rows)} scraped worker(s) are within tolerance"
