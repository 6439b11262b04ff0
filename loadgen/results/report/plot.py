"""The pieces of a Plotly figure. The size of each is bounded, however long the run."""

import html
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadgen.base.model import Json

MAX_POINTS = 4000
DOT = {"size": 5, "opacity": 0.55}
BLUE, ORANGE, RED, GREY = "#2a6fb0", "#d98e04", "#c8372d", "#999999"
LONGEST_PREFIXED_S = 1000  # beyond it, an axis would read "1ks"


def label(text: object) -> str:
    """Plotly reads tags and placeholders in its text."""
    return html.escape(str(text), quote=False).replace("%{", "%&#123;")


def axis(title: str, **more: Any) -> Json:
    return {
        "title": {"text": title, "standoff": 10},
        "tickformat": ",~f",
        "rangemode": "tozero",
        "automargin": True,
        **more,
    }


def count_axis(title: str, **more: Any) -> Json:
    """For counts that reach thousands: 20k, 1.5M."""
    return axis(title, tickformat="~s", hoverformat=",.0f", **more)


def seconds_axis(title: str, longest_s: float, **more: Any) -> Json:
    """Each tick carries its unit: 500ms, 2s."""
    ticks = "~s" if longest_s < LONGEST_PREFIXED_S else ",~f"
    return axis(title, tickformat=ticks, hoverformat=".3~s", ticksuffix="s", **more)


def time_axis() -> Json:
    return axis("time since the measurement began", ticksuffix=" s", hoverformat=",.1f", rangemode="normal")


def on_the_right(other: Json) -> Json:
    return other | {"overlaying": "y", "side": "right", "showgrid": False, "tickmode": "auto"}


def figure(title: str, x: Json, y: Json, data: list[Json], **layout: Any) -> Json:
    return {"data": data, "layout": {"title": {"text": title}, "xaxis": x, "yaxis": y, **layout}}


def trace(name: str, x: Any, y: Any, mode: str = "lines", **more: Any) -> Json:
    return {"name": label(name), "x": short(x), "y": short(y), "mode": mode, "type": "scatter", **more}


def short(values: Any) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.6g}") for value in np.asarray(values, float).tolist()]


def thinned(count: int, most: int) -> NDArray[np.intp]:
    """Evenly spaced positions, the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def longest(lines: list[Json], coordinate: str = "y") -> float:
    return max((value for line in lines for value in line[coordinate] if value is not None), default=0)
