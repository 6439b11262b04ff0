"""Creating a run folder and appending to it. Each file has one writer, since appends are unsafe on NFS."""

import contextlib
import os
import queue
import shutil
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from loadgen.base.clock import epoch_ns
from loadgen.base.errors import InputError
from loadgen.base.files import MB, write_json
from loadgen.results.folder.info import RUN, RunInfo
from loadgen.results.folder.lines import Contents

EVENTS, REQUESTS, SUMMARY = "events.jsonl", "requests.jsonl", "summary.json"
METRICS, HTML, CSV = "metrics.jsonl.gz", "report.html", "requests.csv"
RECORDS, AUDIT, PROBES = "records.jsonl", "audit.jsonl", "probes.jsonl"
POWER = "power.jsonl"
EARLIER_SUMMARY = "summary.earlier.json"
RESERVE = ".reserve"
RESERVE_BYTES = MB // 4


def shard_folder(folder: Path, shard: int) -> Path:
    return folder / "shards" / str(shard)


def line(item: object) -> bytes:
    return orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE)


def holds_run(path: Path) -> bool:
    return any((path / name).exists() for name in (RUN, SUMMARY, REQUESTS, EVENTS, "shards"))


def refuse_existing(path: Path) -> None:
    if holds_run(path):
        raise InputError(f"{path}: already holds a run, which is never overwritten; choose another --out")


class Folder:
    """The coordinator's side of a new run folder."""

    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path, self.info = path, info
        self._events, self._discarded = 0, False
        self._records: Counter[str] = Counter()
        refuse_existing(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            with (path / RUN).open("xb") as claim:
                claim.write(line(info.stored()))
            (path / RESERVE).write_bytes(os.urandom(RESERVE_BYTES))
        except OSError as error:
            raise InputError(f"{path}: cannot write a run here ({error.strerror})") from None

    def describe(self, **changes: Any) -> None:
        self.info = replace(self.info, **changes)
        if not self._discarded:  # the digest of the traces can come after that
            self._insist(lambda: write_json(self.path / RUN, self.info.stored()))

    def event(self, kind: str, **about: object) -> None:
        self.append(EVENTS, {"event": kind, "ns": epoch_ns(), **about})
        self._events += 1

    def count_records(self, shard: int, lines: bytes) -> None:
        """Notes the records that a shard says it has written."""
        self._records[str(shard)] += lines.count(b"\n")

    def contents(self) -> Contents:
        """What has been written so far."""
        try:
            metrics_bytes = (self.path / METRICS).stat().st_size
        except OSError:
            metrics_bytes = 0
        return Contents(records=dict(self._records), events=self._events, metrics_bytes=metrics_bytes)

    def append(self, name: str, item: object) -> None:
        def write(lead: bytes = b"") -> None:
            with (self.path / name).open("ab") as file:
                file.write(lead + line(item))

        self._insist(write, lambda: write(b"\n"))  # the newline ends what the failed write left of its line

    def release_reserve(self) -> None:
        """Frees the room that was set aside so that a full disk still takes the summary."""
        with contextlib.suppress(OSError):
            (self.path / RESERVE).unlink(missing_ok=True)

    def discard(self) -> None:
        """Bad input came to light before any load: leave no run behind."""
        self._discarded = True
        for name in (RUN, RESERVE, EVENTS, PROBES, METRICS, POWER):
            (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.path / "shards", ignore_errors=True)

    def _insist(self, write: Callable[[], None], retry: Callable[[], None] | None = None) -> None:
        """If the write fails, free the reserve and try once more."""
        try:
            write()
        except OSError:
            self.release_reserve()
            (retry or write)()


class Appender:
    """Appends in a thread of its own, so that a slow disk delays no timestamp."""

    def __init__(self) -> None:
        self.error: OSError | None = None
        self._queue: queue.SimpleQueue[tuple[Path, bytes] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def append(self, path: Path, data: bytes) -> None:
        self._queue.put((path, data))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _write(self) -> None:
        while item := self._queue.get():
            path, data = item
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:  # closing it makes the data visible to other NFS clients
                    file.write(b"\n" + data if self.error else data)
            except OSError as error:
                self.error = OSError(error.errno, error.strerror, str(path))
