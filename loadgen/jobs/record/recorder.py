"""Turning observed exchanges into WEKA traces. Text is reduced to salted hashes at once, and the salt is never kept."""

import hashlib
import os
from array import array
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from loadgen.base.files import plain, write_whole
from loadgen.base.model import Json
from loadgen.workload.prompt.wordrule import token_starts
from loadgen.workload.writing import weka_request, weka_trace

BLOCK = 64
CHUNK_WORDS = 32
MAX_OPEN_SESSIONS = 1024
MAX_REASONS = 32
SYSTEM_ROLES = ("system", "developer")
TEXT_LABELS = (("type", "text"), ("type", "input_text"), ("type", "output_text"))
VOLATILE = ("cache_control",)  # agents move it from turn to turn


class Exchange(NamedTuple):
    """One request that passed through the proxy, and what its reply showed."""

    body: bytes
    session_header: str | None
    start_s: float
    first_s: float
    end_s: float
    input_tokens: int | None
    output_tokens: int
    response_id: str | None = None


class _Prompt(NamedTuple):
    chain: list[int]  # for each chunk, a hash of all the text up to its end
    ends: list[int]  # by the word rule
    system_chunks: int
    opening: bool  # nothing has been said before its one message


@dataclass
class _Call:
    request: Json
    ids: "array[int]"
    words: int


@dataclass(eq=False)
class _Session:
    name: str
    header: str | None
    system_tokens: int = 0
    calls: list[_Call] = field(default_factory=list)
    seen: dict[int, _Call] = field(default_factory=dict)  # the last call that held each chunk


