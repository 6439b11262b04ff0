"""Wording the simulator's replies, in each API. A reply is text, or the call of a tool."""

import itertools
import random
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator

import orjson

from loadgen.base.model import SIMULATOR, Json
from loadgen.simulation.model.request import EngineRequest
from loadgen.simulation.server.requests import CompletionRequest
from loadgen.simulation.server.settings import Settings
from loadgen.workload.prompt.codetext import NOUNS


def words(asked: CompletionRequest, corrupt: bool) -> Iterator[str]:
    """Each needs no escaping."""
    if corrupt:
        return (f" {random.choice('!#%&?@') * 3}" for _ in itertools.count())
    start = asked.prompt.tokens % len(NOUNS)
    answer = [asked.answer] if asked.answer else []
    return (f" {word}" for word in itertools.chain(answer, NOUNS[start:], itertools.cycle(NOUNS)))


def error(message: str, status: int) -> Json:
    return {"error": {"message": message, "type": "simulated_error", "code": status}}


class ReplyWriter(ABC):
    """The events of one streamed reply, or the body of an unstreamed one."""

    def __init__(self, settings: Settings, asked: CompletionRequest, sequence: EngineRequest) -> None:
        self._settings, self._asked, self._sequence = settings, asked, sequence
        self._id, self._created = uuid.uuid4().hex, int(time.time())
        self._call, self._call_id = asked.call, f"call_{self._id}"
        self._said: list[str] = []

    def say(self, text: str, last: bool) -> str:
        """Adds words to the reply. In a call they are the one argument, which the first open and the last close."""
        if self._call is not None:
            opening = "" if self._said else f'{{{orjson.dumps(self._call.parameter).decode()}: "'
            text = opening + text + ('"}' if last else "")
        self._said.append(text)
        return text

    @abstractmethod
    def opening(self) -> bytes:
        """What is sent before the prefill."""

    @abstractmethod
    def tokens(self, text: str, last: bool) -> bytes:
        """One step's words."""

    @abstractmethod
    def closing(self) -> bytes:
        """What follows the last token."""

    @abstractmethod
    def whole(self) -> Json:
        """All that has been said, as one body."""


class CompletionsWriter(ReplyWriter):
    """OpenAI's text completions."""

    streamed_object = whole_object = "text_completion"

    def __init__(self, settings: Settings, asked: CompletionRequest, sequence: EngineRequest) -> None:
        super().__init__(settings, asked, sequence)
        self._finish = "stop" if settings.dialect == "atom" else "length"
        if self._call is not None:
            self._finish = "tool_calls"
        self._finishes_with_text = settings.dialect == "vllm"  # the others give the finish reason a chunk of its own
        self._about = {
            "id": f"cmpl-{self._id}",
            "object": self.streamed_object,
            "created": self._created,
            "model": settings.model,
            "system_fingerprint": SIMULATOR,
        }

    def opening(self) -> bytes:
        return b": ready\n\n"

    def tokens(self, text: str, last: bool) -> bytes:
        return self._chunk(
            self._delta(self.say(text, last)), self._finish if last and self._finishes_with_text else None
        )

    def closing(self) -> bytes:
        usage = self._event([], usage=self._usage()) if self._asked.wants_usage else b""
        finish = b"" if self._finishes_with_text else self._chunk(self._delta(""), self._finish)
        return finish + usage + b"data: [DONE]\n\n"

    def whole(self) -> Json:
        finish = "tool_calls" if self._call else "length"
        choice = {"index": 0, **self._content("".join(self._said)), "finish_reason": finish}
        return self._about | {"object": self.whole_object, "choices": [choice], "usage": self._usage()}

    def _delta(self, text: str) -> Json:
        return {"text": text}

    def _content(self, text: str) -> Json:
        return {"text": text}

    def _chunk(self, delta: Json, finish: str | None) -> bytes:
        return self._event([{"index": 0, **delta, "finish_reason": finish}])

    def _event(self, choices: list[Json], **more: Json) -> bytes:
        return b"data: %s\n\n" % orjson.dumps({**self._about, "choices": choices, **more})

    def _usage(self) -> Json:
        sequence = self._sequence
        return {
            "prompt_tokens": sequence.prompt.tokens,
            "completion_tokens": sequence.generated,
            "total_tokens": sequence.prompt.tokens + sequence.generated,
            "prompt_tokens_details": {"cached_tokens": sequence.not_computed},
        }


class ChatWriter(CompletionsWriter):
    """OpenAI's chat completions."""

    streamed_object, whole_object = "chat.completion.chunk", "chat.completion"

    def opening(self) -> bytes:
        return self._chunk({"delta": {"role": "assistant", "content": ""}}, None)

    def _delta(self, text: str) -> Json:
        if self._call is None or not text:
            return {"delta": {"content": text}}
        call = self._tool_call(text) if len(self._said) == 1 else {"function": {"arguments": text}}
        return {"delta": {"tool_calls": [{"index": 0, **call}]}}

    def _content(self, text: str) -> Json:
        content = {"content": None, "tool_calls": [self._tool_call(text)]} if self._call else {"content": text}
        return {"message": {"role": "assistant", **content}}

    def _tool_call(self, arguments: str) -> Json:
        assert self._call is not None
        return {"id": self._call_id, "type": "function", "function": {"name": self._call.name, "arguments": arguments}}


