"""A run in the Trace Event format, which Perfetto and Chrome's tracing read. Times are microseconds of the epoch."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson

from loadgen.base.errors import InputError
from loadgen.base.files import write_whole
from loadgen.base.model import Json
from loadgen.results.figures.gaps import longest_gaps
from loadgen.results.figures.power import gpu_readings
from loadgen.results.figures.workers import GAUGE_NAMES
from loadgen.results.folder.table import Floats, Table
from loadgen.results.report.tables import headline, worker_name
from loadgen.results.run import Run

OPENING = b'{"displayTimeUnit":"ms","traceEvents":[\n'
TEXTS = ("request_id", "traceparent", "phase", "session", "trace", "stream", "outcome", "message")
COUNTS = ("turn", "input_tokens", "cached_tokens", "output_tokens")
BLOCK_ROWS = 10_000


def write_timeline(run: Run, path: Path) -> None:
    if path.exists() and (not path.is_file() or _holds_something_else(path)):
        raise InputError(f"--timeline {path}: exists and is no timeline, so it is not overwritten")
    events = map(orjson.dumps, _Timeline(run).events())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, itertools.chain([OPENING, next(events)], (b",\n" + each for each in events), [b"\n]}\n"]))
    except OSError as error:
        raise InputError(f"--timeline {path}: {error.strerror}") from None


def _holds_something_else(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(OPENING)) not in (OPENING, b"")


class _Rows:
    """Gives each slice the first row that is free, since a viewer drops slices that overlap without nesting."""

    def __init__(self) -> None:
        self._busy: list[tuple[int, int]] = []
        self._free: list[int] = []

    def take(self, start_us: int, end_us: int) -> int:
        while self._busy and self._busy[0][0] <= start_us:
            heapq.heappush(self._free, heapq.heappop(self._busy)[1])
        row = heapq.heappop(self._free) if self._free else len(self._busy)
        heapq.heappush(self._busy, (end_us, row))
        return row


class _Timeline:
    """The viewer's processes are the run, each worker, and the requests. Its threads are rows."""

    def __init__(self, run: Run) -> None:
        self._run, self._origin_us = run, run.folder.table.origin_ns // 1000
        self._ids = itertools.count(1)  # Processes and threads share their numbers.
        self._threads: dict[tuple[int, str], int] = {}

    def events(self) -> Iterator[Json]:
        yield from self._of_run()
        yield from self._of_workers()
        yield from self._of_requests()

    def _us(self, seconds: float) -> int:
        return self._origin_us + round(float(seconds) * 1e6)

    def _process(self, name: str) -> Json:
        return {"ph": "M", "name": "process_name", "pid": next(self._ids), "args": {"name": name}}

    def _slice(self, pid: int, row: str, name: str, start_s: float, end_s: float, args: Json) -> Iterator[Json]:
        if (pid, row) not in self._threads:
            self._threads[pid, row] = next(self._ids)
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": self._threads[pid, row], "args": {"name": row}}
        times = {"ts": self._us(start_s), "dur": max(0, self._us(end_s) - self._us(start_s))}
        yield {"ph": "X", "name": name, "pid": pid, "tid": self._threads[pid, row], **times, "args": args}

    def _counter(self, pid: int, name: str, times_s: Floats, values: Floats) -> Iterator[Json]:
        for time_s, value in zip(times_s.tolist(), values.tolist(), strict=True):
            if not np.isnan(value):
                yield {"ph": "C", "name": name, "pid": pid, "ts": self._us(time_s), "args": {"value": value}}

    def _of_run(self) -> Iterator[Json]:
        folder, summary = self._run.folder, self._run.summary
        yield (process := self._process(headline(summary)))
        pid = process["pid"]
        if self._run.measured:
            yield from self._slice(pid, "phase", "measured", 0, summary["measured_s"], {})
        for event in folder.events:
            at_s = folder.table.seconds(event["ns"])
            about = {name: value for name, value in event.items() if isinstance(value, str)}
            yield from self._slice(pid, "events", event["event"], at_s, at_s, about)
        for gpu in gpu_readings(folder):
            yield from self._counter(pid, f"watts of {gpu.meter} {gpu.id}", gpu.times_s, gpu.watts)

    def _of_workers(self) -> Iterator[Json]:
        summary = self._run.summary
        for worker in self._run.workers:
            yield (process := self._process(" ".join(filter(None, [worker_name(worker.window.url), worker.role]))))
            for gauge in GAUGE_NAMES:
                yield from self._counter(
                    process["pid"], gauge, np.array(worker.window.times_s), worker.over_time(gauge)
                )
            for outage in summary["outages"]:
                if outage["url"] == worker.server["url"]:
                    until_s = outage["back_s"] or summary["measured_s"]
                    yield from self._slice(process["pid"], "outages", "down", outage["at_s"], until_s, dict(outage))

    def _of_requests(self) -> Iterator[Json]:
        table = self._run.folder.table
        order = table["start"].argsort(kind="stable")
        order = order[~(table.has("phase", "probe") | table.has("outcome", "unsent"))[order]]
        yield (process := self._process("requests"))
        rows = defaultdict[str, _Rows](_Rows)
        for lane in np.unique(table["lane"][~np.isnan(table["lane"])]):  # in their order, whichever sent first
            self._threads[process["pid"], name := f"lane {lane:.0f}"] = tid = next(self._ids)
            yield {"ph": "M", "name": "thread_name", "pid": process["pid"], "tid": tid, "args": {"name": name}}
        for first in range(0, len(order), BLOCK_ROWS):
            yield from self._of_block(process["pid"], table.where(order[first : first + BLOCK_ROWS]), rows)

    def _of_block(self, pid: int, table: Table, rows: dict[str, _Rows]) -> Iterator[Json]:
        texts, stall_s = {name: table.texts(name) for name in TEXTS}, self._run.summary["chunk_gap_s"]["stall_s"]
        gaps_at_s, gaps_s = longest_gaps(table)
        for index in range(len(table)):
            start_s, sent_s, first_s, end_s = (table[name][index] for name in ("start", "sent", "first_token", "end"))
            lane = "row" if np.isnan(table["lane"][index]) else f"lane {table['lane'][index]:.0f}"
            number = rows[lane].take(self._us(start_s), self._us(end_s))
            row = f"{lane} ({number + 1})" if number else lane
            args: Json = {name: values[index] for name, values in texts.items() if values[index]}
            args |= {name: int(table[name][index]) for name in COUNTS if not np.isnan(table[name][index])}
            name = args["request_id"] if args["outcome"] == "ok" else f"{args['request_id']} {args['outcome']}"
            yield from self._slice(pid, row, name, start_s, end_s, args)
            within = [("not yet sent", start_s, sent_s), ("first token", sent_s, np.fmin(first_s, end_s))]
            within.append(("decode", first_s, end_s))
            if gaps_s[index] > stall_s:
                within.append(("stall", np.fmax(first_s, gaps_at_s[index]), gaps_at_s[index] + gaps_s[index]))
            for part, from_s, to_s in within:
                if max(from_s, start_s) < min(to_s, end_s):  # never where a time is unknown
                    yield from self._slice(pid, row, part, max(from_s, start_s), min(to_s, end_s), {})
