"""One request of a stored run, written again byte for byte, and sent after the turns that it needs."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import orjson

from loadgen.base.clock import NS_PER_S
from loadgen.base.errors import InputError
from loadgen.base.model import Json, Reply, Trace, outcome
from loadgen.base.redaction import HIDDEN
from loadgen.base.units import duration, number
from loadgen.load.client.gateway import Gateway
from loadgen.load.client.pool import Client
from loadgen.load.schedule.session import SessionSlot
from loadgen.plan.declare import flag
from loadgen.plan.options import Plan
from loadgen.results.folder.read import RunFolder
from loadgen.run.preflight.restore import restore
from loadgen.run.shard.requests import RequestWriter, TurnToSend, WrittenRequest
from loadgen.workload.corpus import trace_order

FILE_OPTIONS = ("traces", "tokenizer", "chat_template", "corpus")
BODY_OPTIONS = ("extra_body", "chat_template_kwargs")
SERVER_OPTIONS = ("url", "header", "query", "ca_file", "https_proxy", "request_timeout")
"""These are never taken from the run, so a folder cannot choose where a request, or the user's key, goes."""
CHANGED = "its traces, template or --corpus have changed, or this release reads them differently"


class StoredRequest(NamedTuple):
    """A request as it was first written, and its record."""

    record: Json
    written: WrittenRequest


class StoredSession:
    """The session of one request of a run. `options` say where its files are now, and give back its hidden keys."""

    def __init__(self, path: Path, request_id: str, options: Json) -> None:
        self._folder = folder = RunFolder(path)
        self.record = record = _find(folder, request_id)
        self.plan = plan = _plan(folder, options)
        try:
            nonce, number = int(request_id.partition("-")[0], 16), int(record["session"].removeprefix("s"))
            self._slot = SessionSlot(number, record["lane"], record["generation"])
            self._setup = restore(folder.info, plan)
        except InputError as error:
            raise InputError(
                f"{error}; `loadgen resend --help` has the flags for a run's files that have moved"
            ) from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}: a file in it lacks a field or has a wrong one ({error})") from None
        bodies = replace(self._setup.bodies, seed=nonce) if plan.shuffle else self._setup.bodies
        self.endpoint, self._writer = bodies.endpoint, RequestWriter(plan, bodies, nonce, folder.info.pinning)
        self._trace = self._find_trace()
        self._streams = {stream.id: index for index, stream in enumerate(self._trace.streams)}

    def earlier(self, every_turn: bool) -> list[Json]:
        """All of them, or those that left its prefix in the cache: its stream's last, and the one that it forks."""
        own = self.record
        before = [r for r in self._folder.records() if r["session"] == own["session"] and r["sent_ns"] < own["sent_ns"]]
        before = sorted(filter(_was_sent, before), key=lambda each: each["sent_ns"])
        if every_turn:
            return before
        served = [each for each in before if each["first_token_ns"] is not None]
        last = [each for each in served if each["stream"] == own["stream"]][-1:]
        turn = self._trace.streams[self._streams[own["stream"]]].turns[own["turn"]]
        source = None if last and turn.kept_blocks >= turn.framed_blocks else turn.source
        return [each for each in served if each in last or (self._streams.get(each["stream"]), each["turn"]) == source]

    def write(self, record: Json) -> StoredRequest:
        """Refuses a body whose size or tokens are not those of the record."""
        stream, position, written = self._streams.get(record["stream"]), record["turn"], None
        if stream is not None and 0 <= position < len(self._trace.streams[stream].turns):
            messages = next(itertools.islice(self._trace.streams[stream].prompts(), position, None))
            asked = record["planned_output_tokens"], record["phase"] == "warmup"
            turn = TurnToSend(record["request_id"], self._trace, self._slot, stream, position, messages, *asked)
            with contextlib.suppress(KeyError):
                written = self._writer.write(turn)
        if (
            written is None
            or written.tokens != record["planned_input_tokens"]
            or record.get("body_bytes") not in (None, written.request.size)
        ):
            raise InputError(f"{self._folder.path}: {record['request_id']} cannot be written as it was: {CHANGED}")
        return StoredRequest(record, written)

    def _find_trace(self) -> Trace:
        """A trace that could not be read gave its place to the next, so the search goes on from there."""
        corpus = self._setup.corpus
        order = trace_order(self.plan, corpus)
        first, wanted = order[self._slot.number % len(order)], (self.record["trace"], self.record.get("source", ""))
        for index in itertools.chain(range(first, len(corpus)), range(first)):
            with contextlib.suppress(InputError):
                trace = corpus.load(index, self._setup.count)
                if (trace.id, trace.source) == wanted or (trace.id == wanted[0] and index == first):
                    return replace(trace, source=wanted[1])
        raise InputError(f"{corpus.name}: has no trace {wanted[0]}, which {self.record['request_id']} was a turn of")


