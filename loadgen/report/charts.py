"""The report's charts, as Plotly figures. Their size is bounded, however long the run."""

import html
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loadgen.figures.cache import uncached_tokens
from loadgen.figures.gaps import STALL_S, longest_gaps
from loadgen.figures.history import WorkerHistory, client_history, worker_history
from loadgen.figures.latency import METRICS, Latencies
from loadgen.figures.schema import Frontier, GoldenInfo, Summary, SweepPoint, SweepSummary, TtftPart
from loadgen.figures.slowest import Requests
from loadgen.figures.workers import WorkerView
from loadgen.model import Json
from loadgen.report.tables import request_lines, worker_name
from loadgen.rundir.table import Floats, Table

MAX_POINTS, MAX_BARS, MAX_SESSIONS = 4000, 3000, 64
MAX_PREFILLS = 500
ALWAYS_DRAWN = 100
DOT = {"size": 5, "opacity": 0.55}
PART_COLOURS: dict[TtftPart, str] = {
    "outside": "#999999",
    "frontend": "#7a5195",
    "queue": "#d98e04",
    "prefill": "#2a6fb0",
    "transfer": "#2e8b57",
}
WORKER_POINTS = 200
TIME = "time since the measurement began (s)"
COLOURS = {"ok": "#2a6fb0", "failed": "#c8372d", "cancelled": "#999999", "overflowed": "#d98e04", "dropped": "#7a5195"}
SYMBOLS = {"invalid": "x", "official": "circle", "unofficial": "circle-open"}
ACCEPTANCE_PANEL = ("Acceptance length", "tokens a step")


def label(text: object) -> str:
    """Plotly reads tags and placeholders in its text."""
    return html.escape(str(text), quote=False).replace("%{", "%&#123;")


def figure(title: str, x: str, y: str, data: list[Json], **layout: Json | str | int) -> Json:
    axes: Json = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}, "rangemode": "tozero"}}
    for name, value in layout.items():
        axes[name] = axes[name] | value if name in axes else value
    return {"data": data, "layout": {"title": {"text": title}, **axes}}


def trace(name: str, x: Any, y: Any, mode: str = "lines", **more: Any) -> Json:
    return {"name": label(name), "x": _short(x), "y": _short(y), "mode": mode, "type": "scatter", **more}


def _short(values: Any) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.6g}") for value in np.asarray(values, float).tolist()]


