"""The coordinator's running view of a run: for the progress line, early warnings and early stops.

No reported figure comes from here; those come from the run folder.
"""

from array import array
from collections import Counter, deque

import numpy as np

from loadgen.base.clock import epoch_ns
from loadgen.base.units import duration
from loadgen.engines.counters import Counts, drafting, increases
from loadgen.engines.metric_names import SeriesMap
from loadgen.engines.roles import generates
from loadgen.golden.verify import Point, judge
from loadgen.plan.shape import LoadShape
from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS, latencies
from loadgen.results.folder.table import Table, tabulate
from loadgen.results.folder.usage import TOKEN_GAP, check_usage

RECENT = 1000
LEAST_FOR_GAP = 3
BUCKETS_S = [round(step * 10.0**power, 4) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 5, 7.5)]


class Live:
    """Counts and recent latencies, from the batches of records that the shards send."""

    def __init__(self, shape: LoadShape, keep_all: bool) -> None:
        """`keep_all` keeps every latency, which `known_within` needs."""
        self.requests: Counter[tuple[str, str]] = Counter()  # by phase and outcome
        self.tokens: Counter[str] = Counter()
        self.recent = {metric: deque[float](maxlen=RECENT) for metric in METRICS}
        self.buckets = {metric: np.zeros(len(BUCKETS_S) + 1, int) for metric in METRICS}  # the last has no end
        self.sums_s = dict.fromkeys(METRICS, 0.0)
        self._shape, self._keep_all = shape, keep_all
        self._origin_ns = epoch_ns()
        self._unread: list[bytes] = []
        self._all = {metric: array("d") for metric in METRICS}
        self._sessions = array("d")  # for each of `_all`, its session's number
        self._session_numbers: dict[str, int] = {}

    def add(self, lines: bytes) -> None:
        self._unread.append(lines)

    def update(self) -> None:
        """Reads the records that have come. That costs about the same for one as for hundreds, so it is done seldom."""
        lines, self._unread = b"".join(self._unread), []
        if not lines:
            return
        table, _ = tabulate([lines], self._origin_ns, self._shape)
        check_usage(table)
        self.requests.update(zip(table.texts("phase"), table.texts("outcome"), strict=True))
        ok = table.has("outcome", "ok")
        counted = ok & ~np.isnan(table["input_tokens"])
        self.tokens["counted"] += int(counted.sum())
        self.tokens["planned"] += int(np.nansum(table["planned_input_tokens"][counted]))
        self.tokens["reported"] += int(table["input_tokens"][counted].sum())
        self._add_measured(table.where(ok & table.has("phase", "profile")))

    def p90(self, metric: str) -> float | None:
        return float(np.percentile(self.recent[metric], 90)) if self.recent[metric] else None

    @property
    def measured(self) -> int:
        return sum(count for (phase, _), count in self.requests.items() if phase == "profile")

    def ended(self) -> str:
        counts = [f"{count} {outcome}" for (phase, outcome), count in self.requests.most_common() if phase == "profile"]
        return ", ".join(counts) or "none ended"

    def output_rate(self, elapsed_s: float) -> float:
        return self.tokens["output"] / max(elapsed_s, 1)

    def line(self, elapsed_s: float) -> str:
        p90s = f"P90 TTFT {duration(self.p90('ttft'))}, ITL {duration(self.p90('itl'))}"
        return f"{self.ended()} | {p90s} | {self.output_rate(elapsed_s):,.0f} tok/s out"

    def token_ratio(self) -> float | None:
        """Reported over planned prompt tokens, if they are far apart."""
        ratio = self.tokens["reported"] / max(1, self.tokens["planned"])
        return ratio if self.tokens["counted"] >= LEAST_FOR_GAP and abs(ratio - 1) > TOKEN_GAP else None

    def known_within(self, share: float) -> bool:
        """Whether every P90 is known to within this share of itself."""
        if len(self._sessions) < stats.ENOUGH_SAMPLES or len(self._session_numbers) < stats.ENOUGH_SESSIONS:
            return False
        described = [stats.describe(np.array(values), np.array(self._sessions)) for values in self._all.values()]
        return all(stats.half_width(each) <= share for each in described if each["p90"] is not None)

    def _add_measured(self, ok: Table) -> None:
        self.tokens["input"] += int(np.nansum(ok["input_tokens"]))
        self.tokens["output"] += int(np.nansum(ok["output_tokens"]))
        values = latencies(ok)
        for metric in METRICS:
            known = values[metric][~np.isnan(values[metric])]
            self.recent[metric].extend(known.tolist())
            np.add.at(self.buckets[metric], np.searchsorted(BUCKETS_S, known), 1)
            self.sums_s[metric] += float(known.sum())
        if self._keep_all:
            for metric in METRICS:
                self._all[metric].extend(values[metric].tolist())
            numbers = self._session_numbers
            self._sessions.extend(numbers.setdefault(name, len(numbers)) for name in ok.texts("session"))


class PinWatch:
    """Judges each worker's draft counters as they come, so that a pin that did not take costs seconds."""

    def __init__(self, golden: Point) -> None:
        self._golden = golden
        self._first: dict[str, Counts] = {}
        self._peak_running: dict[str, float] = {}

    def mismatch(self, url: str, role: str | None, mapping: SeriesMap, totals: Counts) -> str | None:
        if not generates(role or mapping.role):
            return None
        change = increases(self._first.setdefault(url, totals), totals)
        if any(value < 0 for value in change.values()):  # it restarted
            self._first[url], change = {}, totals
        peak = self._peak_running[url] = max(self._peak_running.get(url, 0), totals.get("running", 0))
        finding = judge(self._golden.length, self._golden.k, drafting(mapping, change, peak))
        return f"the pin did not take on {url}: {finding.reason}" if finding.status == "mismatch" else None
