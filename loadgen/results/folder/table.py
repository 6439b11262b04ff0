"""Records as columns, for statistics over a million of them."""

import contextlib
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from loadgen.base.clock import NS_PER_S
from loadgen.base.model import Json, Record, outcome
from loadgen.plan.shape import LoadShape

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def _fields_of(*kinds: type) -> tuple[str, ...]:
    """The fields of `Record` whose values, None apart, are all of these types."""

    def types(hint: Any) -> set[type]:
        if get_origin(hint) is Literal:
            return set(map(type, get_args(hint)))
        if get_origin(hint) in (Union, UnionType):
            return {kind for member in get_args(hint) for kind in types(member)}
        return {hint}

    return tuple(name for name, hint in get_type_hints(Record).items() if types(hint) - {NoneType} <= set(kinds))


_DEFAULTS = {each.name: each.default for each in fields(Record) if each.default is not MISSING}
"""A record that was stored before one of these fields existed reads as its default."""
STAMPS = tuple(name for name in _fields_of(int) if name.endswith("_ns") and name not in _DEFAULTS)
"""The times that every record has. Their columns drop the `_ns`. Any other `_ns` field is a plain number."""
NUMBERS = tuple(name for name in _fields_of(int, float, bool) if name not in STAMPS)
LABELS = _fields_of(str)
_KEYS = (*STAMPS, *NUMBERS, *LABELS, "error")
_FIELDS = [(key, Any, _DEFAULTS[key]) if key in _DEFAULTS else key for key in _KEYS]
_ROWS = msgspec.json.Decoder(msgspec.defstruct("Row", _FIELDS, kw_only=True, gc=False))  # twice as fast as dicts


@dataclass
class Table:
    """Records as columns. Times are seconds from `origin_ns`, and an unknown is NaN.

    A column of text holds positions in its list of `labels`, where None is the empty text. A record's error gives
    the columns `error`, `message` and `outcome`. The column `start` is the moment from which latency counts.
    """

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
        matches = np.array([each == label for each in self.labels[name]], bool)
        return matches.take(self.columns[name].astype(int))

    def texts(self, name: str) -> list[str]:
        return [self.labels[name][code] for code in self.columns[name].astype(int).tolist()]

    def seconds(self, stamp_ns: int) -> float:
        return (stamp_ns - self.origin_ns) / NS_PER_S


def _rows(block: bytes) -> tuple[list[Any], int]:
    """The whole records, and the number of damaged lines. Raises ValueError if a record lacks a field."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
        return _ROWS.decode_lines(block), 0
    rows, lines = [], list(filter(bytes.strip, block.split(b"\n")))
    for line in lines:
        try:
            rows.append(_ROWS.decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if json_object(line) is not None:  # the line is whole, so it is the record that is wrong
                raise ValueError(error) from None
    return rows, len(lines) - len(rows)


def json_object(line: bytes) -> Json | None:
    """None if the line is damaged."""
    try:
        item = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    return item if isinstance(item, dict) else None


def tabulate(blocks: Iterable[bytes], origin_ns: int, shape: LoadShape) -> tuple[Table, int]:
    """From blocks of whole lines. Also gives the number of damaged lines."""
    codes: dict[str, dict[str | None, int]] = {name: {} for name in (*LABELS, "error", "message")}
    parts: dict[str, list[Floats]] = {name: [np.empty(0)] for name in (*STAMPS, *NUMBERS, *codes)}
    damaged = 0
    for batch, broken in map(_rows, blocks):
        damaged += broken
        if not batch:
            continue
        values: dict[str, Any] = dict(zip(_KEYS, zip(*map(msgspec.structs.astuple, batch), strict=True), strict=True))
        errors = values["error"]
        values["error"] = [error["kind"] if error else None for error in errors]
        values["message"] = [error["message"] if error else None for error in errors]
        for name in STAMPS:
            since_origin = [None if ns is None else ns - origin_ns for ns in values[name]]
            parts[name].append(np.array(since_origin, float) / NS_PER_S)
        for name in NUMBERS:
            parts[name].append(np.array(values[name], float))
        for name, known in codes.items():
            for label in dict.fromkeys(values[name]):
                known.setdefault(label, len(known))
            parts[name].append(np.fromiter(map(known.__getitem__, values[name]), float, len(batch)))
    columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    for name in STAMPS:
        columns[name.removesuffix("_ns")] = columns.pop(name)
    columns["start"] = columns["due" if shape.latency_from == "due" else "sent"]
    labels = {name: [label or "" for label in known] for name, known in codes.items()}
    columns["outcome"], labels["outcome"] = columns["error"], [outcome(kind) for kind in codes["error"]]
    return Table(origin_ns, columns, labels), damaged
