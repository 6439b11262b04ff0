"""Charts of one run over time: its load, its sessions and its workers."""

import math

import numpy as np

from loadgen.base.model import Json
from loadgen.results.figures.cache import uncached_tokens
from loadgen.results.figures.gaps import longest_gaps
from loadgen.results.figures.history import WorkerHistory, client_history, worker_history
from loadgen.results.figures.latency import Latencies
from loadgen.results.figures.power import LONGEST_STEP_S, GpuReadings
from loadgen.results.figures.schema import GoldenInfo
from loadgen.results.figures.workers import WorkerView
from loadgen.results.folder.table import Floats, Table
from loadgen.results.report.plot import (
    BLUE,
    GREY,
    MAX_POINTS,
    ORANGE,
    RED,
    axis,
    count_axis,
    figure,
    label,
    longest,
    on_the_right,
    seconds_axis,
    short,
    thinned,
    time_axis,
    trace,
)
from loadgen.results.report.tables import worker_name

MAX_BARS, MAX_SESSIONS, MAX_PREFILLS = 3000, 64, 500
WORKER_POINTS = 200
COLOURS = {"ok": BLUE, "failed": RED, "cancelled": GREY, "overflowed": ORANGE, "dropped": "#7a5195"}
ACCEPTANCE_PANEL = ("Acceptance length", "tokens a step")


def over_time(measured: Table, ok: Table, latencies: Latencies) -> list[Json]:
    if not len(measured):
        return []
    history = client_history(measured, ok, latencies)
    times_s = history.times_s
    load = [
        trace("in flight", times_s, history.in_flight),
        trace("output of ended replies", times_s, history.output_tokens_per_s, yaxis="y2"),
    ]
    figures = [figure("Load", time_axis(), axis("requests"), load, yaxis2=on_the_right(count_axis("tokens/s")))]
    if len(ok):
        lines = [trace(f"P90 {name.upper()}", times_s, p90_s) for name, p90_s in history.p90_s.items()]
        figures.append(
            figure("Latency, by time of sending", time_axis(), seconds_axis("", longest(lines), type="log"), lines)
        )
    if history.errors:
        bars = [
            {"type": "bar", "name": label(kind), "x": short(times_s), "y": counts.tolist()}
            for kind, counts in history.errors.items()
        ]
        figures.append(figure("Errors", time_axis(), axis("requests"), bars, barmode="stack", showlegend=True))
    return figures


def stalls(measured: Table, ok: Table, stall_s: float) -> list[Json]:
    """Each stalled reply's longest gap, over the largest prefills, each drawn from its sending to its first token."""
    began_s, length_s = longest_gaps(measured)
    stalled = np.flatnonzero(length_s > stall_s)
    if not len(stalled):
        return []
    stalled = stalled[np.argsort(-length_s[stalled])[:MAX_POINTS]]
    gaps = trace("stall", began_s[stalled], length_s[stalled], "markers", marker={"color": COLOURS["failed"]})
    gaps["hovertext"] = list(map(label, measured.where(stalled).texts("request_id")))
    uncached, _ = uncached_tokens(ok)
    largest = np.argsort(-np.nan_to_num(uncached))[: min(MAX_PREFILLS, math.ceil(len(ok) / 10))]
    breaks = np.full(len(largest), np.nan)
    times_s = np.column_stack([ok["sent"][largest], ok["first_token"][largest], breaks]).ravel()
    tokens = np.column_stack([uncached[largest], uncached[largest], breaks]).ravel()
    prefills = trace("large prefill", times_s, tokens, yaxis="y2", line={"width": 4, "color": COLOURS["ok"]})
    title = "Stalls within replies, and the largest prefills"
    left, right = seconds_axis("gap", longest([gaps])), on_the_right(count_axis("uncached prompt tokens"))
    return [figure(title, time_axis(), left, [gaps, prefills], yaxis2=right)]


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
        | {"y": row[mine].tolist(), "base": short(start[mine]), "x": short((end - start)[mine]), "width": 0.7}
        | {"hovertext": tips[mine].tolist(), "hovertemplate": "%{hovertext}<br>from %{base:.3f} s to %{x:.3f} s"}
        for name, mine, start, end, colour in pieces
        if mine.any()
    ]
    if not bars:
        return []
    title = "Sessions"
    if len(part) < len(measured):
        title += f" (the first {len(part):,} of {len(measured):,} requests)"
    rows = int(row.max()) + 1
    y = axis("lane" if by_lane else "session", range=[rows - 0.5, -0.5], dtick=math.ceil(rows / 16), zeroline=False)
    return [figure(title, time_axis(), y, bars, barmode="overlay", height=560) | {"wide": True}]


def power(gpus: list[GpuReadings]) -> list[Json]:
    """A line breaks at each gap."""
    lines = []
    for gpu in gpus:
        if len(gpu.times_s):
            kept = thinned(len(gpu.times_s), WORKER_POINTS)
            after_gaps = np.flatnonzero(np.diff(gpu.times_s) > LONGEST_STEP_S) + 1
            x, y = (np.insert(each[kept], kept.searchsorted(after_gaps), np.nan) for each in (gpu.times_s, gpu.watts))
            lines.append(trace(f"{gpu.meter.rpartition('://')[2]} {gpu.id}", x, y))
    y_axis = axis("of each GPU", ticksuffix=" W")
    return [figure("Power", time_axis(), y_axis, lines, showlegend=len(lines) <= 8)] if lines else []


def workers(views: list[WorkerView], golden: GoldenInfo | None) -> list[Json]:
    panels: dict[tuple[str, str], list[Json]] = {}  # by title and unit, a line for each worker
    for view in views:
        if len(view.window.times_s) < 2:
            continue
        history = worker_history(view, thinned(len(view.window.times_s), WORKER_POINTS))
        holes = history.times_s.searchsorted([gap["from_s"] for gap in view.window.gaps])
        for panel, values in _panels(history).items():
            if not np.isnan(values).all():
                x, y = np.insert(history.times_s, holes, np.nan), np.insert(values, holes, np.nan)
                line = trace(worker_name(view.window.url), x, y, "lines+markers", marker={"size": 3})
                panels.setdefault(panel, []).append(line)
    if golden and (lines := panels.get(ACCEPTANCE_PANEL)):
        ends = [lines[0]["x"][0], lines[0]["x"][-1]]
        lines.append(trace("golden", ends, [golden["length"]] * 2, line={"dash": "dash", "color": "black"}))
    return [
        figure(title, time_axis(), axis(unit), lines, showlegend=len(lines) <= 8)
        for (title, unit), lines in panels.items()
    ]


def _panels(history: WorkerHistory) -> dict[tuple[str, str], Floats]:
    return {
        ("Queue", "requests waiting"): history.waiting,
        ("Batch", "requests running"): history.running,
        ("KV use", "% of capacity"): history.kv_usage * 100,
        ("Prefix hit rate on GPU", "% of prompt tokens"): history.gpu_hit_rate * 100,
        ACCEPTANCE_PANEL: history.acceptance_length,
    }
