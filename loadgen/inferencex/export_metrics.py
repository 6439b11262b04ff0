"""Engine samples as the AgentX harness exports them: each series under its engine's own name and labels."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.base.files import csv_rows, write_whole
from loadgen.base.model import Json
from loadgen.results.figures.windows import Window, cumulative
from loadgen.results.folder.folder import line
from loadgen.results.run import Run

NAME = "server_metrics_export"
READABLE = ("vllm:", "sglang:", "trtllm_", "atom:", "atom_", "tokenspeed:", "dynamo_")
"""InferenceX's aggregation crashes on an export that has none of these."""
MAX_SLICES = 300_000  # in the whole file; beyond that, each covers more than one scrape
OFFLOAD_WAYS = (("gpu_to_cpu", "store", "GPU_to_CPU"), ("cpu_to_gpu", "load", "CPU_to_GPU"))
FIELDS = ("avg", "min", "max", "total", "rate", "count", "sum")


def metric_families(run: Run, slices: bool = True) -> Json:
    """By name. It is empty unless InferenceX can read some of them."""
    windows = _windows(run)
    step = 1 + sum(len(window.tracked) * len(window.times_s) for window in windows) // MAX_SLICES
    metrics: Json = {}
    for window in windows:
        if len(window.times_s) < 2:
            continue
        for name, kind, entry in _entries(window, run.folder.table.origin_ns, step if slices else None):
            metrics.setdefault(name, {"type": kind, "series": []})["series"].append(entry)
    if not any(name.startswith(READABLE) for name in metrics):
        return {}
    return dict(_offload_copies(metrics)) | metrics


def _windows(run: Run) -> list[Window]:
    return [view.window for view in run.workers if not view.window.mixed]


def _offload_copies(metrics: Json) -> Iterator[tuple[str, Json]]:
    """vLLM's offload traffic once more, under the names that InferenceX looks for, which vLLM does not use."""
    for (way, operation, transfer_type), amount in itertools.product(OFFLOAD_WAYS, ("bytes", "time")):
        source = f"vllm:kv_offload_{operation}_{amount}"
        if source in metrics:
            series = metrics[source]["series"]
        else:
            source = f"vllm:kv_offload_total_{amount}"
            both_ways = metrics.get(source, {}).get("series", [])
            series = [each for each in both_ways if each["labels"].get("transfer_type") == transfer_type]
        if series:
            copy = {"type": "counter", "description": f"copied by loadgen from {source}", "series": series}
            yield f"vllm:kv_offload_{amount}_{way}", copy


def write_server_metrics(run: Run, window_ns: tuple[int, int], about: Json) -> None:
    windows, metrics = _windows(run), metric_families(run)
    if not metrics:
        return
    summary = {
        "endpoints_configured": [window.url for window in windows],
        "endpoints_successful": [window.url for window in windows if window.seen],
        "phase_time_ranges": {"profiling": dict(zip(("start_ns", "end_ns"), window_ns, strict=True))},
    }
    top = {"schema_version": "1.1", **about, "summary": summary, "metrics_phase": "profiling", "metrics": metrics}
    write_whole(run.path / f"{NAME}.json", [line(top)])
    rows = (
        [each["endpoint_url"], family["type"], name, *map(each["stats"].get, FIELDS), _labels(each["labels"])]
        for name, family in metrics.items()
        for each in family["series"]
    )
    write_whole(run.path / f"{NAME}.csv", csv_rows([["Endpoint", "Type", "Metric", *FIELDS, "Labels"], *rows]))


def _labels(labels: dict[str, str]) -> str:
    return ";".join(f"{name}={value}" for name, value in labels.items())


def _entries(window: Window, origin_ns: int, step: int | None) -> Iterator[tuple[str, str, Json]]:
    span_s = max(1e-3, window.times_s[-1] - window.times_s[0])
    matrix, column = window.matrix, {index: place for place, index in enumerate(window.tracked)}
    histograms: dict[tuple[str, str], Json] = {}
    for index, series in enumerate(window.series):
        if not window.count[index]:
            continue
        increase = float(np.nan_to_num(window.increase[index]))
        family, _, part = series.name.rpartition("_")
        labels = {name: value for name, value in series.labels.items() if name != "le"}
        entry: Json = {"endpoint_url": window.url, "labels": labels, "stats": {}}
        if series.kind in ("histogram", "summary") and part in ("bucket", "sum", "count"):
            entry = histograms.setdefault((family, _labels(labels)), entry)
            if part == "bucket":
                entry.setdefault("buckets", {})[series.labels.get("le", "")] = increase
            else:
                entry["stats"][part] = increase
            continue
        counter = cumulative(series)
        if counter:
            entry["stats"] = {"total": increase, "rate": increase / span_s}
        else:
            mean = window.total[index] / window.count[index]
            entry["stats"] = {"avg": float(mean), "min": float(window.low[index]), "max": float(window.high[index])}
        if step and index in column:
            entry["timeslices"] = list(
                _slices(window.times_s, matrix[:, column[index]].tolist(), counter, origin_ns, step)
            )
        yield series.name.removesuffix("_total"), "counter" if counter else "gauge", entry
    yield from ((family, "histogram", entry) for (family, _), entry in histograms.items())


def _slices(times_s: list[float], values: list[float], counter: bool, origin_ns: int, step: int) -> Iterator[Json]:
    for a, b in itertools.pairwise(sorted({*range(0, len(times_s), step), len(times_s) - 1})):
        known = [value for value in values[a + 1 : b + 1] if not math.isnan(value)]
        if not known or times_s[b] <= times_s[a]:
            continue
        edges = {name: origin_ns + round(times_s[i] * NS_PER_S) for name, i in (("start_ns", a), ("end_ns", b))}
        total = known[-1] - (0 if math.isnan(values[a]) else values[a])
        if counter:
            yield edges | {"total": total, "rate": total / (times_s[b] - times_s[a])}
        else:
            yield edges | {"avg": sum(known) / len(known), "min": min(known), "max": max(known)}
