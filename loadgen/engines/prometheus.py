"""Reading Prometheus pages again and again: a series is parsed once, and after that only its changed value."""

import math
import re
from collections.abc import Callable

from loadgen.base.model import Series

MAX_SERIES = 200_000
MAX_LINE_BYTES = 64 * 1024
_SAMPLE = re.compile(rb"^[A-Za-z_:][\w:]*(\{.*\})? +(?:[-+\d.]|NaN)", re.MULTILINE)


def is_prometheus(page: bytes) -> bool:
    """TensorRT-LLM answers `/metrics` with JSON, and a web server may answer anything with HTML."""
    head = page[:65536].lstrip()
    return head[:1] not in (b"{", b"[", b"<") and (head.startswith(b"# ") or _SAMPLE.search(head) is not None)


class PageReader:
    """Reads successive pages of one worker, and numbers its series in the order of their first sight."""

    def __init__(self, wanted: Callable[[str], bool] | None = None) -> None:
        """`wanted` chooses series by name; without it all are read."""
        self.series: list[Series] = []
        self._wanted = wanted
        self._numbers: dict[bytes, int | None] = {}
        self._kinds: dict[str, str] = {}
        self._lines: set[bytes] = set()

    def read(self, page: bytes) -> tuple[list[Series], dict[int, float]]:
        """The series seen for the first time, and the values that changed. NaN means gone from the page."""
        known = len(self.series)
        lines = page.split(b"\n")
        current = set(lines)
        fresh, gone = current - self._lines, self._lines - current
        self._lines = current
        # With new series, keep the page's order, in which they follow their TYPE lines.
        fresh_lines = [line for line in lines if line in fresh] if len(fresh) > len(gone) else sorted(fresh)
        changed = {}
        for line in gone:
            if (number := self._numbers.get(_split(line)[0])) is not None:
                changed[number] = math.nan
        for line in fresh_lines:
            if line.startswith(b"#"):
                self._comment(line)
                continue
            key, value = _split(line)
            number = self._numbers[key] if key in self._numbers else self._learn(key)
            if number is not None:
                changed[number] = _number(value)
        return self.series[known:], changed

    def _comment(self, line: bytes) -> None:
        words = line.decode(errors="replace").split()
        if len(words) == 4 and words[1] == "TYPE" and len(self._kinds) < MAX_SERIES:
            self._kinds[words[2]] = words[3]

    def _learn(self, key: bytes) -> int | None:
        """The number of a new series; None if it is unwanted, malformed or over a limit."""
        from prometheus_client.parser import text_string_to_metric_families

        if len(self._numbers) >= MAX_SERIES or not 0 < len(key) <= MAX_LINE_BYTES:
            return None
        self._numbers[key] = None
        text = key.decode(errors="replace")
        if self._wanted is not None and not self._wanted(text.partition("{")[0]):
            return None
        try:
            sample = next(iter(text_string_to_metric_families(f"{text} 0\n"))).samples[0]
        except (ValueError, IndexError, StopIteration):
            return None
        family = re.sub(r"_(total|bucket|sum|count)$", "", sample.name)
        guess = "counter" if sample.name.endswith("_total") else "unknown"
        kind = self._kinds.get(sample.name) or self._kinds.get(family, guess)
        self._numbers[key] = len(self.series)
        self.series.append(Series(sample.name, dict(sample.labels), kind))
        return len(self.series) - 1


def _split(line: bytes) -> tuple[bytes, bytes]:
    """A line's name with its labels, and its value; a timestamp may follow that."""
    brace = line.rfind(b"}")
    end = brace + 1 if brace >= 0 else line.find(b" ")
    if end > 0 and (words := line[end:].split(None, 1)):
        return line[:end], words[0]
    return b"", b""


def _number(text: bytes) -> float:
    try:
        value = float(text)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan
