"""The interface of a trace format, and what it is shown of a file in order to recognise it."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from loadgen.base.files import MB
from loadgen.workload.parsing.sources import HEAD_BYTES, Span
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.traces import Traces

LONG_HEAD_BYTES = 16 * MB
_HEADING = re.compile(rb"(#.*\n|=====.*\n|\s)++\{")  # as above the indented records of TraceLab's example logs
_PAGE = re.compile(rb'"data"\s*:\s*\[', re.IGNORECASE)
_TOKEN = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?(\s*:)?|([{}])', re.DOTALL)  # a string, perhaps a key; or a brace


class FileHead:
    """The start of a file. Its keys are those of its first object, in lower case; nested objects do not count."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.data = span.read(0, HEAD_BYTES)
        self.is_json = self.data.lstrip()[:1] in (b"{", b"[") or _HEADING.match(self.data) is not None
        self.first_keys, self._has_all_keys = _scan(self.data) if self.is_json else (set[str](), True)

    @cached_property
    def row_keys(self) -> set[str]:
        """The keys of its first row, without underscores. That may be a table's header, or the first item of `data`."""
        if not self.is_json:
            keys = set(re.findall(r"[\w ]+", self.data.lstrip().partition(b"\n")[0].decode(errors="replace").lower()))
        elif "data" in self.keys and (page := _PAGE.search(data := self.span.read(0, LONG_HEAD_BYTES))):
            keys = _scan(data[page.end() :])[0]
        else:
            keys = self.keys
        return {key.replace("_", "").replace(" ", "") for key in keys}

    @cached_property
    def keys(self) -> set[str]:
        """Unlike `first_keys`, these may take megabytes to find."""
        return self.first_keys if self._has_all_keys else _scan(self.span.read(0, LONG_HEAD_BYTES))[0]


class Format(NamedTuple):
    """One trace format. Each module of `formats/` has one, as `FORMAT`."""

    name: str
    recognise: Callable[[FileHead], bool]
    read: Callable[[list[Span], Reading], Traces]  # all the files of a source that it has recognised
    agent_log: bool = False  # it is looked for in subfolders too, and is read together with other agents' logs


def _scan(data: bytes) -> tuple[set[str], bool]:
    """The first object's keys, and whether it ended. It is not parsed, since it may be large, cut short or broken."""
    keys, depth = set[str](), 0
    for token in _TOKEN.finditer(data):
        if token[3] == b"{":
            depth += 1
        elif token[3] == b"}":
            depth -= 1
            if not depth:
                return keys, True
        elif token[2] and depth == 1:
            keys.add(token[1].decode(errors="replace").strip().lower())
    return keys, False
