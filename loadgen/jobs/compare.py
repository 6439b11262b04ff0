"""Comparing two folders of runs, ours or the AgentX harness's, and the gate of `--fail-over`."""

from dataclasses import dataclass
from pathlib import Path

from loadgen.errors import InputError
from loadgen.figures.compare import Sample, compare, decides
from loadgen.figures.latency import METRICS
from loadgen.figures.run import Run
from loadgen.figures.schema import Comparison, GatedComparison
from loadgen.figures.units import number
from loadgen.inferencex.export import RECORDS
from loadgen.inferencex.read_export import read_export
from loadgen.rundir.read import find_runs

WORKLOAD = ("seed", "isl", "osl", "shared_prefix", "speedup", "start", "warmup", "duration", "requests", "idle_cap")


@dataclass(frozen=True)
class CompareOptions:
    """What to compare. Each side is a run, a folder of repeats, or a sweep."""

    a: Path  # the baseline
    b: Path  # the candidate
    fail_over: float | None = None  # the share by which B may be worse; None means no gate


def compare_folders(options: CompareOptions) -> GatedComparison:
    comparison = compare(read_samples(options.a), read_samples(options.b))
    failures = [] if options.fail_over is None else _gate_failures(comparison, options.fail_over)
    return {**comparison, "gate_failures": failures}


def _gate_failures(comparison: Comparison, allowed: float) -> list[str]:
    failures = [
        f"{row['statistic'] or 'output'} {row['metric']} at {number(point['load'])} ({row['change']:+.1%})"
        for point in comparison["points"]
        for row in point["rows"]
        if row["verdict"] == "worse" and decides(row) and abs(row["change"] or 0) > allowed
    ]
    if comparison["invalid"] or comparison["verdict"] == "unknown":
        failures.append("a run is invalid or empty")
    return failures


def read_samples(path: Path) -> list[Sample]:
    """The runs at or below `path`, reduced to what both tools record."""
    if ours := find_runs(path):
        return [_sample(Run(folder)) for folder in ours]
    patterns = ("*/" * depth + RECORDS for depth in range(4))
    if not (theirs := [file for pattern in patterns for file in sorted(path.glob(pattern))]):
        raise InputError(f"{path}: holds no run of loadgen or of the AgentX harness")
    return list(map(read_export, theirs))


def _sample(run: Run) -> Sample:
    summary = run.summary
    ok, values = run.successes()
    columns = {name: values[name] for name in METRICS}
    columns |= {name: ok[name] for name in ("session", "sent", "end", "input_tokens", "output_tokens")}
    workload: dict[str, object] = {name: run.plan[name] for name in WORKLOAD}
    workload |= {"model": summary["model"], "traces": _traces_label(run), "trace count": run.folder.trace_count}
    turns = list(zip(ok.texts("stream"), ok["turn"].astype(int).tolist(), strict=True))
    return Sample(run.path, run.load, workload, summary["invalid_reasons"], summary["simulated"], turns, columns)


def _traces_label(run: Run) -> str | None:
    """The start of their digest; their name if the run ended before that was known."""
    traces = run.folder.setup.get("traces")
    if not traces:
        return None
    return (traces.get("digest") or "")[:12] or traces.get("name")
