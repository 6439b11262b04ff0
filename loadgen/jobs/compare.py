"""One side of a comparison: runs of ours or of the AgentX harness, reduced to what both have."""

from pathlib import Path

from loadgen.errors import InputError
from loadgen.figures.compare import Sample
from loadgen.figures.latency import METRICS
from loadgen.figures.run import Run
from loadgen.inferencex.export import RECORDS
from loadgen.inferencex.read_export import read_export
from loadgen.rundir.read import find_runs

WORKLOAD = ("seed", "isl", "osl", "shared_prefix", "speedup", "start", "warmup", "duration", "requests", "idle_cap")


def read_side(path: Path) -> list[Sample]:
    if ours := find_runs(path):
        return [_ours(Run(folder)) for folder in ours]
    patterns = ("*/" * depth + RECORDS for depth in range(4))
    if not (theirs := [file for pattern in patterns for file in sorted(path.glob(pattern))]):
        raise InputError(f"{path}: holds no run of loadgen or of the AgentX harness")
    return list(map(read_export, theirs))


def _ours(run: Run) -> Sample:
    summary = run.summary
    ok, values = run.successes()
    columns = {name: values[name] for name in METRICS}
    columns |= {name: ok[name] for name in ("session", "sent", "end", "input_tokens", "output_tokens")}
    traces = run.folder.setup.get("traces", {})
    workload = {name: run.plan[name] for name in WORKLOAD} | {"model": summary["model"]}
    workload |= {"traces": (traces.get("digest") or "")[:12] or traces.get("name"), "trace count": traces.get("count")}
    turns = list(zip(ok.texts("stream"), ok["turn"].astype(int).tolist(), strict=True))
    return Sample(run.path, run.load, workload, summary["invalid_reasons"], summary["simulated"], turns, columns)
