"""The report's charts, as Plotly figures. Their size is bounded, however long the run."""

import html
from typing import Any

import numpy as np

from loadgen.figures.latency import METRICS
from loadgen.figures.workers import WorkerView
from loadgen.model import Json
from loadgen.rundir.table import Floats, Table

MAX_POINTS, MAX_BARS, MAX_SESSIONS = 4000, 3000, 64
BINS, WORKER_POINTS = 120, 200
TIME = "time since the measurement began (s)"
COLOURS = {"ok": "#2a6fb0", "failed": "#c8372d", "cancelled": "#999999", "overflowed": "#d98e04", "dropped": "#7a5195"}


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
    return [None if value != value else float(f"{value:.6g}") for value in np.asarray(values, float).tolist()]


def _thinned(count: int, most: int) -> Any:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def distributions(values: dict[str, Floats]) -> list[Json]:
    figures, shares = [], np.append(np.arange(0, 99, 0.5), np.arange(99, 100.01, 0.1)).clip(0, 100)
    for name in METRICS:
        if len(known := values[name][~np.isnan(values[name])] * 1e3):
            curve = trace(name.upper(), np.percentile(known, shares), shares, hovertemplate="P%{y}: %{x:,.4~g} ms")
            p90 = trace("P90", [np.percentile(known, 90)], [90], "markers", marker={"size": 10})
            figures.append(figure(f"{name.upper()} distribution", "ms", "requests at or below (%)", [curve, p90]))
    return figures


def ttft_against_uncached(ok: Table, ttft: Floats) -> list[Json]:
    reported = not np.isnan(ok["cached_tokens"]).all()
    cached = np.nan_to_num(ok["cached_tokens"]) if reported else ok["hit_blocks"] * ok["block_size"]
    rows = _thinned(len(ok), MAX_POINTS)
    x = np.maximum(1, ok["input_tokens"] - cached)[rows]
    points = trace("request", x, ttft[rows] * 1e3, "markers", marker={"size": 4, "opacity": 0.5})
    points["hovertemplate"] = "%{x:,} tokens: %{y:,.4~g} ms<extra></extra>"
    axis = "uncached prompt tokens" + ("" if reported else " (with an ideal cache)")
    return [figure("TTFT against uncached tokens", axis, "TTFT (ms)", [points], xaxis={"type": "log"})] * bool(len(ok))


