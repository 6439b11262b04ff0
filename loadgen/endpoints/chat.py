"""OpenAI's chat completions."""

from collections.abc import Callable

from loadgen.endpoints.base import ROLES, Endpoint, Joint, StreamEvent
from loadgen.endpoints.choices import read_choices
from loadgen.model import Json

_FIRST = {letter: b'"messages":[{"role":"%s","content":"' % role.encode() for letter, role in ROLES.items()}
_LATER = {letter: b'"},{"role":"%s","content":"' % role.encode() for letter, role in ROLES.items()}
_END = b'"}]'


class Chat(Endpoint):
    """Takes messages, and applies the chat template itself."""

    path = "/chat/completions"
    server_applies_template = True

    def usual_fields(self, max_tokens: int) -> Json:
        return {
            "model": self.model,
            "stream": True,
            "max_tokens" if self.only_max_tokens else "max_completion_tokens": max_tokens,
            "ignore_eos": True,
            "stream_options": {"include_usage": True},
        }

    def prompt_fields(self, messages: list[Json], render: Callable[[], str]) -> Json:
        return {"messages": messages}

    def prompt_parts(
        self, shape: str, contents: list[list[bytes]], content_bytes: int, joints: Callable[[str], list[Joint]]
    ) -> tuple[list[bytes], int]:
        parts = [_FIRST[shape[0]], *contents[0]]
        size = len(parts[0]) + content_bytes + len(_END)
        for letter, content in zip(shape[1:], contents[1:], strict=True):
            parts.append(_LATER[letter])
            parts += content
            size += len(_LATER[letter])
        parts.append(_END)
        return parts, size

    @staticmethod
    def prompt_text(body: Json) -> str:
        return " ".join(message["content"] for message in body.get("messages", ()))

    @staticmethod
    def read_event(event: Json) -> StreamEvent:
        return read_choices(event)
