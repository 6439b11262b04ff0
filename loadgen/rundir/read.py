"""Reading a run folder, whole or cut short by a kill."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import orjson

from loadgen.errors import InputError
from loadgen.files import MB, parse_json, read_text, write_whole
from loadgen.model import Json
from loadgen.rundir import folder as names
from loadgen.rundir.table import Table, tabulate

BLOCK_BYTES = MB // 4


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
            origin_ns = (self.event("measure") or {}).get("ns") or self.about["created_ns"]
            table, damaged = tabulate(_blocks(self.record_files()), origin_ns)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path}: a record lacks a field or has a wrong one ({error})") from None
        self.damaged_lines += damaged
        return table

    def merge(self) -> None:
        """Write `requests.jsonl`: every whole record of every shard."""
        if (files := self.record_files()) != [self.path / names.REQUESTS]:
            intact = len(self.table) and not self.damaged_lines
            write_whole(self.path / names.REQUESTS, _blocks(files) if intact else map(names.line, self.records()))

    def _items(self, paths: list[Path]) -> Iterator[Json]:
        for text in (text for block in _blocks(paths) for text in block.split(b"\n") if text.strip()):
            try:
                item = orjson.loads(text)
            except orjson.JSONDecodeError:
                item = None
            if isinstance(item, dict):
                yield item
            else:
                self.damaged_lines += 1


def _blocks(paths: list[Path]) -> Iterator[bytes]:
    """The files' lines, many at a time."""
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES) + file.readline():
                yield block if block.endswith(b"\n") else block + b"\n"


def find_runs(path: Path, depth: int = 3) -> list[Path]:
    """The run at `path`, or else the runs below it."""
    if (path / names.RUN).is_file():
        return [path]
    if not depth or not path.is_dir():
        return []
    below = (child for child in sorted(path.iterdir()) if ".unfinished" not in child.name)
    return [run for child in below for run in find_runs(child, depth - 1)]
