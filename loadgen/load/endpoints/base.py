"""What every endpoint has: a body to write, and events to read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from loadgen.base.model import Json, Tool, ToolCall

ROLES = {"s": "system", "u": "user", "a": "assistant"}
"""A conversation's shape is a string of these letters."""

OUTPUT_LIMITS = frozenset({"max_tokens", "max_completion_tokens", "max_output_tokens"})

_FIRST = {letter: b'[{"role":"%s","content":"' % role.encode() for letter, role in ROLES.items()}
_LATER = {letter: b'"},{"role":"%s","content":"' % role.encode() for letter, role in ROLES.items()}
_END = b'"}]'
_LABELS = ("role", "type", "id", "call_id", "tool_call_id", "tool_use_id")


class ChatMessage(NamedTuple):
    """A message of a prompt with tools, in no API's own words."""

    role: str  # system, user, assistant or tool
    text: list[bytes]  # JSON-escaped
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # the call that a tool's message answers


class Joint(NamedTuple):
    """Template text, and the message that follows it."""

    text: bytes  # JSON-escaped
    tokens: int
    message: int | None  # None at the end
    strips: bool  # the template removes the message's leading space


class Delta(NamedTuple):
    """What one event adds to a reply."""

    text: str  # content or reasoning
    is_reasoning: bool
    has_tool_call: bool
    has_empty_text: bool  # a text field is there and holds nothing
    finish_reason: str | None


class Usage(NamedTuple):
    """The server's token counts. An unknown is None."""

    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    total_tokens: int | None = None

    def whole_output(self, asked: int | None) -> int | None:
        """With the reasoning, which some APIs count apart. `asked` is the reply's length, if it was cut there."""
        if self.output_tokens is None or not self.reasoning_tokens:
            return self.output_tokens
        both = self.output_tokens + self.reasoning_tokens
        by_total = (self.total_tokens or 0) - (self.input_tokens or 0)
        is_apart = self.reasoning_tokens > self.output_tokens or both in (by_total, asked)
        return both if is_apart else self.output_tokens


class UsageUpdate(NamedTuple):
    """Counts that a stream gives over several events, with the prompt's in three parts. An unknown is None."""

    uncached_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None

    def over(self, earlier: "UsageUpdate") -> "UsageUpdate":
        return UsageUpdate(*(old if new is None else new for new, old in zip(self, earlier, strict=True)))

    def total(self) -> Usage:
        prompt = (self.uncached_tokens or 0) + (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)
        return Usage(prompt or None, self.output_tokens, self.cache_read_tokens, None)


class StreamEvent(NamedTuple):
    """One event of a reply, in no API's own words."""

    deltas: list[Delta]
    usage: Usage | None = None
    fingerprint: str | None = None
    is_error: bool = False
    usage_update: UsageUpdate | None = None


NOTHING = StreamEvent([])
ReadEvent = Callable[[Json], StreamEvent]
"""Raises AttributeError or TypeError for a document that is no event of this API."""


@dataclass(frozen=True)
class Endpoint(ABC):
    """One API of a server, for one model. `extra` is added to every body, and None in it removes a field."""

    model: str
    extra: Json = field(default_factory=dict)
    only_max_tokens: bool = False  # the server does not know the newer name of the output limit

    path: ClassVar[str]  # below the API's root, which is usually /v1
    server_applies_template: ClassVar[bool]

    def fields(self, max_tokens: int, **overrides: object) -> Json:
        """A body, less its prompt."""
        merged = self.usual_fields(max_tokens) | self.extra | overrides
        return {name: value for name, value in merged.items() if value is not None}

    @abstractmethod
    def usual_fields(self, max_tokens: int) -> Json:
        """Those that ask for a stream of exactly this length, with its usage."""

    @abstractmethod
    def prompt_fields(self, messages: list[Json], render: Callable[[], str]) -> Json:
        """The prompt's part of a body. `render` applies the chat template to the messages."""

    @abstractmethod
    def prompt_parts(
        self, shape: str, contents: list[list[bytes]], content_bytes: int, joints: Callable[[str], list[Joint]]
    ) -> tuple[list[bytes], int]:
        """The same as JSON, in parts, with their size. It runs on the timing loop: `contents` are escaped already."""

    def tool_prompt_parts(self, tools: Sequence[Tool], messages: Sequence[ChatMessage]) -> list[bytes]:
        """The same for a prompt with tools."""
        raise NotImplementedError(f"{self.path} takes no tools")

    @staticmethod
    @abstractmethod
    def prompt_text(body: Json) -> str:
        """All the text of a body's prompt."""

    @staticmethod
    @abstractmethod
    def read_event(event: Json) -> StreamEvent:
        """See `ReadEvent`."""


def message_parts(key: bytes, shape: str, contents: list[list[bytes]], content_bytes: int) -> tuple[list[bytes], int]:
    """A JSON list of roles and texts after `key`, in parts, with their size."""
    parts = [key + _FIRST[shape[0]], *contents[0]]
    size = len(parts[0]) + content_bytes + len(_END)
    for letter, content in zip(shape[1:], contents[1:], strict=True):
        parts.append(_LATER[letter])
        parts += content
        size += len(_LATER[letter])
    parts.append(_END)
    return parts, size


def text_in(value: Any) -> str:
    """The strings of a document, less those that only label its parts."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in _LABELS]
    if isinstance(value, list):
        return " ".join(filter(None, map(text_in, value)))
    return value if isinstance(value, str) else ""


def first_count(*values: Any) -> int | None:
    """The first of these that is a count of tokens."""
    return next((value for value in values if type(value) is int and 0 <= value < 2**40), None)
