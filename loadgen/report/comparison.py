"""A comparison as text for a terminal, or as Markdown for a pull request."""

import re
from pathlib import Path

from loadgen.figures.schema import ComparisonPoint, ComparisonRow, GatedComparison, OutcomeRow
from loadgen.figures.units import UNKNOWN, duration, number
from loadgen.files import plain
from loadgen.report.tables import Grid
from loadgen.report.terminal import grid_text


def comparison_text(result: GatedComparison, a: Path, b: Path) -> str:
    tables = [grid_text(_grid(point), left=(0, 5)) for point in result["points"]]
    notes = "\n".join(map(plain, _notes(result)))
    return "\n\n".join([plain(_headline(result, a, b)), *tables, notes])


def comparison_markdown(result: GatedComparison, a: Path, b: Path) -> str:
    tables = [_markdown_table(_grid(point)) for point in result["points"]]
    notes = "\n".join(f"- {_escaped(note)}" for note in _notes(result))
    return "\n\n".join([f"**{_escaped(_headline(result, a, b))}**", *tables, notes])


def _headline(result: GatedComparison, a: Path, b: Path) -> str:
    text = f"B ({b}) against A ({a}): {result['verdict']}"
    return f"SIMULATED: {text}" if result["simulated"] else text


def _notes(result: GatedComparison) -> list[str]:
    return [
        *dict.fromkeys(point["method"] for point in result["points"]),
        *(f"warning: {text}" for text in result["warnings"]),
        *(f"over --fail-over: {failure}" for failure in result["gate_failures"]),
    ]


def _grid(point: ComparisonPoint) -> Grid:
    head = [f"at {number(point['load'])}", "A", "B", "change", "95% interval", "B is"]
    return Grid(head, [*map(_cells, point["rows"]), *map(_outcome_cells, point["outcomes"])])


def _cells(row: ComparisonRow) -> list[str]:
    if row["statistic"]:
        figures = [f"{row['statistic']} {row['metric']}".upper(), duration(row["a"]), duration(row["b"])]
    else:
        figures = ["Output tok/s", number(row["a"]), number(row["b"])]
    change = UNKNOWN if row["change"] is None else f"{row['change']:+.1%}"
    interval = " to ".join(f"{end:+.1%}" for end in row["interval"]) if row["interval"] else UNKNOWN
    return [*figures, change, interval, row["verdict"]]


def _outcome_cells(row: OutcomeRow) -> list[str]:
    """A share changes by percentage points, since A's is often 0."""
    low, high = (100 * end for end in row["interval"])
    change, interval = f"{100 * row['difference']:+.2f} pt", f"{low:+.2f} to {high:+.2f} pt"
    return [row["outcome"].capitalize(), f"{row['a']:.2%}", f"{row['b']:.2%}", change, interval, row["verdict"]]


def _markdown_table(grid: Grid) -> str:
    """The first and the last column are words, and those between are figures."""
    alignment = ["---", *("---:" for _ in grid.head[1:-1]), "---"]
    return "\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in [grid.head, alignment, *grid.rows])


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#@~!$])", r"\\\1", plain(text))
