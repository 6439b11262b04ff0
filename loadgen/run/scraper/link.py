"""The coordinator's end of the channel to the scraper."""

import asyncio
import contextlib
from collections.abc import Callable

from loadgen.run.process.channel import Channel, Closed
from loadgen.run.scraper.messages import FromScraper, Sampled, SampleNow, ToScraper

ANSWER_TIMEOUT_S = 3.0


class ScraperLink:
    """Asks the scraper for samples, and passes its news to the current run's `listener`."""

    def __init__(self) -> None:
        self.listener: Callable[[FromScraper | Closed], None] = lambda _: None
        self.channel: Channel[FromScraper, ToScraper] = Channel(self._hear)
        self._answers: dict[SampleNow, asyncio.Event] = {}

    async def sample_now(self, last: bool = False) -> None:
        """A scraper that is dead or stuck never holds up the run."""
        if self.channel.open:
            request = SampleNow(last)
            answered = self._answers[request] = asyncio.Event()
            self.channel.send(request)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(answered.wait(), ANSWER_TIMEOUT_S)

    def close(self) -> None:
        self.listener = lambda _: None
        self.channel.close()

    def _hear(self, message: FromScraper | Closed) -> None:
        if isinstance(message, Sampled):
            self._answers[message.request].set()
            return
        if isinstance(message, Closed):
            for answered in self._answers.values():
                answered.set()
        self.listener(message)
