"""The WEKA trace format: checking one trace's JSON, and reading it into the model."""

import contextlib
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.model import Json, LoggedCounts, Trace
from loadgen.workload.parsing.blocks import BlockFit, block_size
from loadgen.workload.parsing.documents import find_documents, parse
from loadgen.workload.parsing.fields import MAX_TIME_S, amount, block_ids, count, fields_of, part
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.id_lists import parse_with_id_arrays
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.chains import SLACK_S, RecordedCall
from loadgen.workload.sessions.streams import Subagent, assemble
from loadgen.workload.sessions.text import Count
from loadgen.workload.sessions.traces import MAX_REQUESTS, Traces
from loadgen.workload.sessions.weka_json import OWN_KEY, SIDE_CALLS

USUAL_BLOCK = 64
KEYS = {"requests", "hash_id_scope"}
OTHERS_KEYS = {"input_length", "text_input", "payload", "conversations", "messages"}  # rows may state a block size too
_LENGTH = re.compile(rb'"(in|out)"\s*:\s*(\d{1,12})\s*[,}]')


def recognise(head: FileHead) -> bool:
    return bool(head.first_keys & KEYS) or (bool(head.keys & {*KEYS, "block_size"}) and not head.keys & OTHERS_KEYS)


def read(files: list[Span], reading: Reading) -> "WekaTraces":
    documents = find_documents(files)
    reading.facts.append("WEKA sessions")
    size = reading.options.block_size or USUAL_BLOCK
    with contextlib.suppress(InputError):  # a broken trace is named when it is loaded
        first = _parse_quickly(documents[0])
        reading.has_logged_counts = OWN_KEY in part(part(first).get("totals"))
        size = _check_block_size(first, documents[0].place, reading)
    return WekaTraces(documents, size)


@dataclass
class WekaTraces(Traces):
    """Traces that stay in their files until they are loaded."""

    documents: list[Span]
    unstated_block_size: int

    def __len__(self) -> int:
        return len(self.documents)

    def trace(self, position: int, _: Count) -> Trace:
        document = self.documents[position]
        return read_trace(_parse_quickly(document), document.place, self.unstated_block_size)

    def peak(self, position: int) -> int:
        return _peak_tokens(self.documents[position].read()) or super().peak(position)

    def weka(self, position: int) -> Json:
        document = self.documents[position]
        top: Json = parse(document)
        if fields_of(top, document.place).get("block_size") is None and self.unstated_block_size != USUAL_BLOCK:
            top["block_size"] = self.unstated_block_size
        return top


def _parse_quickly(document: Span) -> Any:
    return parse_with_id_arrays(document.read()) or parse(document)


def _peak_tokens(data: bytes) -> int | None:
    """The largest input plus output, by a scan of the bytes; None if they are too odd to scan."""
    found = _LENGTH.findall(data)
    inputs, outputs = ([int(n) for key, n in found if key == wanted] for wanted in (b"in", b"out"))
    if not inputs or len(inputs) != len(outputs):
        return None
    return max(n + max(1, out) for n, out in zip(inputs, outputs, strict=True))


def _check_block_size(raw: Any, place: str, reading: Reading) -> int:
    """The block size of traces that state none, from this one. A size that it states is held against its ids."""
    top = fields_of(raw, place)
    entries = [fields_of(item, place) for item in _requests(top, place)]
    calls = [
        entry for entry in entries if not _is_subagent(entry) and isinstance(entry.get("hash_ids"), list | np.ndarray)
    ]
    lengths, id_counts = [count(call, "in", place) for call in calls], [len(call["hash_ids"]) for call in calls]
    if top.get("block_size") is None:
        return block_size(lengths, id_counts, USUAL_BLOCK, reading)
    stated = count(top, "block_size", place, low=1)
    reading.facts.append(f"blocks of {stated} tokens")
    fit = BlockFit(lengths, id_counts)
    if fit.misfits(stated) > fit.count / 2 and (sizes := fit.best_sizes()):
        reading.notes.append(f"{place}: 'block_size' is {stated}, but the hash ids fit blocks of {sizes[0]} tokens")
    return reading.options.block_size or USUAL_BLOCK


