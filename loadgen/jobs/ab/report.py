"""The result of `ab` as text for a terminal, as Markdown for a pull request, or as a page."""

from pathlib import Path

import numpy as np

from loadgen.base.files import plain
from loadgen.base.model import Json
from loadgen.base.units import UNKNOWN, clock, duration, number
from loadgen.jobs.ab.decide import Decision, figure_name
from loadgen.jobs.ab.schema import AbResult, Look
from loadgen.jobs.rounds.history import RoundRow
from loadgen.results.comparison.paired import FigureChange
from loadgen.results.folder.folder import SUMMARY
from loadgen.results.report.comparison import settings_grid
from loadgen.results.report.markdown import bullets, escaped, markdown_table
from loadgen.results.report.page import PageSection, ReportPage, Tone
from loadgen.results.report.plot import BLUE, GREY, axis, figure, short, trace
from loadgen.results.report.tables import Grid
from loadgen.results.report.terminal import grid_text

TONES: dict[str, Tone] = {"better": "good", "same": "good", "inconclusive": "warned"}
NOT_FOR_PUBLISHING = (
    "Short rounds compare two servers. Their figures are not those of a long run, so do not publish them."
)


def progress_line(decision: Decision, budget_s: float) -> str:
    rows = [row for row in decision["figures"] if row["name"] != "errors" or row["change"]]
    figures = " | ".join(f"{figure_name(row['name'])} {change_text(row)}" for row in rows)
    return f"pair {decision['pairs']}, {clock(decision['spent_s'])} of {clock(budget_s)}: {figures}"


def change_text(row: FigureChange) -> str:
    return _change(row, row["change"]) + (f" ({_interval(row)})" if row["interval"] else "")


def ab_text(result: AbResult) -> str:
    tables = [grid_text(figure_grid(result["figures"]), left=(0, 5)), grid_text(settings_grid(result["settings"]))]
    notes = "\n".join(map(plain, [*_notes(result), f"Results are in {result['folder']}"]))
    return "\n" + "\n\n".join(filter(None, [plain(_headline(result), 4000), *tables, notes]))


def ab_markdown(result: AbResult) -> str:
    tables = [markdown_table(figure_grid(result["figures"]), (0, 5)), markdown_table(settings_grid(result["settings"]))]
    return "\n\n".join(filter(None, [f"**{escaped(_headline(result))}**", *tables, bullets(_notes(result))]))


def ab_page(result: AbResult) -> ReportPage:
    charts = [_narrowing(result["looks"], at, result["margin"]) for at in range(len(result["figures"]) - 1)]
    return ReportPage(
        title=_stamped(result, f"B against A: {result['verdict']}"),
        tone=TONES.get(result["verdict"], "bad"),
        stamp="simulated" if result["simulated"] else "",
        lines=[result["reason"], *_notes(result), NOT_FOR_PUBLISHING],
        sections=[
            PageSection("", figure_grid(result["figures"])),
            PageSection("Changed settings", settings_grid(result["settings"])),
            PageSection(
                "The intervals, as the pairs came", charts=[chart for chart in charts if chart["data"][0]["x"]]
            ),
            rounds_section(result["rounds"]),
        ],
        downloads={"ab.json": result},
    )


def rounds_section(rounds: list[RoundRow]) -> PageSection:
    rows = [
        [row["folder"], str(row["seed"]), clock(row["start_s"]), clock(row["duration_s"]), clock(row["cost_s"])]
        for row in rounds
    ]
    grid = Grid(["Round", "seed", "starting", "measured", "in all"], rows)
    return PageSection("Rounds", grid, links=[Path(row["folder"], SUMMARY) for row in rounds])


def figure_grid(figures: list[FigureChange], sides: tuple[str, str] = ("A", "B")) -> Grid:
    rows = [
        [
            figure_name(row["name"])[0].upper() + figure_name(row["name"])[1:],
            *(value_text(row["name"], value) for value in (row["a"], row["b"])),
            _change(row, row["change"]),
            _interval(row),
            row["verdict"],
        ]
        for row in figures
    ]
    return Grid(["", *sides, "change", "interval", f"{sides[1]} is"], rows)


def value_text(name: str, value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return {"throughput": f"{number(value)} tok/s", "errors": f"{value:.2%}"}.get(name) or duration(value)


def _change(row: FigureChange, change: float | None) -> str:
    if change is None:
        return UNKNOWN
    return f"{100 * change:+.2f} pt" if row["name"] == "errors" else f"{change:+.1%}"


def _interval(row: FigureChange) -> str:
    return " to ".join(_change(row, end) for end in row["interval"]) if row["interval"] else UNKNOWN


def _stamped(result: Decision, text: str) -> str:
    return f"SIMULATED: {text}" if result["simulated"] else text


def _headline(result: AbResult) -> str:
    return _stamped(result, f"{result['verdict']}: {result['reason']}")


def _notes(result: AbResult) -> list[str]:
    notes = [f"A: {result['a']}", f"B: {result['b']}", f"{result['pairs']} pair(s) in {clock(result['spent_s'])}"]
    if result["needs_s"]:
        budget = f"{(result['spent_s'] + result['needs_s']) / 60 + 1:.0f}m"
        notes.append(
            f"It needs about {clock(result['needs_s'])} more: add --resume --budget {budget}, or widen --margin"
        )
    return notes + [f"warning: {text}" for text in result["warnings"]]


def _narrowing(looks: list[Look], at: int, margin: float) -> Json:
    shown = [
        (look["pairs"], row["change"], *row["interval"]) for look in looks if (row := look["figures"][at])["interval"]
    ]
    pairs, change, low, high = np.array(shown, float).reshape(-1, 4).T
    reach = {"array": short(high - change), "arrayminus": short(change - low)}
    lines = [trace("change", pairs, change, "lines+markers", line={"color": BLUE}, error_y={"type": "data", **reach})]
    dashed = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"color": GREY, "dash": "dash"}}
    margins = [dashed | {"y0": end, "y1": end} for end in (-margin, margin)]
    x, y = axis("pairs"), axis("B against A; the margin is dashed", tickformat="+.0%")
    name = figure_name(looks[0]["figures"][at]["name"])
    return figure(name[0].upper() + name[1:], x, y, lines, shapes=margins)
