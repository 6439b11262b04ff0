"""The coordinator's running view of a run: for the progress line, early warnings and early stops.

No reported figure comes from here; those come from the run folder.
"""

from array import array
from collections import Counter, deque

import numpy as np
import orjson

from loadgen.clock import NS_PER_S
from loadgen.engines.counters import Counts, drafting, increases
from loadgen.engines.metric_names import SeriesMap
from loadgen.engines.roles import generates
from loadgen.figures import stats
from loadgen.figures.latency import METRICS
from loadgen.figures.units import duration
from loadgen.figures.validity import TOKEN_GAP
from loadgen.golden.verify import Point, judge
from loadgen.model import Json, outcome

RECENT = 1000
LEAST_FOR_GAP = 3


class Live:
    def __init__(self, from_due: bool, keep_all: bool) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()  # by phase and outcome
        self.tokens: Counter[str] = Counter()
        self.recent = {metric: deque[float](maxlen=RECENT) for metric in METRICS}
        self._start = "due_ns" if from_due else "sent_ns"
        self._all = array("d") if keep_all else None

    def add(self, lines: bytes) -> None:
        for record in map(orjson.loads, lines.splitlines()):
            result = outcome(record["error"] and record["error"]["kind"])
            self.requests[record["phase"], result] += 1
            if result == "ok" and record["input_tokens"] is not None:
                self.tokens.update(counted=1, planned=record["planned_input_tokens"], reported=record["input_tokens"])
            if result == "ok" and record["phase"] == "profile":
                self._measure(record)

    def p90(self, metric: str) -> float | None:
        return float(np.percentile(self.recent[metric], 90)) if self.recent[metric] else None

    def line(self, elapsed_s: float) -> str:
        counts = {result: n for (phase, result), n in self.requests.items() if phase == "profile"}
        ended = ", ".join(f"{n} {result}" for result, n in sorted(counts.items(), key=lambda item: -item[1]))
        latencies = f"P90 TTFT {duration(self.p90('ttft'))}, ITL {duration(self.p90('itl'))}"
        return f"{ended or 'none ended'} | {latencies} | {self.tokens['output'] / max(elapsed_s, 1):,.0f} tok/s out"

    def token_ratio(self) -> float | None:
        """Reported over planned prompt tokens, if they are far apart."""
        ratio = self.tokens["reported"] / max(1, self.tokens["planned"])
        return ratio if self.tokens["counted"] >= LEAST_FOR_GAP and abs(ratio - 1) > TOKEN_GAP else None

    def known_within(self, share: float) -> bool:
        *columns, sessions = np.array(self._all or (), float).reshape(-1, len(METRICS) + 1).T
        if len(sessions) < stats.ENOUGH_SAMPLES or len(np.unique(sessions)) < stats.ENOUGH_SESSIONS:
            return False
        described = [stats.describe(column, sessions) for column in columns]
        return all(stats.half_width(each) <= share for each in described if each["p90"] is not None)

    def _measure(self, record: Json) -> None:
        first, last, tokens = record["first_token_ns"], record["last_token_ns"], record["output_tokens"] or 0
        self.tokens.update(input=record["input_tokens"] or 0, output=tokens)
        if first is None:
            return
        streamed = tokens - record["hidden_tokens"]
        itl = (last - first) / (streamed - 1) if streamed > 1 else np.nan
        latencies = [ns / NS_PER_S for ns in (first - record[self._start], itl, last - record[self._start])]
        for metric, value in zip(METRICS, latencies, strict=True):
            if not np.isnan(value):
                self.recent[metric].append(value)
        if self._all is not None:
            self._all.extend([*latencies, int(record["session"][1:])])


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
