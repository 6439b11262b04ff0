"""What every endpoint has: a body to write, and events to read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from loadgen.model import Json

ROLES = {"s": "system", "u": "user", "a": "assistant"}
"""A conversation's shape is a string of these letters."""

OUTPUT_LIMITS = frozenset({"max_tokens", "max_completion_tokens"})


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


class StreamEvent(NamedTuple):
    """One event of a reply, in no API's own words."""

    deltas: list[Delta]
    usage: Usage | None = None
    fingerprint: str | None = None
    is_error: bool = False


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

    @staticmethod
    @abstractmethod
    def prompt_text(body: Json) -> str:
        """All the text of a body's prompt."""

    @staticmethod
    @abstractmethod
    def read_event(event: Json) -> StreamEvent:
        """See `ReadEvent`."""
