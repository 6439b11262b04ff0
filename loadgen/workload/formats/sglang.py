"""SGLang's agentic traces: conversations as lists of turns, each with only its new messages, and no reply."""

import re
from typing import Any

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.model import LoggedCounts
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.chat_text import as_later_text, read_chat, with_one_system_message
from loadgen.workload.parsing.documents import objects
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.logged_rows import LoggedSessions, SessionRow
from loadgen.workload.sessions.text import BLOCK

REPLY_TOKENS = 220  # what SGLang's own benchmark asks for
_NO_IDS = np.empty(0, np.int64)
_LIST_OF_LISTS = re.compile(rb'"conversations"\s*:\s*\[\s*\[', re.IGNORECASE)


def recognise(head: FileHead) -> bool:
    return "conversations" in head.keys and _LIST_OF_LISTS.search(head.data) is not None


def read(files: list[Span], reading: Reading) -> LoggedSessions:
    sessions: list[tuple[str, list[SessionRow]]] = []
    line = 0
    for top, place in objects(files):
        for index, turns in enumerate(top["conversations"] if isinstance(top.get("conversations"), list) else []):
            if its_rows := _rows(turns, line, f"{place}: conversations[{index}]", reading):
                sessions.append((f"conversation_{len(sessions)}", its_rows))
                line += len(its_rows)
    if not sessions:
        raise InputError(f"{reading.source}: no conversation has a turn with messages")
    reading.facts.append("SGLang agentic conversations with their text, and no waits")
    reading.has_logged_counts = True
    return LoggedSessions(sessions, BLOCK, timed=False)


def _rows(turns: Any, line: int, place: str, reading: Reading) -> list[SessionRow]:
    if not isinstance(turns, list):
        raise InputError(f"{place}: must be a list of turns")
    found: list[SessionRow] = []
    for index, raw in enumerate(turns):
        where = f"{place}[{index}]"
        turn = fields.fields_of(raw, where)
        if not turn.get("messages"):
            reading.counter("turn(s) have no messages, and are left out", where)
            continue
        chat = read_chat(turn, where, reading)
        chat = as_later_text(chat) if found else with_one_system_message(chat)
        prompt, output = (
            fields.count(turn, key, where, default=0) or None for key in ("prompt_tokens", "output_length")
        )
        if output is None:
            reading.counter(f"reply length(s) are estimated at {REPLY_TOKENS} tokens, as SGLang does", where)
        delay_s, logged = 0.0 if found else None, LoggedCounts(prompt, None, output)
        row = SessionRow(line + len(found), 0.0, delay_s, output or REPLY_TOKENS, bool(found), 0, _NO_IDS, chat, logged)
        found.append(row)
    return found


FORMAT = Format("SGLang agentic", recognise, read)
