"""A run in the AgentX harness's files and words, for InferenceX's scripts."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.base.files import csv_rows, write_json, write_whole
from loadgen.base.model import Json, outcome
from loadgen.base.version import __version__
from loadgen.inferencex.export_metrics import write_server_metrics
from loadgen.results.figures.latency import harness_latencies
from loadgen.results.figures.power import window_of
from loadgen.results.folder.folder import line
from loadgen.results.folder.table import Floats, Table
from loadgen.results.run import Run

RECORDS, AGGREGATE, TABLE = "profile_export.jsonl", "profile_export_aiperf.json", "profile_export_aiperf.csv"
ARTIFACTS = "aiperf_artifacts"  # their folder, within that of a point
OVERFLOWS = "skipped_context_overflow_count"
PRODUCER = {"producer": "loadgen", "loadgen_version": __version__, "aiperf_version": f"loadgen-{__version__}"}
PHASES = {"profile": "profiling", "warmup": "warmup"}
LATENCIES = {
    "ttft": "time_to_first_token",
    "e2el": "request_latency",
    "itl": "inter_token_latency",
    "full_response_itl": "full_response_inter_token_latency",
}
PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
COLUMNS = ("avg", "min", "max", "sum", *(f"p{p}" for p in PERCENTILES), "std")


def write_aiperf(run: Run, labels: Json | None = None) -> None:
    """`labels` go into the aggregate's `metadata`: the scenario, the dataset, and whether rules were overridden."""
    origin_ns = run.folder.table.origin_ns
    span_s = run.summary["throughput"]["duration_s"] or run.summary["measured_s"]
    window = (origin_ns, origin_ns + round(span_s * NS_PER_S))
    measured, figures = window, _figures(run)
    if len(ok := run.evidence.ok):  # InferenceX integrates power over it
        start_s, end_s = window_of(ok)
        measured = origin_ns + round(start_s * NS_PER_S), origin_ns + round(end_s * NS_PER_S)
    write_whole(run.path / RECORDS, map(line, _records(run)))
    write_json(run.path / AGGREGATE, _about(run, measured, dict(labels or {})) | figures)
    write_whole(run.path / TABLE, csv_rows(_rows(figures)))
    write_server_metrics(run, window, PRODUCER | _times(window))


def described_dataset(run: Run, dataset: Json) -> Json:
    """InferenceX's aggregation copies this whole and drops the rest of `metadata`, so the verdict travels in it."""
    verdict = {"version": __version__, "simulated": run.summary["simulated"], "valid": run.valid}
    traces = run.folder.setup.traces
    return dataset | {"num_dataset_entries": traces and traces.count, "loadgen": verdict}


def _records(run: Run) -> Iterator[Json]:
    """As in the harness, without cancelled or unsent requests and context overflows: its readers would count them."""
    values = harness_latencies(run.folder.table)
    weka = (traces := run.folder.setup.traces) is None or traces.format == "weka"
    session_nums = _session_nums(run.folder.table)
    for number, record in enumerate(run.records()):
        error = record["error"]
        if record["phase"] not in PHASES or outcome(error["kind"] if error else None) not in ("ok", "failed"):
            continue
        metadata = {
            "session_num": int(session_nums[number]),
            "x_request_id": record["request_id"],
            "root_correlation_id": record["session"],
            "conversation_id": record["stream"],
            "turn_index": record["turn"],
            "source_trace_id": record["trace"],
            **_place(record, weka),
            "worker_id": f"lane_{record['lane']}",
            "credit_issued_ns": min(record["due_ns"], record["sent_ns"]),
            "request_start_ns": record["sent_ns"],
            "request_ack_ns": record.get("first_byte_ns"),
            "request_end_ns": record["end_ns"],
            "benchmark_phase": PHASES[record["phase"]],
            "was_cancelled": False,
        }
        if error:
            yield {"metadata": metadata, "metrics": {}, "error": {"type": error["kind"], "message": error["message"]}}
        else:
            own = {name: float(values[name][number]) for name in LATENCIES}
            yield {"metadata": metadata, "metrics": _metrics(record, own)}


def _session_nums(table: Table) -> Floats:
    """Each phase's requests, counted from 0 as they were sent. A cancelled or overflowed one leaves a gap."""
    numbers = np.zeros(len(table))
    for phase in PHASES:
        sent = np.flatnonzero(table.has("phase", phase) & ~table.has("outcome", "unsent"))
        numbers[sent[np.argsort(table["sent"][sent], kind="stable")]] = np.arange(len(sent))
    return numbers


def _place(record: Json, weka: bool) -> Json:
    """Where the turn stands in its session, and in a Weka trace's file."""
    root = record["stream"] == record["trace"]
    place: Json = {"agent_depth": 0 if root else 1}
    if weka and record["at"]:
        outer, *inner = record["at"]
        place |= {"source_outer_idx": outer, "source_kind": "weka_main" if root else "weka_flat"}
        if inner:
            place |= {"source_inner_idx": inner[0], "source_kind": "weka_subagent"}
    return place


