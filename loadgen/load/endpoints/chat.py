"""OpenAI's chat completions."""

from collections.abc import Callable, Sequence

import orjson

from loadgen.base.model import Json, Tool
from loadgen.load.endpoints.base import ChatMessage, Endpoint, Joint, StreamEvent, message_parts, text_in
from loadgen.load.endpoints.choices import read_choices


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
        return message_parts(b'"messages":', shape, contents, content_bytes)

    def tool_prompt_parts(self, tools: Sequence[Tool], messages: Sequence[ChatMessage]) -> list[bytes]:
        definitions = [
            _function({"name": name, "description": description, "parameters": orjson.Fragment(parameters)})
            for name, description, parameters in tools
        ]
        parts = [b'"tools":%s,"messages":[' % orjson.dumps(definitions)]
        for role, text, calls, call_id in messages:
            parts += [b'{"role":"%s","content":"' % role.encode(), *text]
            if calls:
                made = [
                    {"id": each.id, **_function({"name": each.name, "arguments": each.arguments})} for each in calls
                ]
                parts.append(b'","tool_calls":%s},' % orjson.dumps(made))
            elif role == "tool":
                parts.append(b'","tool_call_id":%s},' % orjson.dumps(call_id))
            else:
                parts.append(b'"},')
        parts[-1] = parts[-1][:-1] + b"]"
        return parts

    @staticmethod
    def prompt_text(body: Json) -> str:
        return text_in(body.get("messages"))

    @staticmethod
    def read_event(event: Json) -> StreamEvent:
        return read_choices(event)


def _function(fields: Json) -> Json:
    return {"type": "function", "function": fields}
