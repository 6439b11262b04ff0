"""A prediction as text for a terminal."""

from collections.abc import Callable

from loadgen.base.files import plain
from loadgen.base.units import UNKNOWN, duration, money, number, percent
from loadgen.results.report.tables import Grid
from loadgen.results.report.terminal import grid_text
from loadgen.simulation.prediction.schema import (
    Capacity,
    FittedParameter,
    PredictedName,
    PredictedPoint,
    Prediction,
    SizedServer,
    Sizing,
)

AS_ASKED = "as given"
FIGURES: dict[PredictedName, tuple[str, Callable[[float | None], str]]] = {
    "ttft_p90_s": ("P90 TTFT", duration),
    "itl_p90_s": ("P90 ITL", duration),
    "e2el_p90_s": ("P90 E2EL", duration),
    "gap_p99_s": ("P99 gap", duration),
    "gap_max_s": ("Longest gap", duration),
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
        *(_sizing(sizing) if (sizing := prediction["sizing"]) else map(_point, prediction["points"])),
        grid_text(Grid(["Fitted", "", "", "known to"], list(map(_parameter, prediction["parameters"]))), left=(0, 2)),
        "\n".join(map(plain, lines)),
        plain(f"Predicted results are in {prediction['folder']}"),
    ]
    return "\n\n".join(parts)


def _sizing(sizing: Sizing) -> list[str]:
    load = f"{sizing['agents']:,} agents" if sizing["agents"] else f"{sizing['rate']:g} sessions a second"
    if sizing["workers"]:
        answer = f"{load} need {sizing['workers']} worker(s); the range is {sizing['low']} to {sizing['high']}."
    else:
        answer = f"No number of workers holds the SLO for {load}. The figures are for the most that were tried."
    if sizing["rate"]:
        answer += f" About {sizing['sessions_at_once']:,.0f} sessions run at once."
    deployments = [sizing, *sizing["alternatives"]]
    head = ["Server", "workers", "GPUs", "an hour", "an agent-hour", *(each["name"] for each in sizing["objectives"])]
    grid = Grid(head, list(map(_deployment, deployments)))
    if not any(each["cost_per_hour"] for each in deployments):
        grid = grid.without("an hour", "an agent-hour")
    lines = [
        f"{each['name'] or AS_ASKED}: {limit['objective']} limits it, since {limit['reason']}"
        for each in deployments
        for limit in [each["limited_by"]]
    ]
    if sizing["confirm"]:
        lines += [
            f"To confirm it, start {_workers(sizing)} worker(s) behind the router, and run",
            f"  {sizing['confirm']}",
        ]
    return [answer, grid_text(grid), "\n".join(map(plain, lines))]


def _deployment(each: SizedServer) -> list[str]:
    costs = money(each["cost_per_hour"]), money(each["cost_per_agent_hour"])
    values = (duration(objective["value_s"]) for objective in each["objectives"])
    return [each["name"] or AS_ASKED, _workers(each), number(each["gpus"]), *costs, *values]


def _workers(each: SizedServer) -> str:
    if (workers := each["workers"]) and (prefill := each["prefill_workers"]):
        return f"{prefill} prefill + {workers - prefill} decode"
    return number(workers)


def _point(point: PredictedPoint) -> str:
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
    if not any(each["measured"] for each in point["figures"].values()):
        grid = grid.without("measured", "error")
    parts = ", ".join(
        f"{part.replace('_', ' ')} {duration(seconds)}" for part, seconds in point["ttft_split_s"].items()
    )
    return grid_text(grid) + (parts and f"\nMean TTFT: {parts}")


def _parameter(parameter: FittedParameter) -> list[str]:
    known = f"{parameter['factor'] - 1:.0%}" if parameter["evidence"] else "no evidence"
    return [parameter["name"].replace("_", "-"), f"{parameter['value']:.3g}", parameter["unit"], known]


def _capacity(capacity: Capacity) -> str:
    if capacity["at_search_limit"]:
        return f"the SLO holds up to {capacity['agents']} agents, the most that is tried"
    points = ",".join(map(str, capacity["worth_measuring"]))
    return f"{capacity['agents']} agents fit the SLO ({capacity['low']} to {capacity['high']}); measure --conc {points}"
