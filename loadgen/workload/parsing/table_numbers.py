"""Numbers in a table, where `1,005` and `512.000` each have two readings. Other cells settle it, or it is refused."""

import re
from typing import NamedTuple

from loadgen.base.errors import InputError

MARKS = ".,"
_SPACES = "' \xa0\u202f\u2019"  # these can only group thousands
_WITH_MARK = {
    mark: re.compile(rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
_NOT_DIGITS = {mark: str.maketrans(mark, ".", other + _SPACES) for mark, other in (".,", ",.")}


class NumberColumn(NamedTuple):
    """The cells of one column, none of them empty."""

    name: str
    cells: list[str]
    whole: bool  # they are counts


def is_number(cell: str) -> bool:
    return any(_value(cell, mark) is not None for mark in MARKS)


def read_numbers(columns: list[NumberColumn], places: list[str], separator: str) -> list[list[float]]:
    """The values of each column. `places` are those of the rows."""
    readings = [_readings(column, places) for column in columns]
    settled = {next(iter(each)) for each in readings if len(each) == 1}
    chosen = []
    for column, by_mark in zip(columns, readings, strict=True):
        first, *other = by_mark.values()
        if other in ([], [first]):
            chosen.append(first)
        elif len(settled) == 1:
            chosen.append(by_mark[next(iter(settled))])
        elif separator == "," and not column.whole and "," not in "".join(column.cells) and first == sorted(first):
            chosen.append(first)  # rising times with a decimal point, as every program writes them
        else:
            row = next(row for row, (one, two) in enumerate(zip(first, other[0], strict=True)) if one != two)
            raise InputError(
                f"{places[row]}: the {column.name} {column.cells[row]!r:.40} may be {first[row]:.10g} or "
                f"{other[0][row]:.10g}; save the table without thousands separators, and its counts without decimals"
            )
    return chosen


def _readings(column: NumberColumn, places: list[str]) -> dict[str, list[float]]:
    """The column's values under each decimal mark that fits all its cells."""
    found: dict[str, list[float]] = {}
    misfit = 0
    for mark in MARKS:
        values = [_value(cell, mark) for cell in column.cells]
        if wrong := [row for row, value in enumerate(values) if value is None or (column.whole and value % 1)]:
            misfit = max(misfit, wrong[0])
        else:
            found[mark] = [value or 0.0 for value in values]
    if not found:
        cell = column.cells[misfit]
        cause = "a whole number, written as those above it are" if column.whole else "written as those above it are"
        raise InputError(
            f"{places[misfit]}: '{column.name}' must be {cause if is_number(cell) else 'a number'}, not {cell!r:.40}"
        )
    if column.whole and len(found) > 1:  # a program that gives counts decimals gives them to all
        found = {
            mark: values for mark, values in found.items() if len({mark in cell for cell in column.cells}) == 1
        } or found
    return found


def _value(cell: str, mark: str) -> float | None:
    try:
        return float(cell.translate(_NOT_DIGITS[mark])) if _WITH_MARK[mark].fullmatch(cell) else None
    except ValueError:  # it has no digit
        return None
