"""CSV that a spreadsheet opens as data: no text cell can start a formula."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence

from loadgen.model import Json

BATCH = 1000


def safe(cell: object) -> object:
    formula = isinstance(cell, str) and (
        cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    )
    return f"'{cell}" if formula else cell


def csv_rows(rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    rows = iter(rows)
    while batch := list(itertools.islice(rows, BATCH)):
        text = io.StringIO()
        csv.writer(text).writerows([map(safe, row) for row in batch])
        yield text.getvalue().encode()


def csv_lines(items: Iterable[Json]) -> Iterator[bytes]:
    """The first item's keys are the header."""

    def rows() -> Iterator[Sequence[object]]:
        head: list[str] = []
        for item in items:
            if not head:
                yield (head := list(item))
            yield [item.get(key) for key in head]

    return csv_rows(rows())


def flat_record(record: Json) -> Json:
    error = record.pop("error") or {}
    return record | {
        "at": ".".join(map(str, record["at"])),
        "error": error.get("kind"),
        "message": error.get("message"),
    }
