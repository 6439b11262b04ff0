"""The power files that InferenceX's wrapper would have written: an audit on one node, and windows on several."""

import os
import time
from pathlib import Path

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.base.files import csv_rows, write_json, write_whole
from loadgen.base.model import Json
from loadgen.results.figures.power import LONGEST_STEP_S, GpuReadings, gpu_readings, window_of
from loadgen.results.run import Run

SAMPLES, WINDOW, AUDIT = "gpu_metrics.csv", "agentic_power_window.json", "power_validation.json"
METRIC_SCHEMA = 2
METHOD = "per_device_trapezoidal_with_linear_boundary_interpolation"


def write_audit(run: Run, folder: Path, expected_gpus: int | None) -> tuple[Json, list[str]]:
    """Gives the aggregate's power fields, and InferenceX's codes for whatever makes them invalid."""
    gpus = [gpu for gpu in gpu_readings(run.folder) if len(gpu.times_s)]
    names = [str(gpu.id) if len({each.meter for each in gpus}) == 1 else f"{gpu.meter}:{gpu.id}" for gpu in gpus]
    origin_s = run.folder.table.origin_ns / NS_PER_S
    rows = [
        (f"{origin_s + time_s:.6f}", name, float(watts))
        for name, gpu in zip(names, gpus, strict=True)
        for time_s, watts in zip(gpu.times_s, gpu.watts, strict=True)
    ]
    write_whole(folder / SAMPLES, csv_rows([("timestamp", "index", "power.draw [W]"), *sorted(rows)]))
    window, reasons = _window(run)
    energies, counts, steps, issues, metrics = {}, {}, {}, {}, {}
    if window:
        write_json(folder / WINDOW, window)
        span = window_of(run.evidence.ok)
        energies = {name: gpu.energy(*span)[0] for name, gpu in zip(names, gpus, strict=True)}
        counts = {name: _samples_near(gpu, *span) for name, gpu in zip(names, gpus, strict=True)}
        steps = {name: _longest_step(gpu, *span) for name, gpu in zip(names, gpus, strict=True)}
        issues = {name: [issue] for name, gpu in zip(names, gpus, strict=True) if (issue := _issue(gpu, *span))}
        reasons = list(dict.fromkeys(issue for (issue,) in issues.values()))
        if not gpus:
            reasons.append("no_usable_power_samples")
        elif expected_gpus and len(gpus) != expected_gpus:
            reasons.append("expected_gpu_count_mismatch")
        if not reasons:
            metrics = _metrics(sum(energies.values()), len(gpus), window)
    audit = {
        "schema_version": 1,
        "power_valid": not reasons,
        "reasons": reasons,
        "telemetry_source": str(folder / SAMPLES),
        "benchmark_result": str(folder / WINDOW),
        "benchmark_window": _audited_window(window) if window else None,
        "integration_method": METHOD,
        "expected_gpu_count": expected_gpus,
        "observed_gpu_count": len(gpus),
        "observed_gpu_ids": names,
        "per_gpu_sample_counts": counts,
        "per_gpu_max_sample_gap_s": steps,
        "per_gpu_energy_j": energies,
        "device_issues": issues,
        "accumulator_check": None,
        "metrics": metrics,
    }
    write_json(folder / AUDIT, audit)
    return power_fields(metrics), reasons


def write_missing_audit(folder: Path, reason: str) -> Json:
    """For a job that wanted power and had no way to get it. Gives the aggregate's power fields."""
    write_json(folder / AUDIT, {"schema_version": 1, "power_valid": False, "reasons": [reason]})
    return power_fields({})


def power_fields(metrics: Json) -> Json:
    """With no metrics, they say that power is invalid."""
    return {"power_metric_schema_version": METRIC_SCHEMA, "power_valid": int(bool(metrics)), **metrics}


def _window(run: Run) -> tuple[Json | None, list[str]]:
    ok = run.evidence.ok
    if not len(ok):
        return None, ["successful_request_count_invalid"]
    if not all(ok[column].sum() > 0 for column in ("input_tokens", "output_tokens")):  # one unknown makes the sum NaN
        return None, ["incomplete_token_accounting"]
    start, end = (run.folder.table.origin_ns / NS_PER_S + seconds for seconds in window_of(ok))
    window = {
        "benchmark_start_time_unix": start,
        "benchmark_end_time_unix": end,
        "duration": end - start,
        "completed": len(ok),
        "total_input_tokens": int(ok["input_tokens"].sum()),
        "total_output_tokens": int(ok["output_tokens"].sum()),
    }
    return window, []


def _issue(gpu: GpuReadings, start_s: float, end_s: float) -> str | None:
    if gpu.times_s[0] > start_s or gpu.times_s[-1] < end_s:
        return "benchmark_window_not_bracketed"
    return "sampling_gap_exceeded" if _longest_step(gpu, start_s, end_s) > LONGEST_STEP_S else None


def _samples_near(gpu: GpuReadings, start_s: float, end_s: float) -> int:
    return int(((gpu.times_s >= start_s - LONGEST_STEP_S) & (gpu.times_s <= end_s + LONGEST_STEP_S)).sum())


def _longest_step(gpu: GpuReadings, start_s: float, end_s: float) -> float:
    in_window = (gpu.times_s[1:] > start_s) & (gpu.times_s[:-1] < end_s)
    return float(np.diff(gpu.times_s)[in_window].max(initial=0))


def _audited_window(window: Json) -> Json:
    times = {f"{edge}_time_unix": window[f"benchmark_{edge}_time_unix"] for edge in ("start", "end")}
    durations = dict.fromkeys(("reported_duration_s", "integration_duration_s"), window["duration"])
    counts = {name: window[name] for name in ("completed", "total_input_tokens", "total_output_tokens")}
    return times | durations | counts


def _metrics(joules: float, gpus: int, window: Json) -> Json:
    counts = {
        "successful_query": window["completed"],
        "input_token": window["total_input_tokens"],
        "output_token": window["total_output_tokens"],
        "total_token": window["total_input_tokens"] + window["total_output_tokens"],
    }
    return {
        "avg_power_w": round(joules / window["duration"] / gpus, 3),
        "avg_total_gpu_power_w": round(joules / window["duration"], 3),
        "total_gpu_energy_j": round(joules, 3),
        **{f"joules_per_{name}": round(joules / count, 6) for name, count in counts.items()},
    }


class MeasurementWindow:
    """Tells srt-slurm, which samples the power of a job on several nodes, when one point was measured."""

    def __init__(self, windows: Path, result_folder: Path, conc: int) -> None:
        name = f"agentic_power_concurrency_{conc}.json"
        self._path, self._result, self._conc = windows / name, result_folder / name, conc
        self.result_path = Path(os.path.relpath(self._result.resolve(), windows.absolute().parent.parent.resolve()))

    def open(self) -> None:
        self._write("running", {"benchmark_start_time_unix": time.time()})

    def complete(self, run: Run) -> list[str]:
        """Gives InferenceX's codes for why it could not."""
        window, reasons = _window(run)
        if window:
            write_json(self._result, window | {"max_concurrency": self._conc})
            self._write("completed", window)
        return reasons

    def _write(self, status: str, window: Json) -> None:
        times = ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        about = {"schema_version": 1, "benchmark_type": "custom", "result_path": str(self.result_path)}
        state = {"clock_source": "head_node_unix_clock", "status": status, "reason": None}
        write_json(self._path, about | {"concurrency": self._conc} | {name: window.get(name) for name in times} | state)
