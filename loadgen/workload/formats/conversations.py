"""ShareGPT and OpenAI-style conversations with real text."""

from loadgen.base.errors import InputError
from loadgen.workload.formats import mooncake
from loadgen.workload.parsing.chat_text import read_chat, with_one_system_message
from loadgen.workload.parsing.documents import objects
from loadgen.workload.parsing.format import FileHead, Format
from loadgen.workload.parsing.sources import Span
from loadgen.workload.read_options import Reading
from loadgen.workload.sessions.conversations import Conversations
from loadgen.workload.sessions.text import UNANSWERED_TOKENS
from loadgen.workload.sessions.traces import Traces


def recognise(head: FileHead) -> bool:
    return bool(head.keys & {"conversations", "messages"})


def read(files: list[Span], reading: Reading) -> Traces:
    documents = list(objects(files))
    if mooncake.are_requests([top for top, _ in documents]):
        return mooncake.read_rows(documents, reading)
    talks = []
    for position, (top, place) in enumerate(documents):
        chat = read_chat(top, place, reading)
        first = next((index for index, said in enumerate(chat) if said.role == "user"), None)
        if first is None:
            reading.counter("conversation(s) with no user message are skipped", place)
            continue
        system = [said for said in chat[:first] if said.role == "system"]
        if len(system) < first:
            reading.counter("conversation(s) open with the assistant, and start at their first user message", place)
        if chat[-1].role != "assistant":
            reading.counter(f"conversation(s) end with no reply; that turn asks for {UNANSWERED_TOKENS} tokens", place)
        talks.append((str(top.get("id", f"conversation_{position}")), with_one_system_message(system + chat[first:])))
    if not talks:
        raise InputError(f"{documents[0][1]}: no conversation has a user message")
    reading.facts.append("conversations with their text, a request for each reply")
    return Conversations(talks)


FORMAT = Format("ShareGPT or OpenAI conversations", recognise, read)
