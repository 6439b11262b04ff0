"""Engine samples, stored as what changed since the last scrape. docs/formats.md describes the lines."""

import gzip
import itertools
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from loadgen.base.model import Json, Series
from loadgen.results.folder.folder import line
from loadgen.results.folder.table import Floats

EXACT = 2.0**53  # a float holds every whole number below this
FORMAT_1_REFUSED = "cannot connect"
"""Before gaps had the `refused` flag, a cause that began with these words was stored in its place."""


def _rounded(value: float) -> float:
    """To five digits, or to thousandths if that is finer. The rest would be most of the file, and means nothing."""
    return round(value, 3) if abs(value) >= 100 else float(f"{value:.5g}")


class MetricsWriter:
    """Turns scrapes into the lines of `metrics.jsonl.gz`, and keeps them until they are taken."""

    def __init__(self) -> None:
        self._lines: list[bytes] = []
        self._values: dict[str, tuple[int, list[float]]] = {}

    def announce(self, url: str, role: str | None) -> None:
        self._values[url] = len(self._values), []
        self._lines.append(line({"worker": self._values[url][0], "url": url, "role": role}))

    def gap(self, url: str, ns: int, cause: str, refused: bool = False) -> None:
        """`refused` means that no connection could be made."""
        entry: Json = {"worker": self._values[url][0], "ms": ns // 10**6, "gap": cause}
        if refused:
            entry["refused"] = True
        self._lines.append(line(entry))

    def sample(self, url: str, ns: int, new: list[Series], changed: dict[int, float]) -> None:
        """`changed` is by series number; NaN marks a series that has left the page."""
        number, values = self._values[url]
        values += [math.nan] * len(new)
        steps: dict[int, float] = {}
        sets: dict[int, float] = {}
        for index, value in sorted(changed.items()):
            last = values[index]
            if value.is_integer() and last.is_integer() and abs(value) + abs(last) < EXACT:
                steps[index], values[index] = int(value - last), value
            elif last < value < 2 * last and last > 1 and not value.is_integer():  # a growing sum: its step is shorter
                steps[index] = _rounded(value - last)
                values[index] += steps[index]
            else:
                sets[index] = values[index] = _rounded(value)
        entry: Json = {"worker": number, "ms": ns // 10**6}
        if new:
            entry["new"] = [list(series) for series in new]
        for name, group in ("add", steps), ("set", sets):
            if group:
                entry[name] = [[b - a for a, b in itertools.pairwise([0, *group])], list(group.values())]
        self._lines.append(line(entry))

    def take(self) -> bytes:
        """A whole gzip member, so that the file can be cut after any of them."""
        data, self._lines = b"".join(self._lines), []
        return gzip.compress(data, 6) if data else b""


@dataclass
class ScrapedPage:
    """One worker's metrics page, as it stood at its latest sample."""

    url: str
    role: str | None
    number: int  # in the order in which the workers were listed
    series: list[Series] = field(default_factory=list)
    values: Floats = field(default_factory=lambda: np.empty(0))


class FailedScrape(NamedTuple):
    """Why a scrape gave no sample."""

    cause: str
    refused: bool  # no connection could be made


def replay_metrics(path: Path) -> Iterator[tuple[ScrapedPage, int, FailedScrape | None]]:
    """Each scrape in order: its page with the values as they then stood, its time, and its failure if it had one."""
    pages: dict[int, ScrapedPage] = {}
    for entry in _entries(path):
        if "url" in entry:
            pages[entry["worker"]] = ScrapedPage(entry["url"], entry["role"], entry["worker"])
            continue
        page = pages[entry["worker"]]
        new = entry.get("new", [])
        page.series += (Series(*item) for item in new)
        page.values = np.concatenate([page.values, np.full(len(new), np.nan)])
        if "add" in entry:
            page.values[np.cumsum(entry["add"][0])] += entry["add"][1]
        if "set" in entry:
            page.values[np.cumsum(entry["set"][0])] = np.array(entry["set"][1], float)
        yield page, entry["ms"] * 10**6, _failure(entry)


def _failure(entry: Json) -> FailedScrape | None:
    if (cause := entry.get("gap")) is None:
        return None
    return FailedScrape(cause, entry.get("refused", cause.startswith(FORMAT_1_REFUSED)))


def _entries(path: Path) -> Iterator[Json]:
    try:
        with gzip.open(path) as file:
            yield from map(orjson.loads, file)
    except (OSError, EOFError, zlib.error, orjson.JSONDecodeError):
        return  # none was written, or the last member was cut short
