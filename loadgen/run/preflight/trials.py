"""The preflight: a few small requests that show whether an hour of load would mean anything."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import orjson

from loadgen.base.errors import RunError
from loadgen.base.model import SIMULATOR, Reply
from loadgen.load.endpoints.base import OUTPUT_LIMITS
from loadgen.run.preflight.probes import ATTEMPTS, Prober
from loadgen.workload.prompt import codetext
from loadgen.workload.prompt.bodies import marker
from loadgen.workload.prompt.format import PromptFormat
from loadgen.workload.prompt.framing import LIMITS, TRIAL_SHAPE

QUESTION = " Reply with the single word yes"  # a model left alone would stop at once
OUTPUT_TOKENS, LONGER_OUTPUT_TOKENS = 12, 128
ENDLESS_CHUNKS = 512  # a trial that goes on past this many is hung up on
SAMPLE_LINES = 24
_FILLS = (" The file is open", " Read the next line", " It has no value", " Check the first result", " Now stop")


class Trial(NamedTuple):
    """A prompt that the server answered."""

    shape: str
    contents: list[str]
    tokens: int  # as the server counted the prompt


@dataclass
class Findings:
    """The trials from which our token counts are fitted to the server's."""

    prompt_format: PromptFormat
    short: Trial
    long: Trial | None  # `short` and more text
    dialogue: Trial | None
    roles: Trial | None  # starts with a system message, if the template takes one
    simulated: bool


class Preflight:
    """Sends the trial requests, and judges their replies."""

    def __init__(self, prober: Prober, prompt_format: PromptFormat, warn: Callable[[str], None]) -> None:
        self._prober, self._format, self._warn = prober, prompt_format, warn
        self._opening = marker(prober.nonce, -1) + QUESTION
        overridden = any(prompt_format.endpoint.extra.get(name) for name in OUTPUT_LIMITS)
        self._endless_after = None if overridden else ENDLESS_CHUNKS

    async def run(self, served: list[str]) -> Findings:
        sample = f" {codetext.generate(SAMPLE_LINES).strip()} end"

        def other_trials() -> asyncio.Future[tuple[Trial | None, Trial | None, Trial | None]]:
            return asyncio.gather(self.with_text(sample), self._trial("uau"), self._roles())

        first = asyncio.ensure_future(self._ask("u", [self._opening], OUTPUT_TOKENS))
        others = other_trials()
        try:
            reply = await first
            if reply.output_tokens != OUTPUT_TOKENS and (obeyed := await self._try_max_tokens(reply)) is not None:
                await _cancel(others)
                reply, others = obeyed, other_trials()
            short = Trial("u", [self._opening], self._judge(reply, served))
            if reply.chunks == 1 and reply.output_tokens == OUTPUT_TOKENS:
                await self._check_buffering()
            long, dialogue, roles = await others
        finally:
            await _cancel(others)
        return Findings(self._format, short, long, dialogue, roles, reply.fingerprint == SIMULATOR)

    async def _try_max_tokens(self, disobeyed: Reply) -> Reply | None:
        """An older server ignores or refuses `max_completion_tokens`. If it obeys `max_tokens`, it is sent that."""
        older = replace(self._format.endpoint, only_max_tokens=True)
        may_help = disobeyed.error is None or disobeyed.error.kind in ("http_error", "dropped")
        if not may_help or older.fields(OUTPUT_TOKENS) == self._format.endpoint.fields(OUTPUT_TOKENS):
            return None
        body = replace(self._format, endpoint=older).body("u", [self._opening], OUTPUT_TOKENS)
        reply = await self._prober.insist("preflight", older, body, attempts=1, drop_after=self._endless_after)
        if reply.error is not None or reply.output_tokens != OUTPUT_TOKENS:
            return None
        self._format = replace(self._format, endpoint=older)
        return reply

    async def with_text(self, text: str) -> Trial | None:
        return await self._trial("u", [self._opening + text])

    async def tokenize(self, text: str) -> int | None:
        """By `/tokenize`, in vLLM's and llama.cpp's words at once."""
        ask = {"model": self._format.endpoint.model, "prompt": text, "content": text, "add_special_tokens": False}
        status, body = await self._prober.client.page("/tokenize", orjson.dumps(ask), timeout_s=3)
        try:
            tokens = orjson.loads(body)["tokens"] if status == 200 else None
        except (ValueError, KeyError, TypeError):
            return None
        return len(tokens) if isinstance(tokens, list) and tokens else None

    def _judge(self, reply: Reply, served: list[str]) -> int:
        model = self._format.endpoint.model
        unlisted = f"the server does not list {model!r}, only {', '.join(served[:5])}"
        listed = model in served or not served or served == ["unknown"]
        if reply.error is not None and reply.error.kind == "dropped":
            raise RunError(
                "preflight",
                f"the output limit does not hold: a trial of {OUTPUT_TOKENS} tokens went on past {ENDLESS_CHUNKS}",
            )
        if reply.error is not None:
            cause = reply.error.message if listed else f"{reply.error.message}; {unlisted}"
            raise RunError("preflight", f"a trial request failed: {cause}")
        if reply.input_tokens is None or reply.output_tokens is None:
            raise RunError("preflight", "the server's stream has no `usage`, so tokens cannot be counted")
        if not listed:
            self._warn(f"{unlisted}, but it answers")
        if reply.output_tokens < OUTPUT_TOKENS:
            self._warn(
                f"ignore_eos does not hold: a trial asked for {OUTPUT_TOKENS} tokens and got {reply.output_tokens}"
            )
        elif reply.output_tokens > OUTPUT_TOKENS:
            self._warn(f"the output limit does not hold: asked for {OUTPUT_TOKENS} tokens, got {reply.output_tokens}")
        return reply.input_tokens

    async def _check_buffering(self) -> None:
        """Speculation or a stream interval can put a short reply into one chunk, but not a longer one."""
        reply = await self._ask("u", [self._opening], LONGER_OUTPUT_TOKENS, attempts=1)
        if reply.error is None and reply.chunks == 1:
            self._warn("a trial reply came in one piece; if something buffers the stream, TTFT and ITL are wrong")

    async def _roles(self) -> Trial | None:
        """Finds the least merging that the server's template accepts."""
        for limits in LIMITS[LIMITS.index(self._format.limits) :]:
            shape = limits.apply(TRIAL_SHAPE)
            contents = self._contents(shape)
            reply = await self._ask(shape, contents, 1, attempts=3)
            if reply.error is None:
                self._format = replace(self._format, limits=limits)
                return None if reply.input_tokens is None else Trial(shape, contents, reply.input_tokens)
            refused = reply.error.kind in ("http_error", "server_error", "stream_error")
            if not refused or not self._format.endpoint.server_applies_template:
                break
        return None

    def _contents(self, shape: str) -> list[str]:
        return [self._opening if index == shape.index("u") else _FILLS[index] for index in range(len(shape))]

    async def _trial(self, shape: str, contents: list[str] | None = None) -> Trial | None:
        contents = contents or self._contents(shape)
        reply = await self._ask(shape, contents, 1, attempts=3)
        return None if reply.error or reply.input_tokens is None else Trial(shape, contents, reply.input_tokens)

    async def _ask(self, shape: str, contents: list[str], max_tokens: int, attempts: int = ATTEMPTS) -> Reply:
        body = self._format.body(shape, contents, max_tokens)
        return await self._prober.insist("preflight", self._format.endpoint, body, attempts, self._endless_after)


async def _cancel(trials: asyncio.Future[Any]) -> None:
    trials.cancel()
    await asyncio.gather(trials, return_exceptions=True)
