"""Charts of several runs: their frontiers, and their figures against the load."""

from collections.abc import Sequence
from typing import Literal

from loadgen.base.model import Json
from loadgen.results.comparison.compare import decides
from loadgen.results.comparison.history import FIGURES
from loadgen.results.comparison.schema import ComparisonPoint
from loadgen.results.comparison.sweep_schema import Frontier, SweepPoint, SweepSummary
from loadgen.results.figures.latency import distribution_of
from loadgen.results.report.plot import GREY, RED, axis, count_axis, figure, label, longest, seconds_axis, short, trace
from loadgen.results.schema import Summary

SYMBOLS = {"invalid": "x", "official": "circle", "unofficial": "circle-open", "predicted": "diamond-open"}
Figure = Literal[
    "throughput",
    "ttft_p90_s",
    "itl_p90_s",
    "e2el_p90_s",
    "interactivity_p90",
    "e2e_interactivity_p90",
    "cache_hit",
    "tokens_per_s_per_mw",
    "cost_per_million_tokens",
]
LATENCIES: dict[Figure, str] = {"ttft_p90_s": "P90 TTFT", "itl_p90_s": "P90 ITL", "e2el_p90_s": "P90 E2EL"}
FIGURE_NAMES: dict[Figure, str] = {**LATENCIES, "throughput": "Throughput"}
ABOVE: Json = {"textposition": "top right", "cliponaxis": False}
RING = {"size": 16, "symbol": "circle-open", "color": RED, "line": {"width": 2}}
METRIC_OF: dict[Figure, str] = {"ttft_p90_s": "ttft", "itl_p90_s": "itl", "e2el_p90_s": "e2el"}
KEY = (
    "In the charts, bars are 95% intervals. An open circle is an unofficial run, a cross an invalid one, and a diamond "
    "a prediction."
)
Summaries = dict[str, Summary]  # by a point's folder; a published point has none


def frontiers(sweep: SweepSummary, summaries: Summaries) -> list[Json]:
    def chart(title: str, found: Frontier, key: Figure, x_title: str, gain: Figure = "throughput") -> Json:
        lines, limits = _frontier(sweep, summaries, found, key, gain), _limits(summaries, key)
        x = seconds_axis(x_title, longest(lines, "x")) if key in LATENCIES else axis(x_title)
        y = _throughput_axis(sweep) if gain == "throughput" else count_axis("total tokens/s per MW")
        return figure(title, x, y, lines + _slo_lines(limits, "x", [point[gain] for point in sweep["points"]]))

    by_e2e, by_power = sweep["e2e_interactivity_frontier"], sweep["power_frontier"]
    figures = [
        chart("Throughput against P90 E2EL", sweep["e2el_frontier"], "e2el_p90_s", "P90 E2EL"),
        chart(
            "Throughput against P90 interactivity",
            sweep["interactivity_frontier"],
            "interactivity_p90",
            "P90 interactivity, tokens/s per user",
        ),
    ]
    if by_e2e["points"]:
        title = "Throughput against P90 normalised interactivity"
        figures.append(chart(title, by_e2e, "e2e_interactivity_p90", "P90 of output tokens / E2EL"))
    if by_power["points"]:
        title = "Throughput per watt against P90 E2EL"
        figures.append(chart(title, by_power, "e2el_p90_s", "P90 E2EL", "tokens_per_s_per_mw"))
    return figures


def against_load(sweep: SweepSummary, summaries: Summaries) -> list[Json]:
    """Nothing, unless there are several loads."""
    loads = list(map(_load, sweep["points"]))

    def lines(key: Figure) -> list[Json]:
        own_lines = [
            trace(name, list(map(_load, own)), [point[key] for point in own], "lines+markers", **_marks(own))
            | {"error_y": _bars(own, summaries, key)}
            for name, own in _series(sweep, key).items()
        ]
        return own_lines + _slo_lines(_limits(summaries, key), "y", loads)

    by_rate = any(point["rate"] for point in sweep["points"])
    x = _load_axis("sessions a second" if by_rate else "concurrency", loads)
    figures = [figure("Throughput", x, _throughput_axis(sweep), lines("throughput"))]
    figures += [figure(name, x, seconds_axis("", longest(lines(key))), lines(key)) for key, name in LATENCIES.items()]
    figures.append(figure("Cache hit", x, axis("of prompt tokens", tickformat=".0%"), lines("cache_hit")))
    price = axis("a million tokens", tickprefix="$", tickformat=".3~r")
    figures.append(figure("Cost", x, price, lines("cost_per_million_tokens")))
    return [each for each in figures if len(set(loads)) > 1 and any(len(line["x"]) for line in each["data"])]


def history(sweep: SweepSummary, summaries: Summaries) -> list[Json]:
    """A line for each history, with a ring around the first run after each shift."""
    figures = []
    for key in FIGURES if sweep["history"] else ():
        lines, rings = [], []
        for each in sweep["history"]:
            own = [sweep["points"][at] for at in each["points"]]
            line = trace(load_name(own[0]), [], [point[key] for point in own], "lines+markers", showlegend=True)
            line |= {"x": each["dates"], "error_y": _bars(own, summaries, key)}
            lines.append(line | {"hovertext": [label(point["folder"]) for point in own]})
            shifts = (shift for shift in each["shifts"] if shift["figure"] == key)
            rings += [(line["x"][x["at"]], line["y"][x["at"]], f"{x['change']:+.0%}") for x in shifts]
        dates, values, texts = ([ring[column] for ring in rings] for column in range(3))
        marks = trace("changed", [], values, "markers+text", marker=RING, text=texts, **ABOVE) | {"x": dates}
        y = seconds_axis("", longest(lines)) if key in LATENCIES else _throughput_axis(sweep)
        x = {"type": "date", "automargin": True, "title": {"text": "UTC"}}
        figures.append(figure(f"{FIGURE_NAMES[key]} over time", x, y, [*lines, marks]))
    return figures