class Recorder:
    """Sorts exchanges into sessions, and writes each session as a trace."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self.skipped: Counter[str] = Counter()  # requests that were passed on and not recorded, by reason
        self._say = say
        self.sessions = self.requests = self.estimated = 0
        self._folder, self._salt, self._batch = folder, os.urandom(16), os.urandom(3).hex()
        self._open: OrderedDict[_Session, None] = OrderedDict()
        self._by_header: dict[str, _Session] = {}
        self._dirty: dict[_Session, None] = {}
        self._responses: OrderedDict[str, tuple[_Session, _Prompt]] = OrderedDict()  # the latest, by id

    def skip(self, reason: str) -> None:
        """Each reason is said when it first comes up, so that an hour is not spent recording nothing."""
        if reason not in self.skipped and len(self.skipped) >= MAX_REASONS:
            reason = "other reasons"
        if reason not in self.skipped:
            self._say(f"not recorded: {reason}")
        self.skipped[reason] += 1

    def add(self, exchange: Exchange) -> None:
        try:
            body = orjson.loads(exchange.body)
            continued = body.get("previous_response_id")
            if body.get("conversation") or (continued and continued not in self._responses):
                return self.skip("it continues a conversation that only the server holds")
            session, earlier = self._responses[continued] if continued else (None, None)
            prompt = self._read(body, earlier)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return self.skip("the body holds no messages that can be read")
        session = session or self._session(exchange.session_header, prompt)
        if exchange.response_id is not None and body.get("store") is not False:
            self._responses[exchange.response_id] = session, prompt
            if len(self._responses) > MAX_OPEN_SESSIONS:
                self._responses.popitem(last=False)
        tokens, words = exchange.input_tokens or prompt.ends[-1], max(1, prompt.ends[-1])
        ids = array("q", self._shared_ids(session, prompt)[: tokens // BLOCK])
        ids.extend(self._hash(b"%d:%d" % (prompt.chain[-1], block)) >> 16 for block in range(len(ids), tokens // BLOCK))
        if not session.calls and prompt.system_chunks:
            session.system_tokens = prompt.ends[prompt.system_chunks - 1] * tokens // words // BLOCK * BLOCK
        request = weka_request(exchange.start_s, plain(body.get("model"), 200), tokens, exchange.output_tokens, [])
        request["api_time"] = round(exchange.end_s - exchange.start_s, 6)
        if body.get("stream"):
            request |= {"type": "s", "ttft": round(exchange.first_s - exchange.start_s, 6)}
        session.calls.append(call := _Call(request, ids, words))
        session.seen.update(dict.fromkeys(prompt.chain, call))
        self._dirty[session] = None
        self.requests += 1
        self.estimated += exchange.input_tokens is None

    def flush(self) -> None:
        for session in list(self._dirty):
            calls = sorted(session.calls, key=lambda call: call.request["t"])
            began = calls[0].request["t"]
            requests = [c.request | {"t": round(c.request["t"] - began, 6), "hash_ids": c.ids.tolist()} for c in calls]
            system_tokens = min(session.system_tokens, len(calls[0].ids) * BLOCK)
            trace = weka_trace(session.name, BLOCK, requests, system_tokens)
            write_whole(self._folder / f"{session.name}.json", [orjson.dumps(trace)])
            del self._dirty[session]

    def _hash(self, data: bytes) -> int:
        return int.from_bytes(hashlib.blake2b(data, key=self._salt, digest_size=8).digest(), "big")

    def _read(self, body: Json, earlier: _Prompt | None) -> _Prompt:
        """`earlier` is the prompt of the stored response that this one continues."""
        opening = () if earlier else ("tools", "system", "instructions")
        parts = [("system", _text(body[key])) for key in opening if body.get(key)] + _messages(body)
        spoken = next(index for index, (role, _) in enumerate([*parts, ("", "")]) if role not in SYSTEM_ROLES)
        chain, ends, system_chunks = [0], [0], 0
        if earlier is not None:
            chain, ends, system_chunks, spoken = [0, *earlier.chain], [0, *earlier.ends], earlier.system_chunks, 0
        for index, (role, text) in enumerate(parts):
            data = text.encode()
            starts, before = token_starts(data), ends[-1]
            cuts = [0, *starts[CHUNK_WORDS::CHUNK_WORDS].tolist(), len(data)]
            for number, (start, stop) in enumerate(pairwise(cuts), 1):
                chain.append(self._hash(b"%d:%s:%s" % (chain[-1], str(role).encode(), data[start:stop].rstrip())))
                ends.append(before + min(number * CHUNK_WORDS, len(starts)))
            system_chunks = len(chain) - 1 if index < spoken else system_chunks
        if not parts:
            raise ValueError("no messages")
        return _Prompt(chain[1:], ends[1:], system_chunks, len(parts) - spoken <= 1)

    def _session(self, header: str | None, prompt: _Prompt) -> _Session:
        """By header; else the one that holds most of this prompt past its system text; else a new one."""
        session = self._by_header.get(header) if header else None
        if header is None and not prompt.opening:
            own = prompt.chain[prompt.system_chunks :]
            near = [each for each in reversed(self._open) if each.header is None and own[0] in each.seen]
            session = max(near, key=lambda each: sum(map(each.seen.__contains__, own)), default=None)
        if session is None:
            self.sessions += 1
            session = _Session(f"recorded_{self._batch}_{self.sessions:05d}", header)
            self._by_header.update({header: session} if header else {})
        self._open[session] = None
        self._open.move_to_end(session)
        if len(self._open) > MAX_OPEN_SESSIONS:
            self._by_header.pop(self._open.popitem(last=False)[0].header or "", None)
        return session

    @staticmethod
    def _shared_ids(session: _Session, prompt: _Prompt) -> "array[int]":
        """The blocks of the call that holds most of this prompt, as far as the two texts agree."""
        known = next((i for i, chunk in enumerate(prompt.chain) if chunk not in session.seen), len(prompt.chain))
        if not known:
            return array("q")
        call = session.seen[prompt.chain[known - 1]]
        return call.ids[: call.request["in"] * prompt.ends[known - 1] // call.words // BLOCK]


def _messages(body: Json) -> list[tuple[str, str]]:
    """Roles and texts. An item of /v1/responses that has no role, such as a call, goes by its type."""
    if "messages" in body:
        return [(message["role"], _text({**message, "role": None})) for message in body["messages"]]
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    return [(item.get("role") or item["type"], _text({**item, "role": None, "type": None})) for item in items]


def _text(value: Any) -> str:
    """The same for a text given as a string or as a list of parts."""
    if isinstance(value, dict):
        kept = (item for key, item in sorted(value.items()) if key not in VOLATILE and (key, item) not in TEXT_LABELS)
        return "\n".join(filter(None, map(_text, kept)))
    return "\n".join(map(_text, value)) if isinstance(value, list) else "" if value is None else str(value)
