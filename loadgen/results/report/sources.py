"""The sources of a mix, side by side."""

from loadgen.base.units import UNKNOWN, duration, number, percent
from loadgen.results.report.tables import Grid
from loadgen.results.schema import SourceFigures, Summary
from loadgen.results.verdict.schema import ServiceLevel


def source_grid(summary: Summary) -> Grid:
    head = [
        "Source",
        "sessions",
        "ok",
        "failed",
        "P90 TTFT",
        "P90 ITL",
        "P90 E2EL",
        "output tok/s",
        "cache hit",
        "ideal",
    ]
    grid = Grid([*head, "SLO"], [_row(source) for source in summary["sources"]])
    return grid if summary["slo"] else grid.without("SLO")


def _row(source: SourceFigures) -> list[str]:
    requests = source["requests"]
    return [
        source["name"],
        *(f"{count:,}" for count in (requests["sessions"], requests["ok"], requests["failed"])),
        *(duration(latency["p90"]) for latency in (source["ttft_s"], source["itl_s"], source["e2el_s"])),
        number(source["throughput"]["output_tokens_per_s"]),
        percent(source["actual_hit"]),
        percent(source["ideal_hit"]),
        _verdict(source["slo"]),
    ]


def _verdict(slo: ServiceLevel | None) -> str:
    if slo is None:
        return UNKNOWN
    missed = [objective["name"] for objective in slo["objectives"] if not objective["passed"]]
    return " ".join(["PASS" if slo["passed"] else "FAIL", *missed])
