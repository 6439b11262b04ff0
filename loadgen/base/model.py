"""The plain data that flows through loadgen: trace → turn → request → reply → record.

Messages, turns and streams are named tuples because shards unpickle them on the timing loop.
"""

import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Ref = tuple[int, int]
"""A turn within its trace: (index of the stream, index of the turn)."""
Fetch = Callable[[str], Awaitable[tuple[int, bytes]]]
"""GET a URL and give its status and body. Under a status other than 200, the body says why."""
NO_ANSWER, NO_CONNECTION = 598, 599
"""The statuses of a page that did not come whole. They count as server errors, which may pass."""
INCURABLE = 597
"""The status of a page that waiting will not bring: TLS cannot be agreed on, or the peer does not speak HTTP."""

Phase = Literal["probe", "warmup", "profile"]
Outcome = Literal["ok", "failed", "overflowed", "cancelled", "dropped", "unsent"]
ErrorKind = Literal[
    "rate_limited",
    "server_error",
    "http_error",
    "stream_error",
    "empty",
    "aborted",
    "connect",
    "reset",
    "cut_off",
    "slow_read",
    "timeout",
    "stall",
    "garbage",
    "oversize",
    "local",
    "template",
    "overflow",
    "cancelled",
    "dropped",
    "unsent",
]
"""docs/metrics.md says what each means."""

ID_BYTES = 8
SIMULATOR = "loadgen-sim"
"""How the simulator signs its replies, so that its figures are labelled even behind a router."""


class Tool(NamedTuple):
    """The definition of a function that a model may call."""

    name: str
    description: str
    parameters: str  # a JSON schema, as JSON


class ToolCall(NamedTuple):
    """An assistant's call of a tool."""

    id: str
    name: str
    arguments: str  # an object, as JSON


class ToolResult(NamedTuple):
    """What a call gave."""

    call_id: str
    text: str


class ToolUse(NamedTuple):
    """A message of a real conversation with its tools told apart from its text, as `--tools` sends it."""

    text: str = ""
    definitions: tuple[Tool, ...] = ()  # on a conversation's first message
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    tokens: int = 0  # of `written`

    def written(self) -> str:
        """All of it, about as a chat template writes it."""
        lines = [self.text, *(result.text for result in self.results)]
        for name, description, parameters in self.definitions:
            function = {"name": name, "description": description, "parameters": json.loads(parameters)}
            lines.append(json.dumps({"type": "function", "function": function}, ensure_ascii=False))
        lines += [f'{{"name": "{call.name}", "arguments": {call.arguments}}}' for call in self.calls]
        return "\n".join(filter(None, lines))


class Message(NamedTuple):
    """A role and its text: blocks, then filler; or literal text."""

    role: str
    blocks: bytes = b""  # block ids as native int64
    filler: int = 0  # tokens
    filler_id: int = 0
    text: str = ""
    text_tokens: int = 0
    tool_use: ToolUse | None = None  # `text` holds the same, flattened

    @property
    def block_count(self) -> int:
        return len(self.blocks) // ID_BYTES

    def tokens(self, block_size: int) -> int:
        return len(self.blocks) // ID_BYTES * block_size + self.filler + self.text_tokens


@dataclass(frozen=True, slots=True)
class WideWait:
    """What a turn waits for, as a range of a list that turns share: a tuple each would take quadratic space."""

    ended: tuple[Ref, ...]  # turns in the order of their recorded ends
    start: int
    stop: int
    stream: int  # the waiting turn's own, which is left out

    def __iter__(self) -> Iterator[Ref]:
        latest = dict(self.ended[self.start : self.stop])
        latest.pop(self.stream, None)
        return iter(latest.items())


class LoggedCounts(NamedTuple):
    """A call's tokens as its log states them. Where a length is None, the one that is played is our estimate."""

    input_tokens: int | None  # the whole prompt
    cached_tokens: int | None
    output_tokens: int | None  # with any reasoning


