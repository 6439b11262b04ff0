"""A run folder and its figures, as `loadgen.replay` and `loadgen.load_run` give them."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from loadgen.base.clock import NS_PER_S, epoch_ns
from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.base.reasons import Code
from loadgen.engines.discovery import Worker
from loadgen.results.columns import Columns, request_columns
from loadgen.results.evidence import Evidence
from loadgen.results.figures.latency import Latencies
from loadgen.results.figures.windows import read_windows
from loadgen.results.figures.workers import WorkerView
from loadgen.results.folder import folder as names
from loadgen.results.folder.read import RunFolder
from loadgen.results.folder.table import Table
from loadgen.results.schema import Summary
from loadgen.results.summary import measure, summarize
from loadgen.results.verdict.fault import RunFault, first_fault


class Run:
    """One run, with every figure computed from its folder.

    Public: `path`, `plan`, `summary`, `valid`, `records()` and `table()`.
    """

    def __init__(self, path: Path, **options: object) -> None:
        """`options` replace those of the stored plan."""
        self.path = path
        self.folder = RunFolder(path, **options)
        self.plan = self.folder.plan.saved()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def summary(self) -> Summary:
        with self._fields_checked():
            return summarize(self.evidence)

    @cached_property
    def evidence(self) -> Evidence:
        with self._fields_checked():
            return measure(self.folder, self.workers)

    @contextlib.contextmanager
    def _fields_checked(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path}: a file in it lacks a field or has a wrong one ({error})") from None

    @property
    def valid(self) -> bool:
        return self.summary["valid"]

    def records(self) -> Iterator[Json]:
        """Every request, as `requests.jsonl` has it."""
        return self.folder.records()

    def table(self) -> Columns:
        """The measured requests as named columns, for `pandas.DataFrame` or `polars.DataFrame`."""
        return request_columns(self.evidence)

    @property
    def measured(self) -> bool:
        return self.folder.event("measure") is not None

    @cached_property
    def workers(self) -> list[WorkerView]:
        origin_ns = self.folder.table.origin_ns if self.measured else epoch_ns()
        described = {server["url"]: server for server in self.folder.info.servers}
        windows = read_windows(self.path / names.METRICS, origin_ns)
        return [WorkerView(window, described.get(Worker(window.url).base)) for window in windows]

    @property
    def load(self) -> float:
        return self.folder.shape.level

    @property
    def stops(self) -> list[Code]:
        """Why it ended early, if it did."""
        return [event["code"] for event in self.folder.events if event["event"] == "stop"]

    @property
    def fault(self) -> RunFault | None:
        """Of the reasons that make it invalid, the one that explains the others."""
        return first_fault(self.summary)

    def successes(self) -> tuple[Table, Latencies]:
        """The measured requests that succeeded, and their latencies."""
        return self.evidence.ok, self.evidence.latencies

    def seconds_since_measuring(self) -> float:
        return (epoch_ns() - self.folder.table.origin_ns) / NS_PER_S
