"""Reading the fields of a trace file's rows, with the place named when one is wrong."""

import math
import re
import struct
from datetime import UTC, datetime
from typing import Any

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.prefixes import Ids

MAX_TIME_S = 1e10


def fields_of(raw: Any, place: str) -> Json:
    if not isinstance(raw, dict):
        raise InputError(f"{place}: expected a JSON object, found {type(raw).__name__}")
    return {key.strip().lower(): value for key, value in raw.items()}


def count(entry: Json, key: str, place: str, default: int | None = None, low: int = 0) -> int:
    _refuse_two_readings(entry.get(key), ".,", key, place)
    value = amount(entry, key, place, default)
    if value != int(value) or not low <= value <= MAX_TOKENS:
        raise InputError(f"{place}: '{key}' must be a whole number from {low} to {MAX_TOKENS:,}, not {value:g}")
    return int(value)


def _refuse_two_readings(value: Any, marks: str, key: str, place: str) -> None:
    if isinstance(value, str) and re.fullmatch(rf"\s*[1-9]\d{{0,2}}[{marks}]\d{{3}}\s*", value):
        raise InputError(f"{place}: '{key}' is {value!r}, which may have decimals or thousands; write a plain number")


def amount(entry: Json, key: str, place: str, default: float | None = None) -> float:
    value = entry.get(key)
    if value is None:
        if default is None:
            raise InputError(f"{place}: '{key}' is missing")
        return default
    try:
        if not isinstance(value, bool) and math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{place}: '{key}' must be a number, not {value!r:.40}")


def timestamp(entry: Json, place: str) -> float | datetime:
    """A number in a unit that is yet to be found, or a date."""
    value = entry.get("timestamp")
    if not isinstance(value, str):
        return amount(entry, "timestamp", place)
    if re.fullmatch(r"-?[\d.,]+(e[-+]?\d+)?", value.strip(), re.IGNORECASE):
        _refuse_two_readings(value, ",", "timestamp", place)
        return amount({"timestamp": value.replace(",", ".")}, "timestamp", place)
    try:
        moment = datetime.fromisoformat(value.strip().replace("/", "-"))
    except ValueError:
        raise InputError(f"{place}: the timestamp {value!r:.40} is not a number or YYYY-MM-DD HH:MM:SS") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def block_ids(entry: Json, place: str) -> Ids:
    if (ids := entry.get("hash_ids")) is None:
        return np.empty(0, np.int64)
    if isinstance(ids, np.ndarray):
        return ids
    if isinstance(ids, list):
        for code in "qQ":  # hashes may be unsigned
            try:
                return np.frombuffer(struct.Struct(f"{len(ids)}{code}").pack(*ids), np.int64)
            except struct.error:
                continue
        if all(re.fullmatch(r"-?\d{1,15}(\.0)?", str(each)) for each in ids):  # as a spreadsheet leaves them
            return np.array(ids, float).astype(np.int64)
    raise InputError(f"{place}: 'hash_ids' must be a list of 64-bit whole numbers")


def output_tokens(stated: int, place: str, reading: Reading) -> int:
    if not stated:
        reading.counter("row(s) with no output ask for one token", place)
    return max(1, stated)


def part(value: Any) -> Json:
    """An object with its keys in lower case; empty if this is anything else."""
    return fields_of(value, "") if isinstance(value, dict) else {}
