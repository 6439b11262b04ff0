"""Parsing a WEKA trace quickly. Nearly all of it is lists of ids, and each repeats an earlier one but for its end."""

import contextlib
import re
import struct
from typing import Any

import numpy as np
import orjson

from loadgen.workload.sessions.prefixes import Ids

_OPENING = re.compile(rb'"hash_ids"\s*:\s*\[')
ALIKE_BYTES = 64  # A list is held against the latest one that begins with the same bytes.


def parse_with_id_arrays(data: bytes) -> Any:
    """The trace's JSON with each `hash_ids` as an array. None if it is not that plain, and needs a full parse."""
    with contextlib.suppress(ValueError, struct.error, TypeError, KeyError, IndexError, AttributeError):
        rest, lists = _take_lists(data)
        top = orjson.loads(rest)
        for request in top["requests"]:
            for entry in request, *request.get("requests", ()):
                if "hash_ids" in entry:
                    entry["hash_ids"] = lists.pop(entry["hash_ids"][0])
        return None if lists else top
    return None


def _take_lists(data: bytes) -> tuple[bytes, dict[int, Ids]]:
    """The text with each list's number in place of its ids, and the ids by that number."""
    rest, at = [], 0
    lists: dict[int, Ids] = {}
    latest: dict[bytes, tuple[bytes, Ids]] = {}
    while opening := _OPENING.search(data, at):
        rest += [data[at : opening.end()], b"%d" % len(lists)]
        at = data.index(b"]", opening.end())
        text = data[opening.end() : at]
        key = text[:ALIKE_BYTES]
        lists[len(lists)] = ids = _ids_after(*latest[key], text) if key in latest else _ids(text)
        latest[key] = text, ids
    return b"".join([*rest, data[at:]]), lists


def _ids_after(earlier: bytes, earlier_ids: Ids, text: bytes) -> Ids:
    """Only what follows the last comma that both lists have is parsed."""
    size = min(len(earlier), len(text))
    differs = np.frombuffer(earlier, np.uint8, size) != np.frombuffer(text, np.uint8, size)
    if not size or (comma := text.rfind(b",", 0, differs.argmax() if differs.any() else size)) < 0:
        return _ids(text)
    if not len(tail := _ids(text[comma + 1 :])):
        raise ValueError("the list ends in a comma")
    return np.concatenate([earlier_ids[: len(earlier_ids) - earlier.count(b",", comma)], tail])


def _ids(text: bytes) -> Ids:
    numbers = orjson.loads(b"[%s]" % text)
    return np.frombuffer(struct.Struct(f"{len(numbers)}q").pack(*numbers), np.int64)
