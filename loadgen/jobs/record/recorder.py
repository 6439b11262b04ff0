"""Turning observed exchanges into WEKA traces. Text is reduced to salted hashes at once, and the salt is never kept."""

import hashlib
import os
from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from loadgen.base.files import plain, write_whole
from loadgen.base.model import Json, LoggedCounts
from loadgen.plan.options import MAX_TOKENS
from loadgen.workload.prompt.wordrule import token_starts
from loadgen.workload.sessions.chains import RecordedCall
from loadgen.workload.sessions.prefixes import Ids, shared_blocks
from loadgen.workload.sessions.text import BLOCK
from loadgen.workload.sessions.weka_json import own_totals, request_of, weka_trace

CHUNK_WORDS = 32
MAX_OPEN_SESSIONS = 1024
MAX_REASONS = 32
ESTIMATE_ERROR = 0.2  # of a shared prefix's tokens, where they are taken in proportion to its words
SYSTEM_ROLES = ("system", "developer")
OPENING_ROLES = (*SYSTEM_ROLES, "user")
TEXT_LABELS = (("type", "text"), ("type", "input_text"), ("type", "output_text"))
VOLATILE = ("cache_control",)  # agents move it from turn to turn


class Exchange(NamedTuple):
    """One request that passed through the proxy, and what its reply showed."""

    body: bytes
    session_header: str | None
    start_s: float
    first_s: float
    end_s: float
    counts: LoggedCounts
    chunks: int
    response_id: str | None = None


class _Prompt(NamedTuple):
    chain: list[int]  # for each chunk, a hash of all the text up to its end
    ends: list[int]  # by the word rule
    system_chunks: int
    messages: int
    opening: bool  # the assistant has not spoken in it


@dataclass
class _Call:
    recorded: RecordedCall
    ttft_s: float | None  # None unless it was streamed
    words: int
    messages: int
    last_chunk: int


