"""A run over time: the client's requests in slices, and each worker's samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgen.results.figures.latency import METRICS, Latencies
from loadgen.results.figures.workers import WorkerView
from loadgen.results.folder.table import Floats, Table

LEAST_SLICES, MOST_SLICES = 5, 120
REQUESTS_A_SLICE = 10


class ClientHistory(NamedTuple):
    """The measured requests, with a value for each of some equal slices of time."""

    times_s: Floats  # the middle of each slice
    in_flight: NDArray[np.intp]
    output_tokens_per_s: Floats  # of the replies that ended in it
    p90_s: dict[str, Floats]  # by metric, of the requests that were sent in it
    errors: dict[str, NDArray[np.intp]]  # by kind


class WorkerHistory(NamedTuple):
    """One worker at some of its samples. A rate is over the time since the one before. An unknown is NaN."""

    times_s: Floats
    waiting: Floats
    running: Floats
    kv_usage: Floats
    gpu_hit_rate: Floats
    acceptance_length: Floats


def client_history(measured: Table, ok: Table, latencies: Latencies) -> ClientHistory:
    """`measured` must not be empty. `latencies` are those of `ok`."""
    slices = int(np.clip(len(measured) // REQUESTS_A_SLICE, LEAST_SLICES, MOST_SLICES))
    edges = np.linspace(0, max(1e-3, measured["end"].max()), slices + 1)
    width_s, middles = edges[1], (edges[:-1] + edges[1:]) / 2
    order = ok["sent"].argsort()
    cuts = ok["sent"][order].searchsorted(edges[1:-1])
    return ClientHistory(
        times_s=middles,
        in_flight=np.sort(measured["sent"]).searchsorted(middles) - np.sort(measured["end"]).searchsorted(middles),
        output_tokens_per_s=np.histogram(ok["end"], edges, weights=np.nan_to_num(ok["output_tokens"]))[0] / width_s,
        p90_s={name: np.array([_p90(part) for part in np.split(latencies[name][order], cuts)]) for name in METRICS},
        errors={
            kind: np.histogram(measured["end"][mine], edges)[0]
            for kind in measured.labels["error"]
            if kind and (mine := measured.has("error", kind)).any()
        },
    )


def _p90(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(np.percentile(known, 90)) if len(known) else np.nan


def worker_history(worker: WorkerView, samples: NDArray[np.intp]) -> WorkerHistory:
    def increase(quantity: str) -> Floats:
        return np.asarray(np.diff(worker.over_time(quantity)[samples], prepend=np.nan))

    def divisor(quantity: str) -> Floats:
        return np.where(increase(quantity) > 0, increase(quantity), np.nan)

    if "live_drafts" in worker.mapping.parts:
        length = increase("live_tokens") / divisor("live_drafts")
    elif "accepted_tokens" in worker.mapping.parts:
        length = 1 + increase("accepted_tokens") / divisor("drafts")
    else:
        length = (increase("generated_tokens") - np.nan_to_num(increase("requests"))) / divisor("drafts")
    return WorkerHistory(
        times_s=np.array(worker.window.times_s)[samples],
        waiting=worker.over_time("waiting")[samples],
        running=worker.over_time("running")[samples],
        kv_usage=worker.over_time("kv_usage")[samples],
        gpu_hit_rate=increase("gpu_hits") / divisor("prefix_queries"),
        acceptance_length=length,
    )
