"""What the canary's probes found."""

from typing import Literal

from loadgen.results.figures.schema import CanaryFigures, CorruptProbe
from loadgen.results.folder.lines import RunEvent


def summarize(events: list[RunEvent]) -> CanaryFigures:
    probes = [event for event in events if event["event"] == "canary"]
    corrupt = [
        CorruptProbe(size=probe["size"], in_flight=probe["in_flight"], sample=probe["sample"])
        for probe in probes
        if probe["verdict"] == "corrupt"
    ]
    smallest_bad = min(corrupt, key=lambda probe: (probe["size"], probe["in_flight"]), default=None)
    right_sizes = [probe["size"] for probe in probes if probe["verdict"] == "right"]
    status: Literal["healthy", "corrupt", "not checked"] = "not checked"
    if smallest_bad is not None:
        status = "corrupt"
        right_sizes = [size for size in right_sizes if size < smallest_bad["size"]]
    elif right_sizes:
        status = "healthy"
    return {
        "status": status,
        "probes": len(probes),
        "largest_right": max(right_sizes, default=None),
        "smallest_bad": smallest_bad,
    }
