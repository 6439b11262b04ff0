"""The coordinator's end of the channel to the scraper."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from loadgen.process.channel import CLOSED, Channel

ANSWER_TIMEOUT_S = 3.0


class ScraperLink:
    def __init__(self) -> None:
        self.listener: Callable[..., None] = lambda *_: None
        self.channel = Channel(self._hear)
        self._answers: dict[str, asyncio.Event] = {}

    async def ask(self, verb: str) -> None:
        """A scraper that is dead or stuck never holds up the run."""
        if self.channel.open:
            answered = self._answers[verb] = asyncio.Event()
            self.channel.send(verb)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(answered.wait(), ANSWER_TIMEOUT_S)

    def _hear(self, verb: str, *arguments: Any) -> None:
        if verb == "done":
            self._answers[arguments[0]].set()
            return
        for answered in self._answers.values() if verb == CLOSED else ():
            answered.set()
        self.listener(verb, *arguments)
