"""Telling a file's format by the keys of its first object. Keys of nested objects do not count."""

import re
from collections.abc import Iterator
from typing import Literal, get_args

from loadgen.base.files import MB
from loadgen.workload.formats import csv_logs
from loadgen.workload.parsing.sources import Span

Kind = Literal["weka", "rows", "table", "conversations", "dag", "tracelab", "otel", "claude", "codex"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # of several in a folder, the first is read
AGENT_LOGS: tuple[Kind, ...] = ("claude", "codex")  # these are read together, and from subfolders too
HEAD_BYTES, LONG_HEAD_BYTES = 16 * 1024, 16 * MB
WEKA_KEYS = {"requests", "hash_id_scope"}
CLAUDE_KEYS = {"parentuuid", "leafuuid", "sessionid", "snapshot"}
OTEL_KEYS = {"spans", "resourcespans", "resource_spans", "batches", "span_id", "spanid", "attributes"}
_HEADING = re.compile(rb"(#.*\n|=====.*\n|\s)++\{")  # as above the indented records of TraceLab's example logs
_TOKEN = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?(\s*:)?|([{}])', re.DOTALL)  # a string, perhaps a key; or a brace


def kind_of(span: Span) -> Kind | None:
    head = span.read(0, HEAD_BYTES)
    if head.lstrip()[:1] not in (b"{", b"["):
        if _HEADING.match(head):
            return _log_kind(set(_first_keys(head)))
        return "table" if csv_logs.is_table(head, span.name) else None
    if not WEKA_KEYS.isdisjoint(_first_keys(head)):
        return "weka"
    keys = set(_first_keys(span.read(0, LONG_HEAD_BYTES)))
    if keys & {"input_length", "text_input"} or ("payload" in keys and "type" not in keys):
        return "rows"
    if keys & {"conversations", "messages"}:
        return "conversations"
    if keys & {*WEKA_KEYS, "block_size"}:
        return "weka"
    if keys & {"turns", "orchestrator"}:
        return "dag"
    return _log_kind(keys) or ("otel" if keys & OTEL_KEYS else None)


def _log_kind(keys: set[str]) -> Kind | None:
    if keys & {"prefix_tokens", "newly_append_tokens"}:
        return "tracelab"
    if "type" in keys and keys & CLAUDE_KEYS:
        return "claude"
    return "codex" if keys >= {"type", "payload"} else None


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
