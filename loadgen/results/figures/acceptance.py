"""Measured against golden acceptance length, for each worker that generates."""

from typing import cast

import numpy as np

from loadgen.engines.counters import Counts, acceptance_length
from loadgen.engines.roles import generates
from loadgen.golden.verify import Point, judge
from loadgen.results.figures import stats
from loadgen.results.figures.schema import AcceptanceFigures, EngineTotals, GoldenInfo, WorkerAcceptance
from loadgen.results.figures.workers import COUNTER_NAMES, WorkerView
from loadgen.results.folder.table import Table


def summarize(golden: Point | None, workers: list[WorkerView], totals: EngineTotals, ok: Table) -> AcceptanceFigures:
    generating = [w for w in workers if generates(w.role) and w.mapping.engine != "dynamo"]
    rows = [_worker_row(worker, golden) for worker in generating]
    status, reason = _verdict(rows) if golden else (None, None)
    known_totals: Counts = {name: total for name in COUNTER_NAMES if (total := totals[name]) is not None}
    return {
        "golden": golden and cast(GoldenInfo, golden._asdict()),
        "measured": acceptance_length(known_totals),
        "status": status,
        "reason": reason,
        "workers": rows,
        # A reply's first chunk comes from its prefill, not from a verification step.
        "tokens_per_chunk": stats.ratio(np.nansum(ok["output_tokens"]) - len(ok), ok["chunks"].sum() - len(ok)),
    }


def _worker_row(worker: WorkerView, golden: Point | None) -> WorkerAcceptance:
    counters = worker.counters
    row = WorkerAcceptance(url=worker.window.url, measured=acceptance_length(counters), drafts=counters.get("drafts"))
    if golden is None:
        return row
    judged = judge(golden.length, golden.k, worker.drafting())
    return {**row, "status": judged.status, "reason": judged.reason, "tolerance": judged.tolerance}


def _verdict(rows: list[WorkerAcceptance]) -> tuple[str, str]:
    """The worst status of any worker, and why."""
    for status in ("mismatch", "not verified"):
        if found := [row for row in rows if row["status"] == status]:
            return status, "; ".join(f"{row['url']}: {row['reason']}" for row in found[:3])
    if not rows:
        return "not verified", "no worker's counters were scraped"
    return "verified", f"all {len(rows)} scraped worker(s) are within tolerance"
