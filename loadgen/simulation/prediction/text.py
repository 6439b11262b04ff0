"""A prediction as text for a terminal."""

from collections.abc import Callable

from loadgen.base.files import plain
from loadgen.base.units import UNKNOWN, duration, number, percent
from loadgen.results.report.tables import Grid
from loadgen.results.report.terminal import grid_text
from loadgen.simulation.prediction.schema import Capacity, FittedParameter, PredictedName, PredictedPoint, Prediction

FIGURES: dict[PredictedName, tuple[str, Callable[[float | None], str]]] = {
    "ttft_p90_s": ("P90 TTFT", duration),
    "itl_p90_s": ("P90 ITL", duration),
    "e2el_p90_s": ("P90 E2EL", duration),
    "output_tokens_per_s": ("Output tok/s", number),
    "total_tokens_per_s": ("Total tok/s", number),
    "cache_hit": ("Cache hit", percent),
}


def prediction_text(prediction: Prediction) -> str:
    sizes = ", ".join(f"{name.replace('_', '-')} {value}" for name, value in prediction["server"].items() if value)
    lines = [f"server: {sizes}"]
    for path, errors in prediction["own_errors"].items():
        known = ", ".join(f"{name.upper()} {error:+.0%}" for name, error in errors.items() if error is not None)
        lines.append(f"the model's error in the P90s of {path}: {known}")
    if prediction["capacity"]:
        lines.append(_capacity(prediction["capacity"]))
    lines += [f"warning: {text}" for text in prediction["warnings"]]
    parts = [
        "PREDICTED, not measured",
        *(grid_text(_point_grid(point)) for point in prediction["points"]),
        grid_text(Grid(["Fitted", "", "", "known to"], list(map(_parameter, prediction["parameters"]))), left=(0, 2)),
        "\n".join(map(plain, lines)),
        plain(f"Predicted results are in {prediction['folder']}"),
    ]
    return "\n\n".join(parts)


def _point_grid(point: PredictedPoint) -> Grid:
    rows = []
    for name, (label, show) in FIGURES.items():
        figure = point["figures"][name]
        error = UNKNOWN
        if figure["error"] is not None:
            error = f"{100 * figure['error']:+.1f} pt" if name == "cache_hit" else f"{figure['error']:+.1%}"
        span = f"{show(figure['low'])} to {show(figure['high'])}"
        rows.append([label, show(figure["value"]), span, show(figure["measured"]), error])
    title = f"at {point['conc']}"
    if point["slo_passed"] is not None:
        title += ", SLO pass" if point["slo_passed"] else ", SLO fail"
    grid = Grid([title, "predicted", "range", "measured", "error"], rows)
    return grid if any(each["measured"] for each in point["figures"].values()) else grid.without("measured", "error")


def _parameter(parameter: FittedParameter) -> list[str]:
    known = f"{parameter['factor'] - 1:.0%}" if parameter["evidence"] else "no evidence"
    return [parameter["name"].replace("_", "-"), f"{parameter['value']:.3g}", parameter["unit"], known]


def _capacity(capacity: Capacity) -> str:
    if capacity["at_search_limit"]:
        return f"the SLO holds up to {capacity['agents']} agents, the most that is tried"
    points = ",".join(map(str, capacity["worth_measuring"]))
    return f"{capacity['agents']} agents fit the SLO ({capacity['low']} to {capacity['high']}); measure --conc {points}"
