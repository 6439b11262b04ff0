"""Tables and text as Markdown, in which no cell is read as markup."""

import re

from loadgen.base.files import plain
from loadgen.results.report.tables import Grid


def markdown_table(grid: Grid, left: tuple[int, ...] = (0,)) -> str:
    """`left` has the numbers of the columns that hold words."""
    if not grid.rows:
        return ""
    alignment = ["---" if column in left else "---:" for column in range(len(grid.head))]
    return "\n".join(f"| {' | '.join(map(escaped, row))} |" for row in [grid.head, alignment, *grid.rows])


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#@~!$])", r"\\\1", plain(text))
