"""Reading a run folder, whole or cut short by a kill."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from loadgen.clock import NS_PER_S
from loadgen.errors import InputError
from loadgen.files import MB, parse_json, read_text
from loadgen.model import Json, outcome
from loadgen.rundir import folder as names

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
TIMES = ("due", "sent", "first_token", "last_token", "end")
NUMBERS = (
    *("shard", "lane", "generation", "turn", "connect_ns", "held_ns", "resent", "coarse", "chunks"),
    *("planned_input_tokens", "planned_output_tokens", "input_tokens", "output_tokens", "cached_tokens"),
    *("block_size", "hit_blocks", "total_blocks", "framed_blocks", "reusable_blocks"),
)
LABELS = ("phase", "session", "trace", "stream")
BATCH = 2000


@dataclass
class Table:
    """Records as columns. Times are seconds from `origin_ns`, an unknown is NaN, and a label is a number."""

    origin_ns: int
    columns: dict[str, Floats]
    labels: dict[str, list[str]]

    def __len__(self) -> int:
        return len(self.columns["sent"])

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    def where(self, mask: Mask | NDArray[np.intp]) -> "Table":
        return Table(self.origin_ns, {name: column[mask] for name, column in self.columns.items()}, self.labels)

    def has(self, name: str, label: str) -> Mask:
        return np.isin(self.columns[name], [i for i, each in enumerate(self.labels[name]) if each == label])

    def texts(self, name: str) -> list[str]:
        return [self.labels[name][code] for code in self.columns[name].astype(int).tolist()]

    def seconds(self, stamp_ns: int) -> float:
        return (stamp_ns - self.origin_ns) / NS_PER_S


def tabulate(records: Iterable[Json], origin_ns: int) -> Table:
    keys = (*(f"{name}_ns" for name in TIMES), *NUMBERS, *LABELS, "error")
    codes: dict[str, dict[str, int]] = {name: {} for name in (*LABELS, "error", "message")}
    parts: dict[str, list[Floats]] = {name: [np.empty(0)] for name in (*TIMES, *NUMBERS, *codes)}
    rows = map(operator.itemgetter(*keys), records)
    while batch := list(itertools.islice(rows, BATCH)):
        column: dict[str, Any] = dict(zip(keys, zip(*batch, strict=True), strict=True))
        errors = column["error"]
        column["error"], column["message"] = ([e[key] if e else "" for e in errors] for key in ("kind", "message"))
        for name in TIMES:
            stamps = [None if ns is None else ns - origin_ns for ns in column[f"{name}_ns"]]
            parts[name].append(np.array(stamps, float) / NS_PER_S)
        for name in NUMBERS:
            parts[name].append(np.array(column[name], float))
        for name, known in codes.items():
            for label in dict.fromkeys(column[name]):
                known.setdefault(label, len(known))
            parts[name].append(np.fromiter(map(known.__getitem__, column[name]), float, len(batch)))
    columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    labels = {name: list(known) for name, known in codes.items()}
    columns["outcome"], labels["outcome"] = columns["error"], [outcome(kind or None) for kind in labels["error"]]
    return Table(origin_ns, columns, labels)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_lines = 0
        if not (path / names.RUN).is_file():
            raise InputError(f"{path}: not a run folder (it has no {names.RUN})")
        self.about: Json = parse_json(read_text(path / names.RUN, 64 * MB), str(path / names.RUN))
        if (
            not isinstance(self.about, dict)
            or not isinstance(self.about.get("format"), int)
            or "plan" not in self.about
        ):
            raise InputError(f"{path / names.RUN}: not loadgen's: 'format' or 'plan' is missing")
        if self.about["format"] > names.FORMAT:
            raise InputError(f"{path}: has format {self.about['format']}, from a newer loadgen; upgrade to read it")
        self.plan: Json = self.about["plan"]
        self.setup: Json = self.about.get("setup", {})
        self.events = list(self._items([path / names.EVENTS]))

    def event(self, kind: str) -> Json | None:
        return next((event for event in self.events if event["event"] == kind), None)

    def record_files(self) -> list[Path]:
        """The shards' own files; the merged one if they have been left behind."""
        shards = sorted(self.path.glob(f"shards/*/{names.RECORDS}"))
        if not shards and (self.path / names.REQUESTS).is_file():
            return [self.path / names.REQUESTS]
        return [path for path in (self.path / names.PROBES, *shards) if path.is_file()]

    def records(self) -> Iterator[Json]:
        return self._items(self.record_files())

    def audits(self) -> dict[int, list[Json]]:
        paths = sorted(self.path.glob(f"shards/*/{names.AUDIT}"))
        return {int(path.parent.name): list(self._items([path])) for path in paths if path.parent.name.isdecimal()}

    @cached_property
    def table(self) -> Table:
        try:
            return tabulate(self.records(), (self.event("measure") or {}).get("ns") or self.about["created_ns"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path}: a record lacks a field or has a wrong one ({error})") from None

    def merge(self) -> None:
        """Write `requests.jsonl`: every whole record of every shard."""
        if (files := self.record_files()) != [self.path / names.REQUESTS]:
            intact = len(self.table) and not self.damaged_lines
            names.write_whole(self.path / names.REQUESTS, _lines(files) if intact else map(names.line, self.records()))

    def _items(self, paths: list[Path]) -> Iterator[Json]:
        for text in _lines(paths):
            try:
                item = orjson.loads(text)
            except orjson.JSONDecodeError:
                item = None
            if isinstance(item, dict):
                yield item
            else:
                self.damaged_lines += 1


def _lines(paths: list[Path]) -> Iterator[bytes]:
    for path in paths:
        if path.is_file():
            with path.open("rb", buffering=MB) as file:
                for text in file:
                    if not text.isspace():
                        yield text if text.endswith(b"\n") else text + b"\n"


def find_runs(path: Path, depth: int = 3) -> list[Path]:
    """The run at `path`, or else the runs below it."""
    if (path / names.RUN).is_file():
        return [path]
    if not depth or not path.is_dir():
        return []
    below = (child for child in sorted(path.iterdir()) if ".unfinished" not in child.name)
    return [run for child in below for run in find_runs(child, depth - 1)]