def _was_sent(record: Json) -> bool:
    return record["planned_input_tokens"] is not None and (record["error"] or {}).get("kind") != "unsent"


def _find(folder: RunFolder, request_id: str) -> Json:
    if folder.setup.imported or folder.setup.predicted_from is not None:
        raise InputError(f"{folder.path}: its requests were not sent by loadgen, so their text is not known")
    if not len(folder.table) or folder.setup.model is None or folder.setup.tokenizer is None:
        raise InputError(f"{folder.path}: the run ended before its load began")
    record = next((each for each in folder.records() if each.get("request_id") == request_id), None)
    if record is None:
        raise InputError(f"{folder.path}: has no request {request_id!r}; its report and requests.jsonl list the ids")
    if record["phase"] == "probe" or not _was_sent(record):
        raise InputError(
            f"{folder.path}: {request_id} {'is a probe' if record['phase'] == 'probe' else 'was never sent'}"
        )
    return record


def _plan(folder: RunFolder, options: Json) -> Plan:
    plan, setup = folder.plan, folder.setup
    assert setup.tokenizer is not None
    stored = {"extra_body": plan.extra_body, "chat_template_kwargs": setup.chat_template_kwargs}
    fields = {name: stored[name] | options.get(name, {}) for name in BODY_OPTIONS}
    if "chat_template_kwargs" in fields["extra_body"]:  # They are among the settled ones.
        fields["extra_body"]["chat_template_kwargs"] = None
    for name, values in fields.items():
        if hidden := [key for key, value in values.items() if HIDDEN.encode() in orjson.dumps(value)]:
            raise InputError(
                f"{folder.path}: {hidden[0]!r} may have been a key and was not saved; give it in {flag(name)}"
            )
    fields |= {"tokenizer": setup.tokenizer.name} | {name: options[name] for name in FILE_OPTIONS if name in options}
    return replace(plan, thinking=None, header=plan.header | options.get("header", {}), **fields)


async def send(session: StoredSession, requests: list[StoredRequest], to: Plan, say: Callable[[str], None]) -> bool:
    """One after another, each when the last has ended. Gives whether none failed."""
    client = Client(to.urls[0], to.request_headers(), to.request_timeout, gateway=Gateway.to(to.urls[0], to))
    failed = False
    with contextlib.closing(client):
        for record, written in requests:
            await client.send(session.endpoint, written.request, reply := Reply())
            failed |= outcome(reply.error.kind if reply.error else None) in ("failed", "overflowed")
            say(f"{record['request_id']}, {record['stream']} turn {record['turn']}: {_now(reply)}; {_then(record)}")
    return not failed


def _now(reply: Reply) -> str:
    if reply.error is not None:
        return f"{reply.error.kind}: {reply.error.message}"
    return _figures(reply.sent_ns, reply.first_token_ns, reply.input_tokens, reply.cached_tokens)


def _then(record: Json) -> str:
    if record["error"]:
        return f"in the run, {record['error']['kind']}"
    return "in the run, " + _figures(*map(record.get, ("sent_ns", "first_token_ns", "input_tokens", "cached_tokens")))


def _figures(sent_ns: int | None, first_ns: int | None, tokens: int | None, cached: int | None) -> str:
    ttft_s = None if sent_ns is None or first_ns is None else (first_ns - sent_ns) / NS_PER_S
    return f"TTFT {duration(ttft_s)}, {number(cached)} of {number(tokens)} tokens cached"
