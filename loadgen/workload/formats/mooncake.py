"""Logs with one request a row of JSON: Mooncake's, and those of Bailian, GuideLLM and AIPerf that share its keys."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.blocks import MOST, block_size, chained
from loadgen.workload.parsing.chat_text import ROLES, count_unread, read_chat, with_one_system_message
from loadgen.workload.parsing.documents import objects
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.sources import Span
from loadgen.workload.parsing.times import SECONDS_IN, stamps_in_seconds
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.arrivals import ArrivalLog, LogRow
from loadgen.workload.sessions.logged_rows import LoggedSessions, SessionRow
from loadgen.workload.sessions.prefixes import Ids
from loadgen.workload.sessions.text import BLOCK, UNANSWERED_TOKENS, Said

MOONCAKE_BLOCK, BAILIAN_BLOCK = 512, 16
SHORT_DELAY_MS = 30
OUTPUT_KEYS = ("output_length", "max_completion_tokens", "max_tokens")
REQUEST_KEYS = ("timestamp", "delay", "session_id", *OUTPUT_KEYS)


@dataclass(slots=True)
class _Row:
    line: int
    place: str
    session: str | None
    stamp: float | datetime | None
    delay: float | None
    input_tokens: int
    output_tokens: int
    ids: Ids
    block_size: int  # 0 unless the row states it
    chat: list[Said]
    has_history: bool  # its chat is the whole prompt
    bailian: bool
    t: float | None = None


def recognise(head: FileHead) -> bool:
    return bool(head.keys & {"input_length", "text_input"}) or ("payload" in head.keys and "type" not in head.keys)


def read(files: list[Span], reading: Reading) -> ArrivalLog | LoggedSessions:
    return read_rows(objects(files), reading)


def are_requests(documents: list[Json]) -> bool:
    """Whether documents with `messages` are one request each, and not conversations with a request for each reply."""
    if any("output_length" in top for top in documents):
        return True
    return any(key in top for top in documents for key in REQUEST_KEYS) and all(map(_awaits_reply, documents))


def _awaits_reply(top: Json) -> bool:
    messages = top.get("messages")
    if not (isinstance(messages, list) and messages and isinstance(messages[-1], dict)):
        return False
    return ROLES.get(str(messages[-1].get("role")).lower()) == "user"


def read_rows(documents: Iterable[tuple[Json, str]], reading: Reading) -> ArrivalLog | LoggedSessions:
    rows = [_row(line, entry, place, reading) for line, (entry, place) in enumerate(documents)]
    if odd := next((row for row in rows if row.bailian != rows[0].bailian), None):
        raise InputError(f"{odd.place}: Bailian's rows, which have 'chat_id', are mixed with others")
    reading.facts.append("Bailian rows" if rows[0].bailian else "Mooncake-style rows")
    _set_times(rows, reading)
    size = _block_size(rows, reading)
    by_session: dict[str | int, list[_Row]] = {}
    for row in rows:
        by_session.setdefault(row.line if row.session is None else row.session, []).append(row)
    groups = [_in_time_order(group) for group in by_session.values()]
    appends = _rows_append(groups, reading)
    for row, ids in zip(rows, chained([row.ids for row in rows], reading), strict=True):
        row.ids = ids
    if not appends and all(row.t is not None and row.delay is None and not row.chat for row in rows):
        reading.facts.append("each row an arrival")
        return ArrivalLog([LogRow(row.t or 0.0, row.input_tokens, row.output_tokens, row.ids) for row in rows], size)
    timed = _starts_are_timed(groups, reading)
    delay_unit = _delay_unit(rows, reading)
    sessions = [_session(group, appends, SECONDS_IN[delay_unit], reading) for group in groups]
    return LoggedSessions(sessions, size, timed)


def _row(line: int, entry: Json, place: str, reading: Reading) -> _Row:
    if "payload" in entry:  # a request's whole body
        payload = fields.fields_of(entry.pop("payload"), f"{place}: 'payload'")
        entry = payload | entry
        if "prompt" in payload:
            entry["text_input"] = entry.pop("prompt")
    chat, has_history = _text(entry, place, reading)
    output_key = next((key for key in OUTPUT_KEYS if entry.get(key) is not None), None)
    if chat and output_key is None:
        reading.counter(f"row(s) with no 'output_length' ask for {UNANSWERED_TOKENS} tokens", place)
        output = UNANSWERED_TOKENS
    else:
        output = fields.output_tokens(fields.count(entry, output_key or "output_length", place), place, reading)
    if entry.get("extra"):
        reading.counter("row(s) have 'extra' fields, which are not sent", place)
    delay = None if entry.get("delay") is None else fields.amount(entry, "delay", place)
    if delay is not None and not 0 <= delay <= fields.MAX_TIME_S:
        raise InputError(f"{place}: 'delay' must be from 0 to {fields.MAX_TIME_S:g}, not {delay:g}")
    return _Row(
        line=line,
        place=place,
        session=None if entry.get("session_id") in (None, "") else str(entry["session_id"]),
        stamp=None if entry.get("timestamp") is None else fields.timestamp(entry, place),
        delay=delay,
        input_tokens=0 if chat else fields.count(entry, "input_length", place),
        output_tokens=output,
        ids=fields.block_ids({} if chat else entry, place),
        block_size=fields.count(entry, "block_size", place, default=0),
        chat=chat,
        has_history=has_history,
        bailian="chat_id" in entry,
    )


def _text(entry: Json, place: str, reading: Reading) -> tuple[list[Said], bool]:
    """The row's real text, if it has any, and whether that is the whole prompt."""
    if entry.get("messages") is not None or entry.get("conversations") is not None:
        if not (chat := with_one_system_message(read_chat(entry, place, reading))):
            raise InputError(f"{place}: 'messages' is empty")
        return chat, True
    count_unread(entry, ("text_input", "hash_ids"), place, reading)
    if (text := entry.get("text_input")) is None:
        return [], False
    if not isinstance(text, str):
        raise InputError(f"{place}: the prompt must be a string")
    return [Said("user", text)], False


