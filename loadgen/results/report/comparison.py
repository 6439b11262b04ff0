"""A comparison as text for a terminal, as Markdown for a pull request, or as a page."""

from pathlib import Path

from loadgen.base.files import plain
from loadgen.base.units import UNKNOWN, duration, number, percent
from loadgen.engines.identity import SettingValue
from loadgen.results.comparison.compare import Sample, typical
from loadgen.results.comparison.schema import (
    ChangedSetting,
    ComparisonPoint,
    ComparisonRow,
    GatedComparison,
    OutcomeRow,
)
from loadgen.results.report import latency_charts, sweep_charts
from loadgen.results.report.markdown import bullets, escaped, markdown_table
from loadgen.results.report.page import PageSection, ReportPage, tone
from loadgen.results.report.tables import Grid, stamp, stamped
from loadgen.results.report.terminal import LONGEST_COMMAND, grid_text

MAX_SETTINGS = 12  # in a table; the JSON has them all
TO_SETTLE = "to settle it, run `loadgen ab URL_A URL_B --config A`, or compare folders of three or more repeats"


def comparison_text(result: GatedComparison, a: Path, b: Path) -> str:
    tables = [grid_text(grid, left=(0, 5)) for grid in _grids(result)]
    notes = "\n".join(plain(line, LONGEST_COMMAND) for line in [*_causes(result), *_notes(result)])
    return "\n\n".join([plain(_headline(result, a, b)), *tables, notes])


def comparison_markdown(result: GatedComparison, a: Path, b: Path) -> str:
    tables = [markdown_table(grid, left=(0, 5)) for grid in _grids(result)]
    notes = bullets([*_causes(result), *_notes(result)])
    return "\n\n".join([f"**{escaped(_headline(result, a, b))}**", *tables, notes])


def comparison_page(
    result: GatedComparison, a: Path, b: Path, groups: list[tuple[list[Sample], list[Sample]]]
) -> ReportPage:
    """Of repeats, the typical run is drawn."""
    sections = [PageSection("Against load", charts=sweep_charts.sides_against_load(result["points"]))]
    for point, group in zip(result["points"], groups, strict=True):
        sides = {name: typical(repeats) for name, repeats in zip("AB", group, strict=True)}
        summaries = {name: side.summary for name, side in sides.items()}
        charts = [
            *latency_charts.ttft_split(summaries),
            *latency_charts.distributions({name: side.columns for name, side in sides.items()}),
            *latency_charts.step_time(summaries),
            *latency_charts.ttft_of_sides({name: side.columns for name, side in sides.items()}),
        ]
        sections += [
            PageSection("Figures", _grid(point)),
            PageSection("", _evidence_grid(point)),
            PageSection("", charts=charts),
        ]
    return ReportPage(
        title=_headline(result, a, b),
        tone=tone(not result["invalid"] and result["verdict"] != "worse", result["warnings"]),
        stamp=stamp(result),
        lines=[*_causes(result), *_notes(result)],
        sections=[PageSection("Changed settings", _settings_grid(result)), *sections],
        downloads={"comparison.json": result},
    )


def _grids(result: GatedComparison) -> list[Grid]:
    grids = [grid for point in result["points"] for grid in (_grid(point), _evidence_grid(point))]
    return [grid for grid in (*grids, _settings_grid(result)) if grid.rows]


def _causes(result: GatedComparison) -> list[str]:
    lines = []
    for point in result["points"]:
        if explanation := point["explanation"]:
            lines.append(f"at {number(point['load'])}: {explanation['sentence']}")
            lines += [f"try: {cause['remedy']}" for cause in explanation["causes"][:1] if cause["remedy"]]
            lines += [f"test it: {cause['ab_command']}" for cause in explanation["causes"][:1] if cause["ab_command"]]
    return list(dict.fromkeys(lines))


def _evidence_grid(point: ComparisonPoint) -> Grid:
    show = {"s": duration, "share": percent, "number": number}
    evidence = point["explanation"]["evidence"] if point["explanation"] else []
    rows = [[row["name"], show[row["unit"]](row["a"]), show[row["unit"]](row["b"])] for row in evidence]
    return Grid(["Evidence", "A", "B"], rows)


def _settings_grid(result: GatedComparison) -> Grid:
    explained = filter(None, (point["explanation"] for point in result["points"]))
    return settings_grid([each for explanation in explained for each in explanation["settings"]])


def settings_grid(settings: list[ChangedSetting]) -> Grid:
    changed = dict.fromkeys((each["name"], _setting(each["a"]), _setting(each["b"])) for each in settings)
    rows = list(map(list, changed))
    if len(rows) > MAX_SETTINGS:
        rows[MAX_SETTINGS:] = [[f"and {len(rows) - MAX_SETTINGS} more, in --json", "", ""]]
    return Grid(["Setting", "A", "B"], rows)


def _setting(value: SettingValue | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,}" if type(value) is int else str(value)


def _headline(result: GatedComparison, a: Path, b: Path) -> str:
    text = f"B ({b}) against A ({a}): {result['verdict']}"
    return stamped(result, text)


def _notes(result: GatedComparison) -> list[str]:
    return [
        *dict.fromkeys(point["method"] for point in result["points"]),
        *(f"warning: {text}" for text in result["warnings"]),
        *(f"over --fail-over: {failure}" for failure in result["gate_failures"]),
        *(f"inconclusive: {doubt} is over --fail-over, but that may be chance" for doubt in result["gate_doubts"]),
        *([TO_SETTLE] if result["gate_doubts"] else []),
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