class Turn(NamedTuple):
    """One request of a stream. Its prompt is the first `keep` messages of the turn before, then `added`."""

    at: tuple[int, ...]  # position in the file
    t: float
    delay_s: float | None  # think time after the previous turn
    max_tokens: int
    keep: int
    added: tuple[Message, ...]
    hit_blocks: int = 0  # leading blocks that an earlier request holds
    total_blocks: int = 0
    after: tuple[Ref, ...] | WideWait = ()
    kept_blocks: int = 0  # leading blocks shared with the previous turn of this stream
    framed_blocks: int = 0  # leading blocks that an earlier request holds within the same messages
    source: Ref | None = None  # the first request to hold all of those
    logged: LoggedCounts | None = None  # None if its file has nothing to hold the turn against


class Stream(NamedTuple):
    """The turns of one agent, the root or a subagent, in order."""

    id: str
    turns: tuple[Turn, ...]
    spawned_by: int | None = None  # a root turn
    joins: int | None = None  # the root turn that waits for this stream
    group_t: float = 0.0  # when its group of siblings started
    offset_s: float = 0.0  # its first turn is due this long after the spawning turn has ended...
    overlaps: bool = False  # ...or, if set, was sent

    def prompts(self) -> Iterator[list[Message]]:
        messages: list[Message] = []
        for turn in self.turns:
            messages = [*messages[: turn.keep], *turn.added]
            yield messages


@dataclass(frozen=True)
class Trace:
    """One recorded session."""

    id: str
    block_size: int
    streams: tuple[Stream, ...]  # the root first
    shared_ids: bool = False  # block ids hold across the corpus, not only within this trace
    shared_system: bool = False  # only those of its system messages do
    source: str = ""  # in a mix, the `--traces` that it is from

    @property
    def id_scope(self) -> str:
        """Traces with the same scope have the same text for the same block id."""
        return self.source + ("" if self.shared_ids or self.shared_system else self.id)


