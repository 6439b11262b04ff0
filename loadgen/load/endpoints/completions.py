"""OpenAI's text completions."""

from collections.abc import Callable

from loadgen.base.model import Json
from loadgen.load.endpoints.base import Endpoint, Joint, StreamEvent
from loadgen.load.endpoints.choices import read_choices


class Completions(Endpoint):
    """Takes text, to which loadgen has applied the chat template."""

    path = "/completions"
    server_applies_template = False

    def usual_fields(self, max_tokens: int) -> Json:
        return {
            "model": self.model,
            "stream": True,
            "max_tokens": max_tokens,
            "ignore_eos": True,
            "stream_options": {"include_usage": True},
        }

    def prompt_fields(self, messages: list[Json], render: Callable[[], str]) -> Json:
        return {"prompt": render()}

    def prompt_parts(
        self, shape: str, contents: list[list[bytes]], content_bytes: int, joints: Callable[[str], list[Joint]]
    ) -> tuple[list[bytes], int]:
        parts = [b'"prompt":"']
        for joint in joints(shape):
            parts.append(joint.text)
            if joint.message is not None and (content := contents[joint.message]):
                parts.append(content[0].lstrip(b" ") if joint.strips else content[0])
                parts += content[1:]
        parts.append(b'"')
        return parts, sum(map(len, parts))

    @staticmethod
    def prompt_text(body: Json) -> str:
        return str(body.get("prompt", ""))

    @staticmethod
    def read_event(event: Json) -> StreamEvent:
        return read_choices(event)
