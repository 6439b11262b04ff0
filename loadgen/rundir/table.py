"""Records as columns, for statistics over a million of them."""

import contextlib
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from loadgen.clock import NS_PER_S
from loadgen.model import Record, outcome

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
TIMES = ("due", "sent", "first_token", "last_token", "end")
NUMBERS = (
    *("shard", "lane", "generation", "turn", "connect_ns", "held_ns", "resent", "coarse", "chunks"),
    *("planned_input_tokens", "planned_output_tokens", "input_tokens", "output_tokens", "cached_tokens"),
    *("block_size", "hit_blocks", "total_blocks", "framed_blocks", "reusable_blocks"),
    *("silent_chunks", "silent_head_ns", "silent_tail_ns", "hidden_tokens", "system_tokens"),
)
LABELS = ("phase", "session", "trace", "stream")
KEYS = (*(f"{name}_ns" for name in TIMES), *NUMBERS, *LABELS, "error")
_DEFAULTS = {each.name: each.default for each in fields(Record) if each.default is not MISSING}
_FIELDS = [(key, Any, _DEFAULTS[key]) if key in _DEFAULTS else key for key in KEYS]
_ROWS = msgspec.json.Decoder(msgspec.defstruct("Row", _FIELDS, kw_only=True, gc=False))  # twice as fast as dicts


@dataclass
class Table:
    """Records as columns. Times are seconds from `origin_ns`, an unknown is NaN, and a label is a number."""

    origin_ns: int
    columns: dict[str, Floats]
    labels: dict[str, list[str]]

    def __len__(self) -> int:
        return len(self.columns["sent"])

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    def where(self, mask: Mask | NDArray[np.intp]) -> "Table":
        return Table(self.origin_ns, {name: column[mask] for name, column in self.columns.items()}, self.labels)

    def has(self, name: str, label: str) -> Mask:
        return np.isin(self.columns[name], [i for i, each in enumerate(self.labels[name]) if each == label])

    def texts(self, name: str) -> list[str]:
        return [self.labels[name][code] for code in self.columns[name].astype(int).tolist()]

    def seconds(self, stamp_ns: int) -> float:
        return (stamp_ns - self.origin_ns) / NS_PER_S


def _rows(block: bytes) -> tuple[list[Any], int]:
    """The whole records, and the number of lines that are not JSON. Raises ValueError if a record lacks a field."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
        return _ROWS.decode_lines(block), 0
    rows, lines = [], list(filter(bytes.strip, block.split(b"\n")))
    for line in lines:
        try:
            rows.append(_ROWS.decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if "missing required field" in str(error):
                raise ValueError(error) from None
    return rows, len(lines) - len(rows)


def tabulate(blocks: Iterable[bytes], origin_ns: int) -> tuple[Table, int]:
    """From blocks of whole lines. Also gives the number of damaged lines."""
    codes: dict[str, dict[str, int]] = {name: {} for name in (*LABELS, "error", "message")}
    parts: dict[str, list[Floats]] = {name: [np.empty(0)] for name in (*TIMES, *NUMBERS, *codes)}
    damaged = 0
    for batch, broken in map(_rows, blocks):
        damaged += broken
        if not batch:
            continue
        column: dict[str, Any] = dict(zip(KEYS, zip(*map(msgspec.structs.astuple, batch), strict=True), strict=True))
        errors = column["error"]
        column["error"], column["message"] = ([e[key] if e else "" for e in errors] for key in ("kind", "message"))
        for name in TIMES:
            stamps = [None if ns is None else ns - origin_ns for ns in column[f"{name}_ns"]]
            parts[name].append(np.array(stamps, float) / NS_PER_S)
        for name in NUMBERS:
            parts[name].append(np.array(column[name], float))
        for name, known in codes.items():
            for label in dict.fromkeys(column[name]):
                known.setdefault(label, len(known))
            parts[name].append(np.fromiter(map(known.__getitem__, column[name]), float, len(batch)))
    columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    labels = {name: list(known) for name, known in codes.items()}
    columns["outcome"], labels["outcome"] = columns["error"], [outcome(kind or None) for kind in labels["error"]]
    return Table(origin_ns, columns, labels), damaged
