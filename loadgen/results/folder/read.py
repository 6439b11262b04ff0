"""Reading a run folder, whole or cut short by a kill."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.files import MB, write_whole
from loadgen.base.model import Json
from loadgen.results.folder import folder as names
from loadgen.results.folder.info import RUN, read_info
from loadgen.results.folder.lines import AuditLine, EventKind, PowerLine, RunEvent
from loadgen.results.folder.table import Table, json_object, tabulate
from loadgen.results.folder.usage import check_usage

BLOCK_BYTES = MB // 4


class RunFolder:
    """A run folder opened for reading."""

    def __init__(self, path: Path, **options: Any) -> None:
        """`options` replace those of the stored plan."""
        self.path = path
        self.damaged_lines = 0
        self.usage_findings: list[str] = []  # known once the table has been read
        self.info = read_info(path)
        self.plan, self.setup, self.shape = replace(self.info.plan, **options), self.info.setup, self.info.shape
        self.events: list[RunEvent] = list(self._items([path / names.EVENTS]))
        if not all("event" in event and "ns" in event for event in self.events):
            raise InputError(f"{path / names.EVENTS}: not loadgen's: a line lacks 'event' or 'ns'")

    def event(self, kind: EventKind) -> RunEvent | None:
        return next((event for event in self.events if event["event"] == kind), None)

    def record_files(self) -> list[Path]:
        """The shards' own files; the merged one if they have been left behind."""
        shards = sorted(self.path.glob(f"shards/*/{names.RECORDS}"))
        if not shards and (self.path / names.REQUESTS).is_file():
            return [self.path / names.REQUESTS]
        return [path for path in (self.path / names.PROBES, *shards) if path.is_file()]

    def records(self) -> Iterator[Json]:
        return self._items(self.record_files())

    def audits(self) -> dict[int, list[AuditLine]]:
        paths = sorted(self.path.glob(f"shards/*/{names.AUDIT}"))
        return {int(path.parent.name): list(self._items([path])) for path in paths if path.parent.name.isdecimal()}

    @cached_property
    def power(self) -> list[PowerLine]:
        return list(self._items([self.path / names.POWER]))

    @cached_property
    def table(self) -> Table:
        """Its times count from the start of the measurement, or else from the start of the run."""
        try:
            began = self.event("measure")
            origin_ns = began["ns"] if began else self.info.created_ns
            table, damaged = tabulate(_blocks(self.record_files()), origin_ns, self.shape)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path}: a record lacks a field or has a wrong one ({error})") from None
        self.damaged_lines += damaged
        self.usage_findings = check_usage(table)
        return table

    def merged_count(self) -> int:
        """The whole lines of `requests.jsonl`, if it stands beside the files that it was merged from."""
        merged = self.path / names.REQUESTS
        if self.record_files() == [merged]:
            return 0
        return sum(block.count(b"}\n") for block in _blocks([merged]))

    def merge(self) -> None:
        """Write `requests.jsonl`: every whole record of every shard. One that holds more is left as it is."""
        files, merged = self.record_files(), self.path / names.REQUESTS
        if files == [merged] or self.merged_count() > len(self.table):
            return
        if len(self.table) and not self.damaged_lines:  # reading the table counts the damaged lines
            write_whole(merged, _blocks(files))
        else:
            write_whole(merged, map(names.line, self.records()))

    def _items(self, paths: list[Path]) -> Iterator[Any]:
        """The lines that are JSON objects. The others are counted as damaged."""
        for text in (text for block in _blocks(paths) for text in block.split(b"\n") if text.strip()):
            if (item := json_object(text)) is not None:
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
    if (path / RUN).is_file():
        return [path]
    if not depth or not path.is_dir():
        return []
    below = (child for child in sorted(path.iterdir()) if ".unfinished" not in child.name)
    return [run for child in below for run in find_runs(child, depth - 1)]