def _set_times(rows: list[_Row], reading: Reading) -> None:
    if not (stamps := [row.stamp for row in rows if row.stamp is not None]):
        return
    usual = None  # GuideLLM's rows have only the three keys that Mooncake's may have, and count in seconds
    if rows[0].bailian:
        usual = "s"
    elif any(len(row.ids) or row.chat or row.session is not None or row.delay is not None for row in rows):
        usual = "ms"
    stamped = (row for row in rows if row.stamp is not None)
    for row, t in zip(stamped, stamps_in_seconds(stamps, usual, reading), strict=True):
        row.t = t


def _block_size(rows: list[_Row], reading: Reading) -> int:
    if not any(len(row.ids) for row in rows):
        return BLOCK
    stated = {row.block_size for row in rows} - {0}
    if len(stated) > 1:
        raise InputError(f"{reading.source}: the rows state different block sizes, {min(stated)} and {max(stated)}")
    usual = max(stated, default=BAILIAN_BLOCK if rows[0].bailian else MOONCAKE_BLOCK)
    return block_size([row.input_tokens for row in rows], [len(row.ids) for row in rows], usual, reading)


def _in_time_order(group: list[_Row]) -> list[_Row]:
    if any(row.t is None for row in group):
        return group
    return sorted(group, key=lambda row: row.t or 0.0)


def _rows_append(groups: list[list[_Row]], reading: Reading) -> bool:
    """Whether a session's later rows give only their new input, as AIPerf's do, and not the whole prompt."""
    pairs = [(last, row) for group in groups for last, row in pairwise(group) if not row.has_history]
    if not pairs:
        return False
    reading.consulted.add("session_input")
    if reading.options.session_input is not None:
        appends = reading.options.session_input == "new"
    else:
        appends = _seem_to_append(pairs, reading)
    reading.facts.append("a session's rows give new input" if appends else "a session's rows give whole prompts")
    return appends


def _seem_to_append(pairs: list[tuple[_Row, _Row]], reading: Reading) -> bool:
    if any(row.chat for _, row in pairs):
        repeats = [row.chat[0].text.startswith(last.chat[0].text) for last, row in pairs if last.chat and row.chat]
    else:
        # A prompt's only id may be that of a partial block, which changes as it fills.
        repeats = [last.ids[0] == row.ids[0] for last, row in pairs if len(last.ids) > 1 and len(row.ids)]
    if repeats:
        share = sum(repeats) / len(repeats)
        appends, sure = share <= 0.5, max(share, 1 - share) >= MOST
    else:
        # With only lengths to go by: whole prompts grow, and only AIPerf's rows have delays.
        grow = sum(row.input_tokens > last.input_tokens for last, row in pairs) > len(pairs) / 2
        delays = any(row.delay is not None for _, row in pairs)
        appends, sure = delays or not grow, delays and not grow
    if not sure:
        taken = "new input, after the history" if appends else "the whole prompt"
        reading.notes.append(f"each later row of a session is read as {taken}; --session-input settles it")
    return bool(appends)


def _starts_are_timed(groups: list[list[_Row]], reading: Reading) -> bool:
    untimed = [group[0] for group in groups if group[0].t is None]
    if not untimed:
        reading.facts.append("sessions start at their timestamps")
        return True
    if len(untimed) < len(groups):
        raise InputError(f"{untimed[0].place}: 'timestamp' is missing")
    reading.notes.append("the rows have no 'timestamp', so their sessions play on lanes and share no cache")
    return False


def _delay_unit(rows: list[_Row], reading: Reading) -> str:
    unit = reading.options.time_unit or "ms"
    if delays := [row.delay for row in rows if row.delay]:
        reading.consulted.add("time_unit")
        reading.facts.append(f"delays in {unit}")
        if reading.options.time_unit is None and sum(delays) / len(delays) < SHORT_DELAY_MS:
            reading.notes.append("the delays state no unit, and are very short for ms; --time-unit settles it")
    return unit


def _session(group: list[_Row], appends: bool, delay_unit_s: float, reading: Reading) -> tuple[str, list[SessionRow]]:
    turns: list[SessionRow] = []
    for row in group:
        if not turns:
            t, delay_s = row.t or 0.0, None
            if row.delay:
                reading.counter("row(s) open a session, so their 'delay' is not used", row.place)
        elif row.delay is None and row.t is not None:
            t, delay_s = max(row.t, turns[-1].t), max(0.0, row.t - turns[-1].t)
        else:
            delay_s = (row.delay or 0.0) * delay_unit_s
            t = turns[-1].t + delay_s
        follows = appends and bool(turns) and not row.has_history
        turns.append(SessionRow(row.line, t, delay_s, row.output_tokens, follows, row.input_tokens, row.ids, row.chat))
    return group[0].session or f"row_{group[0].line}", turns


FORMAT = Format("Mooncake, Bailian, GuideLLM", recognise, read)
