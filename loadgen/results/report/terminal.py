"""Summaries and tables as terminal text. No cell is read as markup or reaches the terminal as a control code."""

import io
import shutil
import sys
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from loadgen.base.files import plain
from loadgen.results.report import tables
from loadgen.results.report.sources import source_grid
from loadgen.results.report.tables import Grid
from loadgen.results.schema import Summary

LOG_WIDTH = 200
SLOWEST_SHOWN = 3
LONGEST_COMMAND = 100_000  # A command that is cut short cannot be pasted.


def grid_text(grid: Grid, left: tuple[int, ...] = (0,), bold: int | None = None) -> str:
    """`left` and `bold` are column numbers."""
    if not grid.rows:
        return ""
    columns = [
        Column(
            Text(plain(name)),
            justify="left" if i in left else "right",
            style="bold" if i == bold else "",
            overflow="fold",
        )
        for i, name in enumerate(grid.head)
    ]
    table = Table(*columns, box=None, pad_edge=False, show_header=grid.has_head, header_style="dim")
    for row in grid.rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    on_terminal, text = sys.stdout.isatty(), io.StringIO()
    width = shutil.get_terminal_size().columns if on_terminal else LOG_WIDTH
    Console(file=text, force_terminal=on_terminal, width=width).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def render(summary: Summary, path: Path) -> str:
    engines = [["Engine", line] for line in tables.server_lines(summary["servers"])]
    parts = [
        "\n".join(plain(line, LONGEST_COMMAND) for line in [tables.headline(summary), *tables.verdict_lines(summary)]),
        grid_text(tables.latency_grid(summary), bold=1),
        grid_text(source_grid(summary)),
        grid_text(Grid(["", ""], engines + tables.fact_grid(summary).rows), left=(0, 1)),
        grid_text(tables.worker_grid(summary)),
        grid_text(tables.slowest_grid(summary, "ttft", SLOWEST_SHOWN).without("ITL", "worker", "sent at"), left=(0, 1)),
        grid_text(tables.error_grid(summary), left=(0, 2)),
        "\n".join(map(plain, tables.caveat_lines(summary))),
        f"{tables.stamp(summary)} results".strip().capitalize() + plain(f" are in {path}"),
    ]
    return "\n" + "\n\n".join(filter(None, parts))
