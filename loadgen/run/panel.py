"""The live panel of a terminal: the time left, the P90s against the SLO, and each worker's load."""

import io
import shutil
from collections import deque
from datetime import timedelta

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from loadgen.base.files import plain
from loadgen.base.units import UNKNOWN, duration, number, percent
from loadgen.engines.counters import Counts, acceptance_length, hit_tokens, increases, read_counters
from loadgen.plan.options import Plan
from loadgen.results.figures.latency import METRICS
from loadgen.results.report.tables import worker_name
from loadgen.run.live import Live
from loadgen.run.scraper.messages import WorkerTotals

RECENT_SCRAPES = 30
WIDEST = 100
OTHER_LINES = 10  # of the panel, and a little of what stands above it


class Panel:
    """Draws the measured phase. The P90s are of the latest replies, and the rates of the latest scrapes."""

    def __init__(self, plan: Plan, live: Live) -> None:
        self._plan, self._live = plan, live
        self._workers: dict[str, deque[WorkerTotals]] = {}

    def hear(self, totals: WorkerTotals) -> None:
        self._workers.setdefault(totals.worker.url, deque(maxlen=RECENT_SCRAPES)).append(totals)

    def draw(self, label: str, elapsed_s: float, in_flight: int, ending: bool) -> str:
        size, text = shutil.get_terminal_size(), io.StringIO()
        console = Console(file=text, force_terminal=True, width=min(WIDEST, size.columns - 1))
        console.print(self._progress(label, elapsed_s, ending))
        rate = f"{self._live.output_rate(elapsed_s):,.0f} tok/s out"
        for line in Text(f"{in_flight} in flight | {self._live.ended()} | {rate}"), self._latencies():
            console.print(line, no_wrap=True, overflow="ellipsis")
        if self._workers:
            console.print(self._worker_table(max(1, size.lines - OTHER_LINES)))
        return "\n".join(text.getvalue().splitlines()[: size.lines - 1])

    def _progress(self, label: str, elapsed_s: float, ending: bool) -> Table:
        done = elapsed_s / self._plan.duration
        if self._plan.requests:
            done = max(done, self._live.measured / self._plan.requests)
        left = "waiting for the last replies"
        if not ending and 0 < done < 1:
            left = f"{timedelta(seconds=round(elapsed_s / done - elapsed_s))} left"
        row = Table.grid(Column(no_wrap=True), Column(ratio=1), Column(no_wrap=True), padding=(0, 1), expand=True)
        bar = ProgressBar(1, min(1, done), complete_style="blue")
        row.add_row(Text(f"{label}{timedelta(seconds=round(elapsed_s))}"), bar, left)
        return row

    def _latencies(self) -> Text:
        limits = {each.metric: each.limit_s for each in self._plan.slo if each.statistic == "p90"}
        parts = []
        for metric in METRICS:
            p90_s, limit_s = self._live.p90(metric), limits.get(metric)
            part = Text.assemble(f"{metric.upper()} ", (duration(p90_s), "bold"))
            if limit_s is not None and p90_s is not None:
                word, colour = ("within", "green") if p90_s <= limit_s else ("OVER", "red")
                part.append(f" {word} {duration(limit_s)}", colour)
            parts.append(part)
        return Text("P90 ") + Text(" | ").join(parts)

    def _worker_table(self, most: int) -> Table:
        """If they do not all fit, those with the longest queues."""
        figures = (Column(name, justify="right", no_wrap=True) for name in ("running", "waiting", "KV", "hit", "AL"))
        table = Table(Column("Worker", no_wrap=True), *figures, box=None, pad_edge=False, header_style="dim")
        workers = list(self._workers.values())
        if len(workers) > most:
            workers.sort(key=lambda recent: -recent[-1].totals.get("waiting", 0))
            table.caption = f"and {len(workers) - most} more"
        for recent in workers[:most]:
            table.add_row(*map(Text, _worker_cells(recent[0].totals, recent[-1])))
        return table


def _worker_cells(first: Counts, last: WorkerTotals) -> list[str]:
    change = increases(first, last.totals)
    restarted = any(value < 0 for value in change.values())
    counters = {} if restarted else read_counters(last.series_map, change)
    hits = hit_tokens(last.series_map.engine, last.worker.role or last.series_map.role, counters)
    queries, length = counters.get("prefix_queries"), acceptance_length(counters)
    return [
        plain(worker_name(last.worker.url), 50),
        number(last.totals.get("running")),
        number(last.totals.get("waiting")),
        percent(last.totals.get("kv_usage")),
        percent(hits / queries if hits is not None and queries else None),
        f"{length:.2f}" if length else UNKNOWN,
    ]
