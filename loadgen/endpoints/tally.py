"""Counting the tokens of a reply that only passes through, in OpenAI's or Anthropic's words."""

import contextlib
import re

import orjson

from loadgen.files import MB
from loadgen.model import Json

MAX_LINE_BYTES = 16 * MB
_TOKEN = re.compile(rb'"(content|reasoning|reasoning_content|arguments|text|thinking|partial_json)": ?"[^"]')
_ANTHROPIC_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Tally:
    """Token counts from a reply in either API, streamed or whole."""

    def __init__(self, streamed: bool) -> None:
        self.first_s: float | None = None
        self.chunks = 0
        self.failed = False
        self._streamed, self._held = streamed, bytearray()
        self._usage: Json = {}

    def feed(self, data: bytes, now_s: float) -> None:
        if len(self._held) <= MAX_LINE_BYTES:
            self._held += data
        if self._streamed and b"\n" in data:
            *lines, self._held = self._held.split(b"\n")
            for line in lines:
                self._read(bytes(line), now_s)

    def close(self, now_s: float) -> tuple[int | None, int]:
        """The input and output tokens."""
        self._read(bytes(self._held), now_s)
        counts = {name: value for name, value in self._usage.items() if type(value) is int and value >= 0}
        input_tokens = counts.get("prompt_tokens", sum(counts.get(name, 0) for name in _ANTHROPIC_INPUTS))
        output_tokens = counts.get("completion_tokens", counts.get("output_tokens", self.chunks))
        return input_tokens or None, output_tokens

    def _read(self, line: bytes, now_s: float) -> None:
        data = line.removeprefix(b"data:")
        if _TOKEN.search(data):
            self.first_s, self.chunks = self.first_s or now_s, self.chunks + 1
        if b'"usage"' in data or b'"error"' in data:
            with contextlib.suppress(ValueError, AttributeError, TypeError):
                event = orjson.loads(data)
                self.failed |= bool(event.get("error"))
                usage = event.get("usage") or (event.get("message") or {}).get("usage") or {}
                self._usage |= {name: value for name, value in usage.items() if value is not None}