def _metrics(record: Json, latencies_s: dict[str, float]) -> Json:
    known = {name: seconds for name, seconds in latencies_s.items() if not np.isnan(seconds)}
    metrics = {LATENCIES[name]: {"value": round(seconds * 1e3, 9), "unit": "ms"} for name, seconds in known.items()}
    counts = {"input_sequence_length": record["input_tokens"], "output_sequence_length": record["output_tokens"]}
    counts["usage_prompt_cache_read_tokens"] = record["cached_tokens"]
    return metrics | {name: {"value": count, "unit": "tokens"} for name, count in counts.items() if count is not None}


def _distribution(values: Floats, unit: str) -> Json | None:
    if not len(values := values[~np.isnan(values)]):
        return None
    figures = [
        values.mean(),
        values.min(),
        values.max(),
        values.sum(),
        *np.percentile(values, PERCENTILES),
        values.std(),
    ]
    return {"unit": unit, **dict(zip(COLUMNS, map(float, figures), strict=True)), "count": len(values)}


def _figures(run: Run) -> Json:
    summary = run.summary
    ok, _ = run.successes()
    values = harness_latencies(ok)
    figures = {theirs: _distribution(values[ours] * 1e3, "ms") for ours, theirs in LATENCIES.items()}
    figures |= {
        f"{kind}_sequence_length": _distribution(ok[f"{kind}_tokens"], "tokens") for kind in ("input", "output")
    }
    requests, rates, cache = summary["requests"], summary["throughput"], summary["cache"]
    singles = [
        ("request_count", requests["ok"], "requests"),
        ("error_request_count", requests["failed"], "requests"),
        ("completed_request_count", requests["ok"] + requests["failed"], "requests"),
        ("benchmark_duration", rates["duration_s"], "sec"),
        ("request_throughput", rates["requests_per_s"], "requests/sec"),
        ("input_token_throughput", rates["input_tokens_per_s"], "tokens/sec"),
        ("output_token_throughput", rates["output_tokens_per_s"], "tokens/sec"),
        ("total_token_throughput", rates["total_tokens_per_s"], "tokens/sec"),
    ]
    if requests["overflowed"]:
        singles += [(name, requests["overflowed"], "requests") for name in ("context_overflow_count", OVERFLOWS)]
    figures |= {name: {"unit": unit, "avg": float(value)} for name, value, unit in singles if value is not None}
    if (ideal := cache["ideal_hit"]) is not None:
        hits, blocks = cache["ideal_hit_blocks"], cache["total_blocks"]
        figures["theoretical_prefix_cache_hit"] = {"unit": "%", "avg": 100 * ideal, "count": blocks, "sum": hits}
    return {name: figure for name, figure in figures.items() if figure is not None}


def _times(window: tuple[int, int]) -> Json:
    start, end = (datetime.fromtimestamp(ns / NS_PER_S).astimezone().isoformat() for ns in window)
    return {"start_time": start, "end_time": end}


def _about(run: Run, window: tuple[int, int], labels: Json) -> Json:
    summary, plan = run.summary, run.plan
    reasons: list[str] = [*summary["invalid_reasons"], *summary["unofficial_reasons"]]
    if labels.pop("unsafe_override", False):
        reasons.append("unsafe_override")
    if "dataset" in labels:
        labels["dataset"] = described_dataset(run, labels["dataset"])
    verdict = {
        "submission_valid": not reasons,
        "submission_invalid_reasons": reasons,
        "simulated": summary["simulated"],
    }
    return {
        "schema_version": "1.4",
        **PRODUCER,
        **_times(window),
        "was_cancelled": any(code in reasons for code in run.stops),
        "error_summary": [
            {"error_details": {"type": error["kind"], "message": error["message"]}, "count": error["count"]}
            for error in summary["errors"]
            if outcome(error["kind"]) == "failed"
        ],
        "input_config": {"phases": [{"name": "profiling", "concurrency": plan["conc"], "duration": plan["duration"]}]},
        "run_info": {"random_seed": plan["seed"]},
        "metadata": labels | verdict | {"producer": f"loadgen {__version__}"},
    }


def _rows(figures: Json) -> Iterator[Sequence[object]]:
    def title(name: str) -> str:
        return f"{name.replace('_', ' ').title()} ({figures[name]['unit']})"

    yield ["Metric", *COLUMNS]
    yield from ([title(name), *(round(each[c], 2) for c in COLUMNS)] for name, each in figures.items() if "std" in each)
    yield from ([], ["Metric", "Value"])
    yield from ([title(name), round(each["avg"], 2)] for name, each in figures.items() if "std" not in each)
    yield ["Producer", f"loadgen {__version__}"]
