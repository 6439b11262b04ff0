"""Charts of several runs: their frontiers, and their figures against the load."""

from typing import Literal

from loadgen.base.model import Json
from loadgen.results.comparison.compare import decides
from loadgen.results.comparison.schema import ComparisonPoint
from loadgen.results.comparison.sweep_schema import Frontier, SweepPoint, SweepSummary
from loadgen.results.report.plot import GREY, axis, count_axis, figure, longest, seconds_axis, trace

SYMBOLS = {"invalid": "x", "official": "circle", "unofficial": "circle-open"}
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


def frontiers(sweep: SweepSummary) -> list[Json]:
    by_e2el = _frontier(sweep, sweep["e2el_frontier"], "e2el_p90_s")
    by_interactivity = _frontier(sweep, sweep["interactivity_frontier"], "interactivity_p90")
    by_e2e = _frontier(sweep, sweep["e2e_interactivity_frontier"], "e2e_interactivity_p90")
    y, key = _throughput_axis(sweep), "(open: unofficial, x: invalid)"
    interactivity = axis("P90 interactivity, tokens/s per user")
    figures = [
        figure(f"Throughput against P90 E2EL {key}", seconds_axis("P90 E2EL", longest(by_e2el, "x")), y, by_e2el),
        figure(f"Throughput against P90 interactivity {key}", interactivity, y, by_interactivity),
    ]
    if sweep["e2e_interactivity_frontier"]["points"]:
        x = axis("P90 end-to-end normalised interactivity, output tokens / E2EL")
        figures.append(figure(f"Throughput against P90 normalised interactivity {key}", x, y, by_e2e))
    if sweep["power_frontier"]["points"]:
        by_power = _frontier(sweep, sweep["power_frontier"], "e2el_p90_s", "tokens_per_s_per_mw")
        x, y = seconds_axis("P90 E2EL", longest(by_power, "x")), count_axis("total tokens/s per MW")
        figures.append(figure(f"Throughput per watt against P90 E2EL {key}", x, y, by_power))
    return figures


def against_load(sweep: SweepSummary) -> list[Json]:
    def lines(key: Figure) -> list[Json]:
        return [
            trace(name, list(map(_load, own)), [point[key] for point in own], "lines+markers", **_marks(own))
            for name, own in _series(sweep, key).items()
        ]

    by_rate = any(point["rate"] for point in sweep["points"])
    x = _load_axis("sessions a second" if by_rate else "concurrency", list(map(_load, sweep["points"])))
    figures = [figure("Throughput", x, _throughput_axis(sweep), lines("throughput"))]
    figures += [figure(name, x, seconds_axis("", longest(lines(key))), lines(key)) for key, name in LATENCIES.items()]
    figures.append(figure("Cache hit", x, axis("of prompt tokens", tickformat=".0%"), lines("cache_hit")))
    price = axis("a million tokens", tickprefix="$", tickformat=".3~r")
    figures.append(figure("Cost", x, price, lines("cost_per_million_tokens")))
    return [each for each in figures if any(len(line["x"]) for line in each["data"])]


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


def _frontier(sweep: SweepSummary, frontier: Frontier, key: Figure, gain: Figure = "throughput") -> list[Json]:
    kept = [sweep["points"][index] for index in frontier["points"]]
    data = []
    for name, own in _series(sweep, key).items():
        labels = {"text": list(map(_label, own)), "textposition": "top center", "cliponaxis": False}
        x, y = [point[key] for point in own], [point[gain] for point in own]
        data.append(trace(name, x, y, "markers+text", **_marks(own), **labels))
    return [*data, trace("frontier", [p[key] for p in kept], [p[gain] for p in kept], line={"color": GREY}, zorder=-1)]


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
    return "official" if point["official"] else "unofficial"


def _load(point: SweepPoint) -> float:
    return point["rate"] or point["conc"]


def _load_axis(title: str, loads: list[float]) -> Json:
    return axis(title, type="log", tickvals=sorted(set(loads)))


def _throughput_axis(sweep: SweepSummary) -> Json:
    return count_axis("total tokens/s per GPU" if sweep["per_gpu"] else "total tokens/s")