def over_time(measured: Table, ok: Table, values: dict[str, Floats]) -> list[Json]:
    if not len(measured):
        return []
    edges = np.linspace(0, max(1e-3, measured["end"].max()), int(np.clip(len(measured) // 10, 5, BINS)) + 1)
    width, middles = edges[1], (edges[:-1] + edges[1:]) / 2
    flying = np.sort(measured["sent"]).searchsorted(middles) - np.sort(measured["end"]).searchsorted(middles)
    tokens = np.histogram(ok["end"], edges, weights=np.nan_to_num(ok["output_tokens"]))[0] / width
    load = [trace("in flight", middles, flying), trace("output of ended replies", middles, tokens, yaxis="y2")]
    second: Json = {
        "title": {"text": "tokens/s"},
        "overlaying": "y",
        "side": "right",
        "rangemode": "tozero",
        "showgrid": False,
        "tickmode": "auto",
    }
    order = ok["sent"].argsort()
    cuts = ok["sent"][order].searchsorted(edges[1:-1])
    lines = [
        trace(f"P90 {name.upper()}", middles, [_p90(part) * 1e3 for part in np.split(values[name][order], cuts)])
        for name in METRICS
    ]
    errors = [
        {
            "type": "bar",
            "name": label(kind),
            "x": _short(middles),
            "y": np.histogram(measured["end"][mine], edges)[0].tolist(),
        }
        for kind in measured.labels["error"]
        if kind and (mine := measured.has("error", kind)).any()
    ]
    return [
        figure("Load", TIME, "requests", load, yaxis2=second),
        *[figure("Latency, by time of sending", TIME, "ms", lines, yaxis={"type": "log"})] * bool(len(ok)),
        *[figure("Errors", TIME, "requests", errors, barmode="stack", showlegend=True)] * bool(errors),
    ]


def _p90(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(np.percentile(known, 90)) if len(known) else np.nan


def swim_lanes(measured: Table) -> list[Json]:
    """The first requests of the first lanes; without lanes, of the first sessions."""
    by_lane = not np.isnan(measured["lane"]).any()
    row = np.unique(measured["lane" if by_lane else "session"], return_inverse=True)[1]
    shown = np.flatnonzero(row < MAX_SESSIONS)
    shown = shown[measured["sent"][shown].argsort()[:MAX_BARS]]
    part, row = measured.where(shown), row[shown]
    tips = np.array([label(f"{s}, turn {t:.0f}") for s, t in zip(part.texts("stream"), part["turn"], strict=True)])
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
    title = "Sessions" + (
        f" (the first {len(part):,} of {len(measured):,} requests)" if len(part) < len(measured) else ""
    )
    return [
        figure(title, TIME, "lane" if by_lane else "session", bars, barmode="overlay", height=520) | {"wide": True}
    ] * bool(bars)


def workers(views: list[WorkerView], golden: Json | None) -> list[Json]:
    panels: dict[tuple[str, str], list[Json]] = {}
    for view in (view for view in views if len(view.window.times_s) > 1):
        rows = _thinned(len(view.window.times_s), WORKER_POINTS)
        times = np.array(view.window.times_s)[rows]
        holes = times.searchsorted([start for start, _, _ in view.window.gaps])
        for panel, values in _panels(view, rows).items():
            if not np.isnan(values).all():
                name = view.window.url.partition("://")[2].removesuffix("/metrics")
                x, y = np.insert(times, holes, np.nan), np.insert(values, holes, np.nan)
                panels.setdefault(panel, []).append(trace(name, x, y, "lines+markers", marker={"size": 3}))
    if golden and (lines := panels.get(("Acceptance length", "tokens a step"))):
        ends = [lines[0]["x"][0], lines[0]["x"][-1]]
        lines.append(trace("golden", ends, [golden["length"]] * 2, line={"dash": "dash", "color": "black"}))
    return [figure(title, TIME, unit, lines, showlegend=len(lines) <= 8) for (title, unit), lines in panels.items()]


def _panels(view: WorkerView, rows: Any) -> dict[tuple[str, str], Floats]:
    def step(quantity: str) -> Floats:
        return np.asarray(np.diff(view.over_time(quantity)[rows], prepend=np.nan))

    def per(quantity: str) -> Floats:
        return np.where(step(quantity) > 0, step(quantity), np.nan)

    if "live_drafts" in view.mapping.parts:
        length = step("live_tokens") / per("live_drafts")
    elif "accepted_tokens" in view.mapping.parts:
        length = 1 + step("accepted_tokens") / per("drafts")
    else:
        length = (step("generated_tokens") - np.nan_to_num(step("requests"))) / per("drafts")
    return {
        ("Queue", "requests waiting"): view.over_time("waiting")[rows],
        ("Batch", "requests running"): view.over_time("running")[rows],
        ("KV use", "% of capacity"): view.over_time("kv_usage")[rows] * 100,
        ("Prefix hit rate on GPU", "% of prompt tokens"): step("gpu_hits") / per("prefix_queries") * 100,
        ("Acceptance length", "tokens a step"): length,
    }


def frontiers(sweep: Json) -> list[Json]:
    figures, points = [], sweep["points"]
    for axis, key, x in (
        ("e2el", "e2el_p90_s", "P90 E2EL (s)"),
        ("interactivity", "interactivity_p90", "P90 interactivity (tokens/s per user)"),
    ):
        kept = [points[index] for index in sweep[f"{axis}_frontier"]["points"]]
        data = [trace("frontier", [p[key] for p in kept], [p["throughput"] for p in kept], line={"color": "#888"})]
        for name in dict.fromkeys(point["sweep"] for point in points):
            own = [point for point in points if point["sweep"] == name and point[key] and point["throughput"]]
            kinds = ["invalid" if not p["valid"] else "official" if p["official"] else "unofficial" for p in own]
            symbols = [{"invalid": "x", "official": "circle", "unofficial": "circle-open"}[kind] for kind in kinds]
            texts = {
                "text": [f"{p['rate'] or p['conc']:g}" for p in own],
                "textposition": "top center",
                "cliponaxis": False,
                "hovertext": kinds,
            }
            marker = {"size": 11, "symbol": symbols, "line": {"width": 2}}
            data.append(
                trace(
                    name, [p[key] for p in own], [p["throughput"] for p in own], "markers+text", marker=marker, **texts
                )
            )
        y = "total tokens/s" + " per GPU" * sweep["per_gpu"]
        figures.append(figure(f"Throughput against {x.partition(' (')[0]} (open: unofficial, x: invalid)", x, y, data))
    return figures