class Request(NamedTuple):
    """One streaming request, ready to be written."""

    headers: bytes  # those of this request alone, each line ending in CRLF
    parts: list[bytes]  # the body, joined only as it is written
    size: int
    keep_text: bool = False
    drop_after: int | None = None  # hang up after this many token chunks
    max_tokens: int = 0  # as the body asks, if the server is to obey it exactly


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a request did not succeed."""

    kind: ErrorKind
    message: str


@dataclass(slots=True)
class Reply:
    """What is known of one exchange so far. Times are `time.monotonic_ns`."""

    sent_ns: int | None = None
    first_token_ns: int | None = None
    last_token_ns: int | None = None
    end_ns: int | None = None
    first_byte_ns: int | None = None
    connect_ns: int = 0  # a duration
    resent: bool = False
    status: int = 0
    chunks: int = 0  # events that held tokens, with text or without
    silent_chunks: int = 0  # those of them without
    first_read_chunks: int = 0  # the chunks of text that came together with the first
    silent_head_ns: int = 0  # from the first token to the first text
    silent_tail_ns: int = 0  # from the last text to the last token
    hidden_tokens: int = 0  # reasoning that `usage` counts but that was never streamed
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    fingerprint: str | None = None
    text: list[str] = field(default_factory=list)
    error: Failure | None = None
    # How much earlier than its stamp the first or last token may have come. None if the process took the stamp.
    first_doubt_ns: int | None = None
    last_doubt_ns: int | None = None
    upload_late_ns: int = 0  # the most that the client's own stalls can have delayed the body
    longest_gap_ns: int | None = None
    longest_gap_at_ns: int | None = None  # from the first chunk to the start of that gap


@dataclass(slots=True, kw_only=True)
class Record:
    """One line of `requests.jsonl`. Times are monotonic, anchored to the epoch. An unknown is None."""

    request_id: str
    traceparent: str = ""  # the header, if loadgen set it
    phase: Phase
    shard: int | None = None
    lane: int | None = None
    generation: int = 0
    session: str = ""
    source: str = ""  # empty unless the run is a mix
    trace: str = ""
    stream: str = ""
    turn: int = 0
    at: tuple[int, ...] = ()
    due_ns: int
    sent_ns: int
    first_byte_ns: int | None = None  # of the reply's head
    first_token_ns: int | None
    last_token_ns: int | None
    end_ns: int
    connect_ns: int = 0
    held_ns: int = 0  # spent waiting for a place under the cap on sessions in flight
    blocked_ns: int = 0  # just before it was due: its think time was over, and it waited for another stream
    resent: bool = False
    coarse: bool = False  # Only release 0.1.0 read replies in batches, and this one ended within a batch.
    first_doubt_ns: int | None = None
    last_doubt_ns: int | None = None
    upload_late_ns: int = 0
    longest_gap_ns: int | None = None
    longest_gap_at_ns: int | None = None
    chunks: int = 0
    first_read_chunks: int = 0
    silent_chunks: int = 0
    silent_head_ns: int = 0
    silent_tail_ns: int = 0
    hidden_tokens: int = 0
    finish_reason: str | None = None
    body_bytes: int | None = None
    planned_input_tokens: int | None = None
    planned_output_tokens: int | None = None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    system_tokens: int | None = None  # they come before the session's marker, so other sessions may share them
    block_size: int = 0
    hit_blocks: int = 0
    total_blocks: int = 0
    framed_blocks: int = 0
    reusable_blocks: int = 0  # of the framed blocks, those that this run has really sent
    error: Failure | None

    @classmethod
    def of(cls, reply: Reply, due_ns: int, now_ns: int, anchor_ns: int, **known: Any) -> "Record":
        def anchored(stamp: int | None) -> int | None:
            return None if stamp is None else stamp + anchor_ns

        end_ns = now_ns if reply.end_ns is None else reply.end_ns
        return cls(
            due_ns=due_ns + anchor_ns,
            sent_ns=(end_ns if reply.sent_ns is None else reply.sent_ns) + anchor_ns,
            first_byte_ns=anchored(reply.first_byte_ns),
            first_token_ns=anchored(reply.first_token_ns),
            last_token_ns=anchored(reply.last_token_ns),
            end_ns=end_ns + anchor_ns,
            connect_ns=reply.connect_ns,
            resent=reply.resent,
            first_doubt_ns=reply.first_doubt_ns,
            last_doubt_ns=reply.last_doubt_ns,
            upload_late_ns=reply.upload_late_ns,
            longest_gap_ns=reply.longest_gap_ns,
            longest_gap_at_ns=reply.longest_gap_at_ns,
            chunks=reply.chunks,
            first_read_chunks=reply.first_read_chunks,
            silent_chunks=reply.silent_chunks,
            silent_head_ns=reply.silent_head_ns,
            silent_tail_ns=reply.silent_tail_ns,
            hidden_tokens=reply.hidden_tokens,
            finish_reason=reply.finish_reason,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_tokens=reply.cached_tokens,
            error=reply.error,
            **known,
        )


class Series(NamedTuple):
    """One line of a metrics page, without its value."""

    name: str
    labels: dict[str, str]
    kind: str  # counter, gauge, histogram, summary or unknown


class Drafting(NamedTuple):
    """A worker's speculation over some time. An unknown is None."""

    drafts: float | None
    acceptance_length: float | None
    k: float | None
    decoded_tokens: float  # those after each reply's first
    requests_per_draw: float  # how many requests share one draw of a pinned length


def outcome(error_kind: str | None) -> Outcome:
    """Which count a request falls under. Only `failed` is held against the server's failure limit."""
    if error_kind is None:
        return "ok"
    others: dict[str, Outcome] = {
        "overflow": "overflowed",
        "cancelled": "cancelled",
        "dropped": "dropped",
        "unsent": "unsent",
    }
    return others.get(error_kind, "failed")
