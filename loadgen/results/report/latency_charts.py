"""Charts of latency and of where it went. Most take several runs, by name, and overlay them."""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from loadgen.base.model import Json
from loadgen.results.diagnosis.schema import TtftPart
from loadgen.results.diagnosis.slowest import Requests
from loadgen.results.figures.cache import uncached_tokens
from loadgen.results.figures.latency import METRICS
from loadgen.results.folder.table import Floats
from loadgen.results.report.plot import (
    BLUE,
    DOT,
    GREY,
    MAX_POINTS,
    ORANGE,
    axis,
    count_axis,
    figure,
    label,
    longest,
    seconds_axis,
    thinned,
    time_axis,
    trace,
)
from loadgen.results.report.tables import request_lines
from loadgen.results.schema import Summary

ALWAYS_DRAWN = 100
SIDE_COLOURS = (BLUE, ORANGE)
PART_COLOURS: dict[TtftPart, str] = {
    "backlog": "#8c6d31",
    "outside": GREY,
    "router": "#17a2b8",
    "frontend": "#7a5195",
    "queue": ORANGE,
    "prefill": BLUE,
    "decode_frontend": "#b497c9",
    "transfer": "#2e8b57",
    "decode_queue": "#d45087",
    "first_step": "#003f5c",
    "unplaced": "#c9ccd1",
}
PERCENTILES = np.append(np.arange(0, 99, 0.5), np.arange(99, 100.01, 0.1)).clip(0, 100)
Sides = Mapping[str, Mapping[str, Floats]]  # each run's columns


def distributions(sides: Sides) -> list[Json]:
    figures = []
    for metric in METRICS:
        lines = []
        for (name, columns), colour in zip(sides.items(), itertools.cycle(SIDE_COLOURS)):
            if len(known := columns[metric][~np.isnan(columns[metric])]):
                curve = trace(name, np.percentile(known, PERCENTILES), PERCENTILES, line={"color": colour})
                p90 = trace("P90", [np.percentile(known, 90)], [90], "markers", marker={"size": 10, "color": colour})
                lines += [curve | {"hovertemplate": "P%{y:~f}: %{x}"}, p90 | {"showlegend": False}]
        if lines:
            x, y = seconds_axis(metric.upper(), longest(lines, "x")), axis("requests at or below", ticksuffix="%")
            title = f"{metric.upper()} distribution, with its P90"
            figures.append(figure(title, x, y, lines, showlegend=len(sides) > 1))
    return figures


def ttft_split(sides: Mapping[str, Summary]) -> list[Json]:
    """One bar for each run that has a split."""
    splits = {label(name): split for name, summary in sides.items() if (split := summary["ttft_split_s"])}
    bars: list[Json] = [
        {"type": "bar", "orientation": "h", "name": part, "y": list(splits), "marker": {"color": colour}, "width": 0.5}
        | {"x": [split[part] or 0 for split in splits.values()], "texttemplate": "%{x:.3~s}s"}
        | {"textposition": "inside", "insidetextanchor": "middle", "textangle": 0}
        for part, colour in PART_COLOURS.items()
        if any(split[part] for split in splits.values())
    ]
    if not bars:
        return []
    x, y = seconds_axis("mean TTFT", longest(bars, "x")), {"type": "category", "autorange": "reversed"}
    hidden_if_tiny = {"minsize": 11, "mode": "hide"}
    return [
        figure("Where the mean TTFT went", x, y, bars, barmode="stack", showlegend=True, uniformtext=hidden_if_tiny)
    ]


def step_time(sides: Mapping[str, Summary]) -> list[Json]:
    lines = [
        trace(name, [row["batch"] for row in rows], [row["step_s"] for row in rows], "lines+markers")
        for name, summary in sides.items()
        if (rows := summary["step_time"])
    ]
    if not lines:
        return []
    x = axis("requests running on a rank", type="log", tickvals=sorted({size for line in lines for size in line["x"]}))
    return [figure("Step time against batch size", x, seconds_axis("step time", longest(lines)), lines)]


def ttft_of_sides(sides: Sides) -> list[Json]:
    lines = []
    for name, columns in sides.items():
        if len(rows := _with_slowest(columns["ttft"])):
            sent_s = columns["sent"] - columns["sent"].min()
            lines.append(trace(name, sent_s[rows], columns["ttft"][rows], "markers", marker=DOT))
    return [figure("TTFT of each request", time_axis(), seconds_axis("TTFT", longest(lines)), lines)] if lines else []


def requests_over_time(requests: Requests, metric: str) -> list[Json]:
    values = requests.latencies[metric]
    if np.isnan(values).all():
        return []
    points = _points(requests, requests.ok["sent"], values)
    y = seconds_axis(metric.upper(), longest(points))
    return [figure(f"{metric.upper()} of each request", time_axis(), y, points)]


def ttft_against_uncached(requests: Requests) -> list[Json]:
    if not len(requests.ok):
        return []
    uncached, reported = uncached_tokens(requests.ok)
    if np.isnan(uncached).all():
        return []
    points = _points(requests, np.maximum(1, uncached), requests.latencies["ttft"])
    x = count_axis("uncached prompt tokens" if reported else "uncached prompt tokens, with an ideal cache", type="log")
    return [figure("TTFT against uncached tokens", x, seconds_axis("TTFT", longest(points)), points)]


def _points(requests: Requests, x: Floats, latency_s: Floats) -> list[Json]:
    """Each shows its request when the pointer is on it."""
    rows = _with_slowest(latency_s)
    texts = ["<br>".join(map(label, request_lines(requests.describe(row)))) for row in rows.tolist()]
    behind = {"hovertext": texts, "hovertemplate": "%{hovertext}<extra></extra>"}
    return [trace("request", x[rows], latency_s[rows], "markers", marker=DOT) | behind]


def _with_slowest(values: Floats) -> NDArray[np.intp]:
    """The rows to draw: an even sample, and the slowest whatever the sample."""
    return np.union1d(thinned(len(values), MAX_POINTS - ALWAYS_DRAWN), np.argsort(-values)[:ALWAYS_DRAWN])