def _thinned(count: int, most: int) -> NDArray[np.intp]:
    """Evenly spaced positions, the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def distributions(latencies: Latencies) -> list[Json]:
    figures, shares = [], np.append(np.arange(0, 99, 0.5), np.arange(99, 100.01, 0.1)).clip(0, 100)
    for name in METRICS:
        if len(known := latencies[name][~np.isnan(latencies[name])] * 1e3):
            curve = trace(name.upper(), np.percentile(known, shares), shares, hovertemplate="P%{y}: %{x:,.4~g} ms")
            p90 = trace("P90", [np.percentile(known, 90)], [90], "markers", marker={"size": 10})
            figures.append(figure(f"{name.upper()} distribution", "ms", "requests at or below (%)", [curve, p90]))
    return figures


def _behind_points(requests: Requests, rows: NDArray[np.intp]) -> Json:
    texts = ["<br>".join(map(label, request_lines(requests.describe(row)))) for row in rows.tolist()]
    return {"hovertext": texts, "hovertemplate": "%{hovertext}<extra></extra>"}


def _with_slowest(values: Floats) -> NDArray[np.intp]:
    """The rows to draw: an even sample, and the slowest whatever the sample."""
    return np.union1d(_thinned(len(values), MAX_POINTS - ALWAYS_DRAWN), np.argsort(-values)[:ALWAYS_DRAWN])


def ttft_split(sides: Mapping[str, Summary]) -> list[Json]:
    """One bar for each named run that has a split."""
    splits = {label(name): split for name, summary in sides.items() if (split := summary["ttft_split_s"])}
    bars = [
        {"type": "bar", "orientation": "h", "name": part, "y": list(splits), "marker": {"color": colour}}
        | {"x": [(split[part] or 0) * 1e3 for split in splits.values()], "hovertemplate": "%{x:,.1f} ms"}
        for part, colour in PART_COLOURS.items()
        if any(split[part] for split in splits.values())
    ]
    if not bars:
        return []
    axis: Json = {"type": "category", "autorange": "reversed", "automargin": True}
    return [figure("Where the mean TTFT went", "ms", "", bars, barmode="stack", yaxis=axis, showlegend=True)]


def step_time(sides: Mapping[str, Summary]) -> list[Json]:
    lines = [
        trace(name, [row["batch"] for row in rows], [row["step_s"] * 1e3 for row in rows], "lines+markers")
        for name, summary in sides.items()
        if (rows := summary["step_time"])
    ]
    return [figure("Step time against batch size", "requests running on a rank", "ms", lines)] if lines else []


def requests_over_time(requests: Requests, metric: str) -> list[Json]:
    values = requests.latencies[metric]
    if np.isnan(values).all():
        return []
    rows = _with_slowest(values)
    points = trace("request", requests.ok["sent"][rows], values[rows] * 1e3, "markers", marker=DOT)
    return [figure(f"{metric.upper()} of each request", TIME, "ms", [points | _behind_points(requests, rows)])]


def ttft_against_uncached(requests: Requests) -> list[Json]:
    if not len(requests.ok):
        return []
    uncached, reported = uncached_tokens(requests.ok)
    ttft = requests.latencies["ttft"]
    rows = _with_slowest(ttft)
    x = np.maximum(1, uncached)[rows]  # the axis is logarithmic
    points = trace("request", x, ttft[rows] * 1e3, "markers", marker=DOT) | _behind_points(requests, rows)
    axis = "uncached prompt tokens" if reported else "uncached prompt tokens (with an ideal cache)"
    return [figure("TTFT against uncached tokens", axis, "TTFT (ms)", [points], xaxis={"type": "log"})]


def over_time(measured: Table, ok: Table, latencies: Latencies) -> list[Json]:
    if not len(measured):
        return []
    history = client_history(measured, ok, latencies)
    times_s = history.times_s
    load = [
        trace("in flight", times_s, history.in_flight),
        trace("output of ended replies", times_s, history.output_tokens_per_s, yaxis="y2"),
    ]
    figures = [figure("Load", TIME, "requests", load, yaxis2=_right_axis("tokens/s"))]
    if len(ok):
        lines = [trace(f"P90 {name.upper()}", times_s, p90_s * 1e3) for name, p90_s in history.p90_s.items()]
        figures.append(figure("Latency, by time of sending", TIME, "ms", lines, yaxis={"type": "log"}))
    if history.errors:
        bars = [
            {"type": "bar", "name": label(kind), "x": _short(times_s), "y": counts.tolist()}
            for kind, counts in history.errors.items()
        ]
        figures.append(figure("Errors", TIME, "requests", bars, barmode="stack", showlegend=True))
    return figures


def _right_axis(title: str) -> Json:
    return {
        "title": {"text": title},
        "overlaying": "y",
        "side": "right",
        "rangemode": "tozero",
        "showgrid": False,
        "tickmode": "auto",
    }


def stalls(measured: Table, ok: Table) -> list[Json]:
    """Each stalled reply's longest gap, over the largest prefills, each drawn from its sending to its first token."""
    began_s, length_s = longest_gaps(measured)
    stalled = np.flatnonzero(length_s > STALL_S)
    if not len(stalled):
        return []
    stalled = stalled[np.argsort(-length_s[stalled])[:MAX_POINTS]]
    gaps = trace("stall", began_s[stalled], length_s[stalled] * 1e3, "markers", marker={"color": COLOURS["failed"]})
    gaps["hovertext"] = list(map(label, measured.where(stalled).texts("request_id")))
    uncached, _ = uncached_tokens(ok)
    largest = np.argsort(-np.nan_to_num(uncached))[: min(MAX_PREFILLS, math.ceil(len(ok) / 10))]
    breaks = np.full(len(largest), np.nan)
    times_s = np.column_stack([ok["sent"][largest], ok["first_token"][largest], breaks]).ravel()
    tokens = np.column_stack([uncached[largest], uncached[largest], breaks]).ravel()
    prefills = trace("large prefill", times_s, tokens, yaxis="y2", line={"width": 4, "color": COLOURS["ok"]})
    title = "Stalls within replies, and the largest prefills"
    return [figure(title, TIME, "gap (ms)", [gaps, prefills], yaxis2=_right_axis("uncached prompt tokens"))]


