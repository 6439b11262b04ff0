"""The simulator's side of the OpenAI API: reading a request, and wording a reply."""

import itertools
import random
import re
import time
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from loadgen.model import SIMULATOR, Json
from loadgen.prompt.codetext import NOUNS
from loadgen.servermodel.cache import Prompt
from loadgen.servermodel.engine import EngineRequest
from loadgen.sim.settings import Settings
from loadgen.sim.tokens import PromptReader

DEFAULT_MAX_TOKENS = 16
_FACT = re.compile(r"My name is (\w+)\. What is my name")


class CompletionRequest(NamedTuple):
    """What the simulator reads from a request's body."""

    model: Any
    prompt: Prompt
    max_tokens: int
    stream: bool
    wants_usage: bool
    answer: str | None  # to the canary's question, the only one that the simulator understands


def read_request(body: bytes, chat: bool, reader: PromptReader) -> CompletionRequest:
    """Raises ValueError with words for the client."""
    try:
        request = orjson.loads(body)
        if chat:
            messages = [(str(message["role"]), _text(message.get("content"))) for message in request["messages"]]
            prompt, last = reader.chat(messages), messages[-1][1]
        else:
            prompt, last = reader.text(request["prompt"]), request["prompt"]
        max_tokens = int(request.get("max_completion_tokens") or request.get("max_tokens") or DEFAULT_MAX_TOKENS)
        usage = bool((request.get("stream_options") or {}).get("include_usage"))
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ValueError(f"malformed request ({error!r})") from None
    if max_tokens < 1:
        raise ValueError("max_tokens must be at least 1")
    fact = _FACT.search(last) if "What is my name?" in last[-2000:] else None
    return CompletionRequest(
        request.get("model"), prompt, max_tokens, bool(request.get("stream")), usage, fact[1] if fact else None
    )


def _text(content: Any) -> str:
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else str(content or "")


def words(asked: CompletionRequest, corrupt: bool) -> Iterator[str]:
    if corrupt:
        return (f" {random.choice('!#%&?@') * 3}" for _ in itertools.count())
    start = asked.prompt.tokens % len(NOUNS)
    answer = [asked.answer] if asked.answer else []
    return (f" {word}" for word in itertools.chain(answer, NOUNS[start:], itertools.cycle(NOUNS)))


def error(message: str, status: int) -> Json:
    return {"error": {"message": message, "type": "simulated_error", "code": status}}


class ReplyWriter:
    """The events of one streamed reply, or the body of an unstreamed one."""

    def __init__(self, settings: Settings, chat: bool) -> None:
        self._chat = chat
        self._finish = "stop" if settings.dialect == "atom" else "length"
        self._finishes_with_text = settings.dialect == "vllm"  # the others give the finish reason a chunk of its own
        self._about = {
            "id": f"cmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if chat else "text_completion",
            "created": int(time.time()),
            "model": settings.model,
            "system_fingerprint": SIMULATOR,
        }
        # A token's event is serialized once, around a NUL that stands for its text.
        self._before, self._after = self._event([self._choice("\0", None)]).split(b"\\u0000")

    def opening(self) -> bytes:
        delta = {"role": "assistant", "content": ""}
        return self._event([{"index": 0, "delta": delta, "finish_reason": None}]) if self._chat else b": ready\n\n"

    def tokens(self, text: str, last: bool) -> bytes:
        """`text` needs no escaping."""
        if last and self._finishes_with_text:
            return self._event([self._choice(text, self._finish)])
        return self._before + text.encode() + self._after

    def closing(self, sequence: EngineRequest, wants_usage: bool) -> bytes:
        usage = self._event([], usage=_usage(sequence)) if wants_usage else b""
        finish = b"" if self._finishes_with_text else self._event([self._choice("", self._finish)])
        return finish + usage + b"data: [DONE]\n\n"

    def whole(self, sequence: EngineRequest, text: str) -> Json:
        content = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        about = self._about | {"object": "chat.completion"} if self._chat else self._about
        return about | {"choices": [{"index": 0, **content, "finish_reason": "length"}], "usage": _usage(sequence)}

    def _choice(self, text: str, finish: str | None) -> Json:
        content = {"delta": {"content": text}} if self._chat else {"text": text}
        return {"index": 0, **content, "finish_reason": finish}

    def _event(self, choices: list[Json], **more: Json) -> bytes:
        return b"data: " + orjson.dumps(self._about | {"choices": choices, **more}) + b"\n\n"


def _usage(sequence: EngineRequest) -> Json:
    return {
        "prompt_tokens": sequence.prompt.tokens,
        "completion_tokens": sequence.generated,
        "total_tokens": sequence.prompt.tokens + sequence.generated,
        "prompt_tokens_details": {"cached_tokens": sequence.cached},
    }
