"""AIPerf's multi-turn and DAG rows: a conversation a row, whose turns may fork or spawn other rows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json, Message, Ref, Stream
from loadgen.workload.formats.mooncake import OUTPUT_KEYS
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.chat_text import as_later_text, count_unread, read_chat, with_one_system_message
from loadgen.workload.parsing.documents import objects
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.times import SECONDS_IN
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.branches import Branch, BranchedSessions, TextRequest
from loadgen.workload.sessions.messages import filler_id
from loadgen.workload.sessions.text import UNANSWERED_TOKENS, Said
from loadgen.workload.sessions.traces import MAX_REQUESTS

MAX_DEPTH = 64
ADDS_TO_HISTORY = {"deltas_without_responses": True, "message_array_with_responses": False}
Prompt = list[Said | Message]


class _Child(NamedTuple):
    name: str
    inherits: bool
    join_at: int | None = None


class _Step(NamedTuple):
    chat: list[Said]
    output_tokens: int
    delay_s: float
    children: list[_Child]


class _Row(NamedTuple):
    line: int
    place: str
    name: str
    steps: list[_Step]
    appends: bool
    early: list[str]  # children that start with its first turn

    def child_names(self) -> list[str]:
        return [*self.early, *(child.name for step in self.steps for child in step.children)]


def recognise(head: FileHead) -> bool:
    return bool(head.keys & {"turns", "orchestrator"})


def read(files: list[Span], reading: Reading) -> BranchedSessions:
    reading.consulted.add("time_unit")
    unit = reading.options.time_unit or "ms"
    reading.facts += ["AIPerf's multi-turn or DAG rows", f"delays in {unit}"]
    rows: dict[str, _Row] = {}
    for line, (entry, place) in enumerate(objects(files)):
        row = _row(line, entry, place, SECONDS_IN[unit], reading)
        if (first := rows.setdefault(row.name, row)) is not row:
            reading.counter("row(s) repeat a 'session_id', and continue that session", place)
            first.steps.extend(row.steps)
    for row in rows.values():
        if missing := [name for name in row.child_names() if name not in rows]:
            raise InputError(f"{row.place}: no row has the 'session_id' {missing[0]!r:.40}")
    children = {name for row in rows.values() for name in row.child_names()}
    trees = [_Tree(rows, row) for name, row in rows.items() if name not in children]
    reached = {name for tree in trees for name in tree.names}
    if ring := [row for name, row in rows.items() if name not in reached]:
        raise InputError(f"{ring[0].place}: its forks and spawns form a ring")
    return BranchedSessions([tree.branches for tree in trees])


@dataclass
class _Tree:
    """The streams of one root. Only a root turn can spawn a stream, so a deeper child also waits for its parent."""

    rows: dict[str, _Row]
    root: _Row
    branches: list[Branch] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    requests: int = 0

    def __post_init__(self) -> None:
        self._add(self.root, Stream(self.root.name, ()), [], 0.0, (), 0)

    def _add(self, row: _Row, stream: Stream, history: Prompt, t: float, after: tuple[Ref, ...], depth: int) -> Ref:
        """Add the row and all that it starts. Gives its last turn."""
        self.requests += len(row.steps)
        if depth > MAX_DEPTH or self.requests > MAX_REQUESTS:
            limit = f"{MAX_DEPTH} levels or {MAX_REQUESTS:,} requests"
            raise InputError(f"{row.place}: its forks and spawns form a ring, or pass the limit of {limit}")
        index, branch = len(self.branches), Branch(stream)
        self.branches.append(branch)
        self.names.add(row.name)
        for name in row.early:
            self._add(self.rows[name], self._stream(name, stream, 0, t, t, True), [], t, after, depth + 1)
        waits = {0: after}
        for k, step in enumerate(row.steps):
            awaited = waits.get(k, ())
            t = max([t + step.delay_s if k else t, *(self.branches[i].requests[n].t for i, n in awaited)])
            prompt = _continued(history if row.appends else [], step.chat)
            delay_s = step.delay_s if k else None
            branch.requests.append(TextRequest((row.line, k), t, delay_s, prompt, step.output_tokens, awaited))
            history = [*prompt, Message("assistant", filler=step.output_tokens, filler_id=filler_id(row.name, k))]
            for name, inherits, join_at in step.children:
                start = t + self.rows[name].steps[0].delay_s
                child = self._stream(name, stream, k, t, start, False)
                last = self._add(self.rows[name], child, history if inherits else [], start, ((index, k),), depth + 1)
                if join_at is not None:
                    waits[join_at] = (*waits.get(join_at, ()), last)
        return index, len(row.steps) - 1

    def _stream(self, name: str, parent: Stream, k: int, now: float, start: float, overlaps: bool) -> Stream:
        label = f"{self.root.name}::sa:{name}"
        if name in self.names:
            label += f"@{len(self.branches)}"
        if parent.spawned_by is None:
            return Stream(label, (), k, None, now, start - now, overlaps)
        return parent._replace(id=label, offset_s=start - parent.group_t)


def _continued(history: Prompt, chat: list[Said]) -> Prompt:
    if not history:
        return [*with_one_system_message(chat)]
    return [*history, *as_later_text(chat)]


def _row(line: int, entry: Json, place: str, unit_s: float, reading: Reading) -> _Row:
    if entry.get("orchestrator"):
        raise InputError(f"{place}: an 'orchestrator' row, which sends no request itself, cannot be played")
    mode = str(entry.get("context_mode") or "deltas_without_responses").lower()
    if mode not in ADDS_TO_HISTORY:
        raise InputError(f"{place}: 'context_mode' must be {' or '.join(ADDS_TO_HISTORY)}")
    if not (listed := _list(entry, "turns", place)):
        raise InputError(f"{place}: 'turns' is missing or empty")
    count_unread(entry, ("turns",), place, reading)
    steps: list[_Step] = []
    last: Json = {}
    for k, raw in enumerate(listed):
        where = f"{place}: turns[{k}]"
        turn = {"text": raw} if isinstance(raw, str) else fields.fields_of(raw, where)
        chat = _chat(turn, last.get("tools") if ADDS_TO_HISTORY[mode] else None, where, reading)
        delay_s = _delay(turn, last, where, reading) * unit_s
        steps.append(_Step(chat, _output(turn, where, reading), delay_s, _children(turn, k, len(listed), where)))
        last = {"tools": last.get("tools")} | turn
    name = f"row_{line}" if entry.get("session_id") in (None, "") else str(entry["session_id"])
    early = [str(each) for each in _list(entry, "pre_session_spawns", place)]
    return _Row(line, place, name, steps, ADDS_TO_HISTORY[mode], early)


def _list(entry: Json, key: str, place: str) -> list[Any]:
    if not isinstance(value := entry.get(key) or [], list):
        raise InputError(f"{place}: '{key}' must be a list")
    return value


def _chat(turn: Json, known_tools: Any, place: str, reading: Reading) -> list[Said]:
    count_unread(turn, ("messages", "text", "texts", "tools", "extra"), place, reading)
    if turn.get("extra"):
        reading.counter("turn(s) have 'extra' fields, which are not sent", place)
    messages = turn.get("messages")
    if messages is None and (text := turn.get("text") or turn.get("texts")):
        messages = [{"role": turn.get("role") or "user", "content": text}]
    if not messages:
        raise InputError(f"{place}: has no 'messages' or 'text'")
    tools = None if turn.get("tools") == known_tools else turn.get("tools")
    return read_chat({"messages": messages, "tools": tools}, place, reading)


def _output(turn: Json, place: str, reading: Reading) -> int:
    if key := next((key for key in OUTPUT_KEYS if turn.get(key) is not None), None):
        return fields.output_tokens(fields.count(turn, key, place), place, reading)
    reading.counter(f"turn(s) with no 'max_tokens' or 'output_length' ask for {UNANSWERED_TOKENS} tokens", place)
    return UNANSWERED_TOKENS


def _delay(turn: Json, last: Json, place: str, reading: Reading) -> float:
    delay = fields.amount(turn, "delay", place, 0.0)
    if turn.get("delay") is None and turn.get("timestamp") is not None:
        stamp = fields.amount(turn, "timestamp", place)
        if last.get("timestamp") is not None:
            delay = max(0.0, stamp - fields.amount(last, "timestamp", place))
        elif stamp:
            reading.counter("'timestamp'(s) that follow no other are not used: sessions play on lanes", place)
    if not 0 <= delay <= fields.MAX_TIME_S:
        raise InputError(f"{place}: the delay must be from 0 to {fields.MAX_TIME_S:g}, not {delay:g}")
    return delay


def _children(turn: Json, k: int, turn_count: int, place: str) -> list[_Child]:
    """A fork inherits the history, and nothing waits for it. A spawn starts afresh, and a later turn waits for it."""
    children = []
    for fork in _list(turn, "forks", place):
        children.append(
            _Child(str(fields.fields_of(fork, place).get("child") if isinstance(fork, dict) else fork), True)
        )
    for spawn in _list(turn, "spawns", place):
        group = fields.fields_of(spawn, place) if isinstance(spawn, dict) else {"children": [spawn]}
        join_at = fields.count(group, "join_at", place, default=k + 1)
        if group.get("join_at") is not None and not k < join_at < turn_count:
            raise InputError(f"{place}: 'join_at' must be a later turn of this row, not {join_at}")
        children += [_Child(str(name), False, join_at) for name in _list(group, "children", place)]
    return children


FORMAT = Format("AIPerf", recognise, read)
