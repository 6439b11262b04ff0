"""The gate of `compare --fail-over`."""

from collections.abc import Iterator

from loadgen.base.units import number
from loadgen.results.comparison.compare import decides
from loadgen.results.comparison.schema import Comparison, ComparisonPoint, ComparisonVerdict

ERRORS = ("failed", "overflowed")


def gate(comparison: Comparison, allowed: float) -> tuple[list[str], list[str]]:
    """The figures that are over the limit: those that are known to be worse, and those that may be chance."""
    over = [each for point in comparison["points"] for each in _over_the_limit(point, allowed)]
    failures = [words for words, verdict in over if verdict == "worse"]
    if comparison["invalid"] or comparison["verdict"] == "unknown":
        failures.append("a run is invalid or empty")
    return failures, [words for words, verdict in over if verdict != "worse"]


def _over_the_limit(point: ComparisonPoint, allowed: float) -> Iterator[tuple[str, ComparisonVerdict]]:
    load = number(point["load"])
    for row in filter(decides, point["rows"]):
        change = row["change"] or 0
        if (change if row["statistic"] else -change) > allowed:
            yield f"{row['statistic'] or 'output'} {row['metric']} at {load} ({change:+.1%})", row["verdict"]
    for each in point["outcomes"]:
        # Any run ends with a few requests in flight, so one more of those is no doubt unless it is many of all.
        counts = each["outcome"] in ERRORS or each["verdict"] == "worse" or each["difference"] > allowed
        if counts and each["difference"] > allowed * each["a"]:
            yield f"{each['outcome']} requests at {load} ({each['a']:.2%} to {each['b']:.2%})", each["verdict"]