def read_trace(raw: Any, place: str, unstated_block_size: int = USUAL_BLOCK) -> Trace:
    top = fields_of(raw, place)
    name = top.get("id")
    if isinstance(name, bool) or not isinstance(name, str | int) or name == "":
        raise InputError(f"{place}: not a WEKA trace: 'id' is missing")
    scope = str(top.get("hash_id_scope") or "local").lower()
    if scope not in ("local", "global"):
        raise InputError(f"{place}: 'hash_id_scope' must be local or global")
    calls, subagents = [], []
    for position, item in enumerate(_requests(top, place)):
        where = f"{place}: requests[{position}]"
        entry = fields_of(item, where)
        if _is_subagent(entry):
            subagents.append(_subagent(entry, position, where))
        else:
            calls.append(_call(entry, (position,), where))
    if not calls:
        raise InputError(f"{place}: 'requests' holds no request outside a subagent")
    size = count(top, "block_size", place, default=unstated_block_size, low=1)
    subagents, shared_ids = _named_apart(subagents), scope != "local"
    if not (own := part(part(top.get("totals")).get(OWN_KEY))):
        subagents = [agent._replace(side=False) for agent in subagents]
        return assemble(str(name), size, _system_tokens(top, place), calls, subagents, shared_ids)
    system_tokens = _system_tokens(top, place)
    if _add_own_counts(own.get("requests"), [*calls, *(call for agent in subagents for call in agent.calls)], place):
        system_tokens, subagents = 0, [agent._replace(system_tokens=0) for agent in subagents]  # each call has its own
    return assemble(str(name), size, system_tokens, calls, subagents, shared_ids, bool(own.get("mixed")), exact=True)


def _add_own_counts(rows: Any, calls: list[RecordedCall], place: str) -> bool:
    """What the log counted, and the size of the system message. False if requests were since added or removed."""
    if not isinstance(rows, list) or len(rows) != len(calls):
        return False
    place, names = f"{place}: totals.{OWN_KEY}", LoggedCounts._fields
    for call, row in zip(sorted(calls, key=lambda call: call.at), rows, strict=True):
        entry = dict(zip((*names, "system_tokens"), row if isinstance(row, list) else (), strict=False))
        call.logged = LoggedCounts(*(None if entry.get(key) is None else count(entry, key, place) for key in names))
        call.system_tokens = count(entry, "system_tokens", place, default=0)
    return True


def _requests(entry: Json, place: str) -> list[Any]:
    requests = entry.get("requests")
    if not isinstance(requests, list):
        raise InputError(f"{place}: 'requests' must be a list")
    if len(requests) > MAX_REQUESTS:
        raise InputError(f"{place}: over the limit of {MAX_REQUESTS:,} requests in a trace")
    return requests


def _is_subagent(entry: Json) -> bool:
    return str(entry.get("type")).strip().lower() == "subagent"


def _system_tokens(entry: Json, place: str) -> int:
    return count(entry, "tool_tokens", place, default=0) + count(entry, "system_tokens", place, default=0)


def _time(entry: Json, place: str) -> float:
    if abs(t := amount(entry, "t", place)) > MAX_TIME_S:
        raise InputError(f"{place}: 't' must be in seconds, and {t:g} is too large")
    return t


def _duration(entry: Json, key: str, place: str) -> float:
    value = entry.get(key)
    if isinstance(value, float) and not math.isfinite(value):
        return 0.0
    return max(-MAX_TIME_S, min(MAX_TIME_S, amount(entry, key, place, 0.0)))


def _call(entry: Json, at: tuple[int, ...], place: str) -> RecordedCall:
    if str(entry.get("type", "n")).strip().lower() not in ("n", "s"):
        cause = "subagents nest only one level deep" if _is_subagent(entry) else "'type' must be n, s or subagent"
        raise InputError(f"{place}: {cause}")
    t, api_time = _time(entry, place), _duration(entry, "api_time", place)
    lengths = count(entry, "in", place), count(entry, "out", place)
    return RecordedCall(at, t, api_time, str(entry.get("model")).strip().lower(), *lengths, block_ids(entry, place))


def _subagent(entry: Json, position: int, place: str) -> Subagent:
    t = _time(entry, place)
    calls = []
    for index, item in enumerate(_requests(entry, place)):
        where = f"{place}.requests[{index}]"
        call = _call(fields_of(item, where), (position, index), where)
        if call.t + SLACK_S < t:  # older captures count from the marker
            call.t += t
        calls.append(call)
    if entry.get("duration_ms") is None:
        end = max((call.end for call in calls), default=t)
    else:
        end = t + max(0.0, _duration(entry, "duration_ms", place) / 1000)
    name, side = str(entry.get("agent_id", position)), entry.get("subagent_type") == SIDE_CALLS
    return Subagent(position, name, t, end, _system_tokens(entry, place), calls, side)


def _named_apart(subagents: list[Subagent]) -> list[Subagent]:
    """Records tell streams apart by name, so a repeated agent id gets its position added."""
    first = {agent.name: agent.position for agent in reversed(subagents)}
    return [a if first[a.name] == a.position else a._replace(name=f"{a.name}@{a.position}") for a in subagents]


FORMAT = Format("WEKA", recognise, read)