def load_name(point: SweepPoint) -> str:
    load = f"{point['rate']:g} sessions/s" if point["rate"] else f"concurrency {point['conc']}"
    return load + (f" on {point['gpus']} GPU(s)" if point["gpus"] else "")


def sides_against_load(points: list[ComparisonPoint]) -> list[Json]:
    """Nothing, unless two sweeps are compared."""
    if len(points) < 2:
        return []
    loads, figures = [point["load"] or 0 for point in points], []
    for rows in zip(*(point["rows"] for point in points), strict=True):
        if decides(rows[0]):
            sides = {"A": [row["a"] for row in rows], "B": [row["b"] for row in rows]}
            lines = [trace(name, loads, values, "lines+markers") for name, values in sides.items()]
            title, y = "Output throughput", count_axis("tokens/s")
            if rows[0]["statistic"]:
                title, y = f"P90 {rows[0]['metric'].upper()}", seconds_axis("", longest(lines))
            figures.append(figure(title, _load_axis("load", loads), y, lines))
    return figures


def _frontier(sweep: SweepSummary, summaries: Summaries, frontier: Frontier, key: Figure, gain: Figure) -> list[Json]:
    kept = [sweep["points"][index] for index in frontier["points"]]
    data = []
    for name, own in _series(sweep, key).items():
        more = {"text": list(map(_label, own)), "error_x": _bars(own, summaries, key), **_marks(own), **ABOVE}
        data.append(trace(name, [point[key] for point in own], [point[gain] for point in own], "markers+text", **more))
    return [*data, trace("frontier", [p[key] for p in kept], [p[gain] for p in kept], line={"color": GREY}, zorder=-1)]


def _bars(points: list[SweepPoint], summaries: Summaries, key: Figure) -> Json:
    """From each point to the ends of its interval, if it has one."""

    def reach(point: SweepPoint, end: int) -> float:
        summary, value = summaries.get(point["folder"]), point[key]
        if summary is None or value is None or key not in (*METRIC_OF, "interactivity_p90"):
            return 0
        interval = (distribution_of(summary, METRIC_OF[key]) if key in METRIC_OF else summary["interactivity"])[
            "p90_ci"
        ]
        return abs(interval[end] - value) if interval else 0

    below, above = (short([reach(point, end) for point in points]) for end in (0, 1))
    return {"type": "data", "arrayminus": below, "array": above, "thickness": 1, "visible": any(below + above)}


def _limits(summaries: Summaries, key: Figure) -> list[float]:
    """The runs' objectives for this figure."""
    name = f"{METRIC_OF.get('itl_p90_s' if key == 'interactivity_p90' else key)}.p90"
    objectives = (each for summary in summaries.values() if summary["slo"] for each in summary["slo"]["objectives"])
    limits_s = sorted({each["limit_s"] for each in objectives if each["name"] == name})
    return [1 / each for each in limits_s] if key == "interactivity_p90" else limits_s


def _slo_lines(limits: list[float], on_axis: Literal["x", "y"], across: Sequence[float | None]) -> list[Json]:
    known = [value for value in across if value is not None] or [0]
    ends = [0 if on_axis == "x" else min(known), max(known)]
    lines = [([limit] * 2, ends) if on_axis == "x" else (ends, [limit] * 2) for limit in limits]
    return [trace("SLO", x, y, line={"color": RED, "dash": "dash"}) for x, y in lines]


def _label(point: SweepPoint) -> str:
    return f"{_load(point):g} (gated)" if point["gated"] else f"{_load(point):g}"


def _series(sweep: SweepSummary, key: Figure) -> dict[str, list[SweepPoint]]:
    """By sweep, the points that have this figure. Every sweep is there, so that it has one colour in all charts."""
    series: dict[str, list[SweepPoint]] = {point["sweep"]: [] for point in sweep["points"]}
    for point in sweep["points"]:
        if point[key] is not None and point["throughput"]:
            series[point["sweep"]].append(point)
    return series


def _marks(points: list[SweepPoint]) -> Json:
    standings = list(map(standing, points))
    marker = {"size": 10, "symbol": [SYMBOLS[each] for each in standings], "line": {"width": 2}}
    return {"marker": marker, "hovertext": standings}


def standing(point: SweepPoint) -> str:
    if not point["valid"]:
        return "invalid"
    if point["predicted"]:
        return "predicted"
    return "official" if point["official"] else "unofficial"


def _load(point: SweepPoint) -> float:
    return point["rate"] or point["conc"]


def _load_axis(title: str, loads: list[float]) -> Json:
    return axis(title, type="log", tickvals=sorted(set(loads)))


def _throughput_axis(sweep: SweepSummary) -> Json:
    return count_axis("total tokens/s per GPU" if sweep["per_gpu"] else "total tokens/s")