def _named_event(kind: str, **fields: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), orjson.dumps({"type": kind, **fields}))


class MessagesWriter(ReplyWriter):
    """Anthropic's messages. The cache is looked up after the stream opens, so only the last usage tells of it."""

    def opening(self) -> bytes:
        usage = {"input_tokens": self._sequence.prompt.tokens, "output_tokens": 0}
        return _named_event("message_start", message=self._message([], None, usage))

    def tokens(self, text: str, last: bool) -> bytes:
        start = b"" if self._said else _named_event("content_block_start", index=0, content_block=self._block(""))
        text = self.say(text, last)
        delta = (
            {"type": "input_json_delta", "partial_json": text} if self._call else {"type": "text_delta", "text": text}
        )
        return start + _named_event("content_block_delta", index=0, delta=delta)

    def closing(self) -> bytes:
        delta = {"stop_reason": self._stop_reason, "stop_sequence": None}
        ending = _named_event("message_delta", delta=delta, usage=self._usage()) + _named_event("message_stop")
        return _named_event("content_block_stop", index=0) + ending

    def whole(self) -> Json:
        return self._message([self._block("".join(self._said))], self._stop_reason, self._usage())

    @property
    def _stop_reason(self) -> str:
        return "tool_use" if self._call else "max_tokens"

    def _block(self, text: str) -> Json:
        if self._call is None:
            return {"type": "text", "text": text}
        return {"type": "tool_use", "id": self._call_id, "name": self._call.name, "input": orjson.loads(text or "{}")}

    def _message(self, content: list[Json], stop_reason: str | None, usage: Json) -> Json:
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": self._settings.model,
            "system_fingerprint": SIMULATOR,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": usage,
        }

    def _usage(self) -> Json:
        sequence = self._sequence
        return {
            "input_tokens": sequence.prompt.tokens - sequence.not_computed,
            "cache_read_input_tokens": sequence.not_computed,
            "cache_creation_input_tokens": 0,
            "output_tokens": sequence.generated,
        }


class ResponsesWriter(ReplyWriter):
    """OpenAI's responses."""

    def __init__(self, settings: Settings, asked: CompletionRequest, sequence: EngineRequest) -> None:
        super().__init__(settings, asked, sequence)
        self._numbers = itertools.count()
        self._item_id = f"item_{self._id}"
        self._place: Json = {"item_id": self._item_id, "output_index": 0}
        if self._call is None:
            self._place["content_index"] = 0
        self._status = "completed" if self._call else "incomplete"

    def opening(self) -> bytes:
        response = self._response("in_progress")
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def tokens(self, text: str, last: bool) -> bytes:
        start = b"" if self._said else self._item_start()
        if self._call is not None:
            return start + self._event("function_call_arguments.delta", **self._place, delta=self.say(text, last))
        return start + self._event("output_text.delta", **self._place, delta=self.say(text, last), logprobs=[])

    def closing(self) -> bytes:
        text = "".join(self._said)
        if self._call is not None:
            done = self._event("function_call_arguments.done", **self._place, name=self._call.name, arguments=text)
        else:
            done = self._event("output_text.done", **self._place, text=text, logprobs=[])
            done += self._event("content_part.done", **self._place, part=_output_text(text))
        done += self._event("output_item.done", output_index=0, item=self._item(self._status))
        return done + self._event(self._status, response=self.whole())

    def whole(self) -> Json:
        sequence = self._sequence
        return self._response(self._status) | {
            "output": [self._item(self._status)],
            "incomplete_details": None if self._call else {"reason": "max_output_tokens"},
            "usage": {
                "input_tokens": sequence.prompt.tokens,
                "input_tokens_details": {"cached_tokens": sequence.not_computed, "cache_write_tokens": 0},
                "output_tokens": sequence.generated,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": sequence.prompt.tokens + sequence.generated,
            },
        }

    def _item_start(self) -> bytes:
        added = self._event("output_item.added", output_index=0, item=self._item("in_progress"))
        return added if self._call else added + self._event("content_part.added", **self._place, part=_output_text(""))

    def _item(self, status: str) -> Json:
        text, about = "".join(self._said), {"id": self._item_id, "status": status}
        if self._call is not None:
            call = {"call_id": self._call_id, "name": self._call.name, "arguments": text}
            return {**about, "type": "function_call", **call}
        return {**about, "type": "message", "role": "assistant", "content": [_output_text(text)] if text else []}

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._settings.model,
            "system_fingerprint": SIMULATOR,
            "status": status,
            "output": [],
            "parallel_tool_calls": False,
            "tool_choice": "auto",
            "tools": [],
        }

    def _event(self, kind: str, **fields: object) -> bytes:
        return _named_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


WRITERS: dict[str, type[ReplyWriter]] = {
    "chat": ChatWriter,
    "completions": CompletionsWriter,
    "messages": MessagesWriter,
    "responses": ResponsesWriter,
}
