"""Telling a file's format by the keys of its first object. Keys of nested objects do not count."""

import re
from collections.abc import Iterator
from typing import Literal

from loadgen.files import MB
from loadgen.workload import tables
from loadgen.workload.sources import Span

Kind = Literal["weka", "rows", "table", "conversations"]
KINDS: tuple[Kind, ...] = ("weka", "rows", "table", "conversations")  # of several in a folder, the first is read
HEAD_BYTES, LONG_HEAD_BYTES = 16 * 1024, 16 * MB
WEKA_KEYS = {"requests", "hash_id_scope"}
UNREAD_FORMATS = {
    "a Claude Code session log": {"parentuuid", "leafuuid", "sessionid", "snapshot"},
    "TraceLab rounds": {"prefix_tokens", "newly_append_tokens"},
    "OpenTelemetry spans": {"spans", "resourcespans", "span_id", "spanid"},
    "AIPerf's DAG or multi-turn rows": {"turns"},
    "a Codex session log": {"payload"},
}
_TOKEN = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?(\s*:)?|([{}])', re.DOTALL)  # a string, perhaps a key; or a brace


def kind_of(span: Span) -> Kind | None:
    head = span.read(0, HEAD_BYTES)
    if head.lstrip()[:1] not in (b"{", b"["):
        return "table" if tables.is_table(head, span.name) else None
    if not WEKA_KEYS.isdisjoint(_first_keys(head)):
        return "weka"
    keys = set(_first_keys(span.read(0, LONG_HEAD_BYTES)))
    if keys & {"input_length", "text_input"} or ("payload" in keys and "type" not in keys):
        return "rows"
    if keys & {"conversations", "messages"}:
        return "conversations"
    return "weka" if keys & {*WEKA_KEYS, "block_size"} else None


def unread_format(span: Span) -> str | None:
    """The name of a format that is known but has no reader."""
    head = span.read(0, LONG_HEAD_BYTES)
    keys = set(_first_keys(head)) if head.lstrip()[:1] in (b"{", b"[") else set()
    return next((name for name, its_keys in UNREAD_FORMATS.items() if keys & its_keys), None)


def _first_keys(data: bytes) -> Iterator[str]:
    """Found by a scan, since the object may be large, cut short or broken."""
    depth = 0
    for token in _TOKEN.finditer(data):
        if token[3] == b"{":
            depth += 1
        elif token[3] == b"}":
            depth -= 1
            if not depth:
                return
        elif token[2] and depth == 1:
            yield token[1].decode(errors="replace").strip().lower()