def swim_lanes(measured: Table) -> list[Json]:
    """The first requests of the first lanes; without lanes, of the first sessions."""
    by_lane = not np.isnan(measured["lane"]).any()
    row = np.unique(measured["lane" if by_lane else "session"], return_inverse=True)[1]
    shown = np.flatnonzero(row < MAX_SESSIONS)
    shown = shown[measured["sent"][shown].argsort()[:MAX_BARS]]
    part, row = measured.where(shown), row[shown]
    named = zip(part.texts("request_id"), part.texts("session"), part.texts("stream"), part["turn"], strict=True)
    tips = np.array(
        [label(f"{request}: {session} {stream}, turn {turn:.0f}") for request, session, stream, turn in named]
    )
    first = np.where(np.isnan(part["first_token"]), part["sent"], part["first_token"])
    pieces = [("waiting for the first token", np.ones(len(part), bool), part["sent"], first, "#f0b429")]
    pieces += [(name, part.has("outcome", name), first, part["end"], colour) for name, colour in COLOURS.items()]
    bars = [
        {"type": "bar", "orientation": "h", "name": "decoding" if name == "ok" else name, "marker": {"color": colour}}
        | {"y": row[mine].tolist(), "base": _short(start[mine]), "x": _short((end - start)[mine]), "width": 0.7}
        | {"hovertext": tips[mine].tolist(), "hovertemplate": "%{hovertext}<br>from %{base:.3f} s to %{x:.3f} s"}
        for name, mine, start, end, colour in pieces
        if mine.any()
    ]
    if not bars:
        return []
    title = "Sessions"
    if len(part) < len(measured):
        title += f" (the first {len(part):,} of {len(measured):,} requests)"
    return [figure(title, TIME, "lane" if by_lane else "session", bars, barmode="overlay", height=520) | {"wide": True}]


def workers(views: list[WorkerView], golden: GoldenInfo | None) -> list[Json]:
    panels: dict[tuple[str, str], list[Json]] = {}  # by title and unit, a line for each worker
    for view in views:
        if len(view.window.times_s) < 2:
            continue
        history = worker_history(view, _thinned(len(view.window.times_s), WORKER_POINTS))
        holes = history.times_s.searchsorted([gap["from_s"] for gap in view.window.gaps])
        for panel, values in _panels(history).items():
            if not np.isnan(values).all():
                x, y = np.insert(history.times_s, holes, np.nan), np.insert(values, holes, np.nan)
                line = trace(worker_name(view.window.url), x, y, "lines+markers", marker={"size": 3})
                panels.setdefault(panel, []).append(line)
    if golden and (lines := panels.get(ACCEPTANCE_PANEL)):
        ends = [lines[0]["x"][0], lines[0]["x"][-1]]
        lines.append(trace("golden", ends, [golden["length"]] * 2, line={"dash": "dash", "color": "black"}))
    return [figure(title, TIME, unit, lines, showlegend=len(lines) <= 8) for (title, unit), lines in panels.items()]


def _panels(history: WorkerHistory) -> dict[tuple[str, str], Floats]:
    return {
        ("Queue", "requests waiting"): history.waiting,
        ("Batch", "requests running"): history.running,
        ("KV use", "% of capacity"): history.kv_usage * 100,
        ("Prefix hit rate on GPU", "% of prompt tokens"): history.gpu_hit_rate * 100,
        ACCEPTANCE_PANEL: history.acceptance_length,
    }


def frontiers(sweep: SweepSummary) -> list[Json]:
    return [
        _frontier(sweep, sweep["e2el_frontier"], "e2el_p90_s", "P90 E2EL", "s"),
        _frontier(
            sweep, sweep["interactivity_frontier"], "interactivity_p90", "P90 interactivity", "tokens/s per user"
        ),
    ]


def _frontier(
    sweep: SweepSummary, frontier: Frontier, key: Literal["e2el_p90_s", "interactivity_p90"], name: str, unit: str
) -> Json:
    points = sweep["points"]
    kept = [points[index] for index in frontier["points"]]
    data = [trace("frontier", [p[key] for p in kept], [p["throughput"] for p in kept], line={"color": "#888"})]
    for series in dict.fromkeys(point["sweep"] for point in points):
        own = [point for point in points if point["sweep"] == series and point[key] and point["throughput"]]
        standings = list(map(_standing, own))
        markers = trace(
            series,
            [point[key] for point in own],
            [point["throughput"] for point in own],
            "markers+text",
            marker={"size": 11, "symbol": [SYMBOLS[standing] for standing in standings], "line": {"width": 2}},
            text=[f"{point['rate'] or point['conc']:g}" for point in own],
            textposition="top center",
            cliponaxis=False,
            hovertext=standings,
        )
        data.append(markers)
    y = "total tokens/s per GPU" if sweep["per_gpu"] else "total tokens/s"
    return figure(f"Throughput against {name} (open: unofficial, x: invalid)", f"{name} ({unit})", y, data)


def _standing(point: SweepPoint) -> str:
    if not point["valid"]:
        return "invalid"
    return "official" if point["official"] else "unofficial"
