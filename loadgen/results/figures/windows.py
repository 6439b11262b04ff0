"""What each scraped page showed over the measured window."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.base.model import Series
from loadgen.engines.metric_names import is_known, is_tracked
from loadgen.results.figures.schema import MetricsGap
from loadgen.results.folder.metrics import FailedScrape, ScrapedPage, replay_metrics
from loadgen.results.folder.table import Floats

START_TIME = "process_start_time_seconds"
_ALSO_TRACKED = re.compile(rf"kv_offload_\w+_total$|cache_hit_rate$|realtime_tokens|^{START_TIME}$")
START_JITTER_S = 0.05
ROUNDING = 0.001  # as values are stored
CUMULATIVE = ("counter", "histogram", "summary")


def cumulative(series: Series) -> bool:
    """A page may omit its TYPE lines, or call a total a gauge."""
    counted = series.kind in CUMULATIVE and "quantile" not in series.labels
    return (
        counted
        or series.name.endswith("_total")
        or (is_known(series.name) and series.name.endswith(("_sum", "_count")))
    )


@dataclass
class Window:
    """One page over the measured window: every series' increase and range, and every sample of the tracked ones."""

    url: str
    role: str | None
    series: list[Series] = field(default_factory=list)
    tracked: list[int] = field(default_factory=list)  # the positions in `series` of those that reports read
    times_s: list[float] = field(default_factory=list)
    gaps: list[MetricsGap] = field(default_factory=list)
    restarts_s: list[float] = field(default_factory=list)  # the first sample of each new process
    mixed: bool = False  # different processes answered in turn, as behind a load balancer
    seen: bool = False  # it gave a sample

    def __post_init__(self) -> None:
        self.increase = self.low = self.high = self.total = self.count = self._last = np.empty(0)
        self._cumulative = self._engine_counters = np.empty(0, bool)
        self._start: int | None = None
        self._rows: list[Floats] = []
        self._in_gap = self._refused = self._unexplained_drop = False

    @property
    def matrix(self) -> Floats:
        """Samples by tracked series: a gauge as it stood, a counter as its increase so far."""
        matrix = np.full((len(self._rows), len(self.tracked)), np.nan)
        for index, row in enumerate(self._rows):
            matrix[index, : len(row)] = row
        return matrix

    def gap(self, t: float, failure: FailedScrape) -> None:
        if failure.refused and not self.seen:
            self._refused = True  # it was not up yet, so its counters start from zero
        if t >= 0 or not self.seen:
            from_s = self.gaps.pop()["from_s"] if self._in_gap else t
            self.gaps.append({"from_s": from_s, "to_s": t, "cause": failure.cause})
            self._in_gap = True

    def sample(self, page: ScrapedPage, t: float, origin_s: float) -> None:
        values = page.values
        self._extend(page.series)
        self._check_process(values)
        self._in_gap = False
        if t <= 0:  # the last of these is the baseline
            self.increase, self._rows, self.times_s, self.gaps = np.where(np.isnan(values), np.nan, 0), [], [], []
        else:
            self._add(values, t, origin_s)
        self._last = np.where(np.isnan(values), self._last, values)
        self._rows.append(np.where(self._cumulative, self.increase, values)[self.tracked])
        self.times_s.append(t)
        self.seen = True

    def _check_process(self, values: Floats) -> None:
        """Notes when several processes answer: the start time goes back, or counters fall twice with no gap."""
        last, start = self._last, self._start
        if start is not None and not np.isnan(values[start] - last[start]):
            self.mixed |= bool(values[start] < last[start] - START_JITTER_S)
        elif not self._in_gap and (values < last - ROUNDING)[self._engine_counters].any():
            self.mixed |= self._unexplained_drop
            self._unexplained_drop = True

    def _add(self, values: Floats, t: float, origin_s: float) -> None:
        last, start = self._last, self._start
        restarted = bool((values < last - ROUNDING)[self._engine_counters].any())
        if start is not None:
            restarted |= bool(abs(values[start] - last[start]) > START_JITTER_S)
        if restarted:
            self.restarts_s.append(t)
            self._last = last = np.zeros(len(values))
        elif not self.seen and not (self._refused or (start is not None and values[start] > origin_s)):
            last = values  # it was there before we found it, so its counters hold earlier traffic
        step = values - np.nan_to_num(last)
        step = np.where(step < -ROUNDING, values, step)
        present = ~np.isnan(values)
        self.increase = np.where(present, np.nan_to_num(self.increase) + step, self.increase)
        self.low, self.high = np.fmin(self.low, values), np.fmax(self.high, values)
        self.total, self.count = self.total + np.where(present, values, 0), self.count + present

    def _extend(self, series: list[Series]) -> None:
        known = len(self.series)
        if not (new := series[known:]):
            return
        self.series += new
        self.tracked += (
            known + i for i, each in enumerate(new) if is_tracked(each.name) or _ALSO_TRACKED.search(each.name)
        )
        self._start = next((i for i in self.tracked if self.series[i].name == START_TIME), None)
        self._cumulative = np.append(self._cumulative, list(map(cumulative, new)))
        self._engine_counters = np.append(
            self._engine_counters, [cumulative(each) and is_known(each.name) for each in new]
        )
        unknown, none = np.full(len(new), np.nan), np.zeros(len(new))
        self.increase, self._last = np.append(self.increase, unknown), np.append(self._last, unknown)
        self.low, self.high = np.append(self.low, unknown), np.append(self.high, unknown)
        self.total, self.count = np.append(self.total, none), np.append(self.count, none)


def read_windows(path: Path, origin_ns: int) -> list[Window]:
    """In the order in which the workers were listed, whichever answered first."""
    windows: dict[int, Window] = {}
    for page, ns, failure in replay_metrics(path):
        if page.number not in windows:
            windows[page.number] = Window(page.url, page.role)
        t = (ns - origin_ns) / NS_PER_S
        if failure is None:
            windows[page.number].sample(page, t, origin_ns / NS_PER_S)
        else:
            windows[page.number].gap(t, failure)
    return [windows[number] for number in sorted(windows)]
