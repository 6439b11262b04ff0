"""MLPerf's agentic data: a row for each message of a conversation, with its text, its tools and its delay."""

from collections import defaultdict

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.workload.parsing import fields
from loadgen.workload.parsing.chat_text import read_chat, with_one_system_message
from loadgen.workload.parsing.documents import objects
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.log_records import items
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.conversations import Conversations
from loadgen.workload.sessions.text import UNANSWERED_TOKENS, Said


def recognise(head: FileHead) -> bool:
    return head.keys >= {"conversation_id", "turn", "role"}


def read(files: list[Span], reading: Reading) -> Conversations:
    by_conversation: dict[str, list[tuple[int, Json, str]]] = defaultdict(list)
    for row, place in objects(files):
        if row.get("conversation_id") in (None, ""):
            raise InputError(f"{place}: 'conversation_id' is missing")
        by_conversation[str(row["conversation_id"])].append((fields.count(row, "turn", place), row, place))
    talks = []
    for name, its_rows in by_conversation.items():
        its_rows.sort(key=lambda each: each[0])
        chat = [said for n, (_, row, place) in enumerate(its_rows) for said in _said(row, n == 0, place, reading)]
        if not any(said.role == "user" for said in chat):
            raise InputError(f"{its_rows[0][2]}: its conversation has no user message")
        if chat[-1].role != "assistant":
            what = f"conversation(s) end with no reply; that turn asks for {UNANSWERED_TOKENS} tokens"
            reading.counter(what, its_rows[-1][2])
        talks.append((name, with_one_system_message(chat)))
    reading.facts.append("MLPerf agentic conversations with their text, each reply as long as the recorded one")
    return Conversations(talks)


def _said(row: Json, is_first: bool, place: str, reading: Reading) -> list[Said]:
    """The system text and the tools are on a conversation's first row, and belong to all its prompts."""
    opening = {key: row.get(key) for key in ("system", "tools") if is_first}
    message = {key: value for key, value in row.items() if key not in ("system", "tools")}
    messages = [result | {"role": "tool"} for result in items(row.get("tool_results"))] or [message]
    *chat, last = read_chat(opening | {"messages": messages}, place, reading)
    delay_s = fields.amount(row, "delay_seconds", place, 0.0)
    if not 0 <= delay_s <= fields.MAX_TIME_S:
        raise InputError(f"{place}: 'delay_seconds' must be from 0 to {fields.MAX_TIME_S:g}, not {delay_s:g}")
    return [*chat, last._replace(wait_s=delay_s)]


FORMAT = Format("MLPerf agentic", recognise, read)
