"""Counting the tokens of a reply that only passes through, in the words of any API."""

import contextlib
import re

import orjson

from loadgen.base.files import MB
from loadgen.base.model import Json, LoggedCounts
from loadgen.workload.parsing.fields import part

MAX_LINE_BYTES = 16 * MB
_TOKEN = re.compile(rb'"(content|reasoning|reasoning_content|arguments|text|thinking|partial_json)": ?"[^"]')
_END = re.compile(rb'^\s*\[DONE\]|"(?:finish|stop)_reason":\s*"[^"]|"type":\s*"message_stop"')
_RESPONSE_EVENT = re.compile(rb'"type":\s*"response\.([\w.]+)"')
_BROKEN_END = re.compile(rb'"finish_reason":\s*"(?:abort|error|cancel|timeout)|"object":\s*"error"')
_ANTHROPIC_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class ReplyCounter:
    """Token counts from a reply in any API, streamed or whole."""

    def __init__(self, streamed: bool) -> None:
        self.first_s: float | None = None
        self.chunks = 0
        self.response_id: str | None = None  # by which a later request to /v1/responses may continue this one
        self._failed = self._ended = False
        self._streamed, self._held = streamed, bytearray()
        self._usage: Json = {}

    @property
    def succeeded(self) -> bool:
        """The reply came to its proper end, with no error on the way."""
        return self._ended and not self._failed

    def feed(self, data: bytes, now_s: float) -> None:
        if len(self._held) <= MAX_LINE_BYTES:
            self._held += data
        if self._streamed and b"\n" in data:
            *lines, self._held = self._held.split(b"\n")
            for line in lines:
                self._read(bytes(line), now_s)

    def close(self, now_s: float) -> LoggedCounts:
        """As the server counted them. A gateway writes 0 for a length that it does not know."""
        self._read(bytes(self._held), now_s)
        counts = {name: value for name, value in self._usage.items() if type(value) is int and value >= 0}
        input_tokens = counts.get("prompt_tokens", sum(counts.get(name, 0) for name in _ANTHROPIC_INPUTS))
        output_tokens = counts.get("completion_tokens", counts.get("output_tokens"))
        details = part(self._usage.get("prompt_tokens_details") or self._usage.get("input_tokens_details"))
        cached = counts.get("cache_read_input_tokens", details.get("cached_tokens"))
        known = type(cached) is int and 0 <= cached <= input_tokens
        return LoggedCounts(input_tokens or None, cached if known else None, output_tokens or None)

    def _read(self, line: bytes, now_s: float) -> None:
        data = line.removeprefix(b"data:")
        named = _RESPONSE_EVENT.search(data)  # other events than its deltas only repeat the text
        if named[1].endswith(b".delta") if named else _TOKEN.search(data):
            self.first_s, self.chunks = self.first_s or now_s, self.chunks + 1
        if self._streamed or line.startswith((b"data:", b"event:")):  # routers get the content type wrong
            self._ended |= named[1] in (b"completed", b"incomplete") if named else bool(_END.search(data))
        else:
            self._ended = len(data) > MAX_LINE_BYTES or _is_json(data)
        self._failed |= bool(_BROKEN_END.search(data))
        if b'"usage"' in data or b'"error"' in data:
            with contextlib.suppress(ValueError, AttributeError, TypeError):
                event = orjson.loads(data)
                event = event.get("response") or event
                self._failed |= bool(event.get("error")) or event.get("status") in ("failed", "cancelled")
                if event.get("object") == "response":
                    self.response_id = str(event.get("id"))
                usage = event.get("usage") or (event.get("message") or {}).get("usage") or {}
                self._usage |= {name: value for name, value in usage.items() if value is not None}


def _is_json(data: bytes) -> bool:
    try:
        orjson.loads(data)
    except orjson.JSONDecodeError:
        return False
    return True