@dataclass(eq=False)
class _Session:
    name: str
    header: str | None
    calls: list[_Call] = field(default_factory=list)
    seen: dict[int, _Call] = field(default_factory=dict)  # the last call that held each chunk

    def known_chunks(self, prompt: _Prompt) -> int:
        return bisect_left(prompt.chain, True, key=lambda chunk: chunk not in self.seen)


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
        session.calls.append(call := self._call(session, prompt, exchange, body))
        session.seen.update(dict.fromkeys(prompt.chain, call))
        self._dirty[session] = None
        self.requests += 1
        self.estimated += exchange.counts.input_tokens is None or exchange.counts.output_tokens is None

    def flush(self) -> None:
        for session in list(self._dirty):
            calls = sorted(session.calls, key=lambda call: call.recorded.t)
            requests = []
            for call in calls:
                request = request_of(call.recorded) | {"t": round(call.recorded.t - calls[0].recorded.t, 6)}
                requests.append(request if call.ttft_s is None else request | {"type": "s", "ttft": call.ttft_s})
            trace = weka_trace(session.name, BLOCK, requests, calls[0].recorded.system_tokens)
            trace |= own_totals([call.recorded for call in calls], mixed=True)
            write_whole(self._folder / f"{session.name}.json", [orjson.dumps(trace)])
            del self._dirty[session]

    def _call(self, session: _Session, prompt: _Prompt, exchange: Exchange, body: Json) -> _Call:
        counts, words, model = exchange.counts, max(1, prompt.ends[-1]), plain(body.get("model"), 200)
        tokens = min(counts.input_tokens or words, MAX_TOKENS)
        holder = max([session, *reversed(self._open)], key=lambda each: _reusable_chunks(each, prompt, model, session))
        shared = _shared_ids(holder, prompt, counts.cached_tokens)[: tokens // BLOCK]
        system_blocks = prompt.ends[prompt.system_chunks - 1] * tokens // words // BLOCK if prompt.system_chunks else 0
        if holder is not session:
            system_blocks = max(system_blocks, len(shared))
            self._share_system(holder, shared)
        own = [self._hash(b"%d:%d" % (prompt.chain[-1], block)) >> 16 for block in range(len(shared), tokens // BLOCK)]
        recorded = RecordedCall(
            at=(),
            t=exchange.start_s,
            api_time=round(exchange.end_s - exchange.start_s, 6),
            model=model,
            input_tokens=tokens,
            output_tokens=counts.output_tokens or exchange.chunks,
            ids=np.concatenate([shared, np.array(own, np.int64)]),
            logged=counts,
            system_tokens=_system_tokens(system_blocks, tokens),
        )
        ttft_s = round(exchange.first_s - exchange.start_s, 6) if body.get("stream") else None
        return _Call(recorded, ttft_s, words, prompt.messages, prompt.chain[-1])

    def _share_system(self, session: _Session, ids: Ids) -> None:
        """A replay shares only system messages between sessions, so what another has used of this one becomes that."""
        for call in (each.recorded for each in session.calls):
            if (tokens := _system_tokens(shared_blocks(call.ids, ids), call.input_tokens)) > call.system_tokens:
                call.system_tokens, self._dirty[session] = tokens, None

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
        messages = len(parts) + (earlier.messages if earlier else 0)
        return _Prompt(chain[1:], ends[1:], system_chunks, messages, all(role in OPENING_ROLES for role, _ in parts))

    def _session(self, header: str | None, prompt: _Prompt) -> _Session:
        """By header; else the one that this prompt continues; else a new one."""
        session = self._by_header.get(header) if header else None
        if header is None and not prompt.opening:
            near = [each for each in self._open if each.header is None and _may_continue(each, prompt)]
            session = max(near, key=lambda each: _closeness(each, prompt), default=None)
        if session is None:
            self.sessions += 1
            session = _Session(f"recorded_{self._batch}_{self.sessions:05d}", header)
            self._by_header.update({header: session} if header else {})
        self._open[session] = None
        self._open.move_to_end(session)
        if len(self._open) > MAX_OPEN_SESSIONS:
            self._by_header.pop(self._open.popitem(last=False)[0].header or "", None)
        return session


def _may_continue(session: _Session, prompt: _Prompt) -> bool:
    """Tasks may open with the same notes or examples, so a prompt must also have grown past the session's first."""
    return session.known_chunks(prompt) > prompt.system_chunks and prompt.messages > session.calls[0].messages


def _closeness(session: _Session, prompt: _Prompt) -> tuple[bool, int]:
    """Of two runs of one task, the closer is the one whose last prompt this one extends."""
    last = session.calls[-1]
    return last.messages < prompt.messages and last.last_chunk in prompt.chain, session.known_chunks(prompt)


def _reusable_chunks(holder: _Session, prompt: _Prompt, model: str, own: _Session) -> int:
    """Sessions with different models share no cache."""
    known = holder.known_chunks(prompt)
    return known if holder is own or (known and holder.seen[prompt.chain[known - 1]].recorded.model == model) else 0


def _shared_ids(session: _Session, prompt: _Prompt, cached_tokens: int | None) -> Ids:
    """The blocks of the call that holds most of this prompt, as far as the two texts agree."""
    if not (known := session.known_chunks(prompt)):
        return np.empty(0, np.int64)
    call = session.seen[prompt.chain[known - 1]]
    tokens = call.recorded.input_tokens * prompt.ends[known - 1] // call.words
    if cached_tokens and prompt.ends[known - 1] < call.words and abs(cached_tokens - tokens) < ESTIMATE_ERROR * tokens:
        tokens = cached_tokens
    return call.recorded.ids[: tokens // BLOCK]


def _system_tokens(blocks: int, input_tokens: int) -> int:
    return min(blocks, (input_tokens - 1) // BLOCK) * BLOCK  # the user has the last word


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
