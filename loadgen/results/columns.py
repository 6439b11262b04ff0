"""The measured requests as plain columns."""

import math
from typing import Any

import numpy as np

from loadgen.results.evidence import Evidence
from loadgen.results.figures.latency import METRICS
from loadgen.results.folder.table import Floats

Columns = dict[str, list[Any]]
TEXTS = ("request_id", "traceparent", "session", "trace", "stream", "outcome", "error")
COUNTS = ("lane", "turn", "input_tokens", "cached_tokens", "output_tokens")


def request_columns(run: Evidence) -> Columns:
    """An unknown is None. Only a success has latencies, and they are those of the summary."""
    measured = run.measured
    columns: Columns = {name: [text or None for text in measured.texts(name)] for name in TEXTS}
    columns |= {name: _listed(measured[name], int) for name in COUNTS}
    columns |= {f"{name}_s": _listed(measured[name], float) for name in ("due", "sent", "end")}
    for metric in METRICS:
        values = np.full(len(measured), np.nan)
        values[measured.has("outcome", "ok")] = run.latencies[metric]
        columns[f"{metric}_s"] = _listed(values, float)
    return columns


def _listed(values: Floats, kind: type) -> list[Any]:
    return [None if math.isnan(value) else kind(value) for value in values.tolist()]
