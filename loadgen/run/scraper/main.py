"""The scraper: a process that samples every worker's metrics, and GPU power, into the run folder."""

import asyncio
import contextlib
import socket
from time import monotonic, monotonic_ns

import numpy as np
import uvloop

from loadgen.base.files import plain
from loadgen.engines import discovery
from loadgen.engines.discovery import Worker
from loadgen.engines.metric_names import SeriesMap, map_series
from loadgen.engines.prometheus import PageReader
from loadgen.load.client.pages import Fetcher
from loadgen.results.folder import folder as names
from loadgen.results.folder.metrics import MetricsWriter
from loadgen.run.process.channel import Channel, Closed, Unwritable
from loadgen.run.process.priority import yield_cpu
from loadgen.run.scraper.messages import FromScraper, Sampled, ScrapeOrder, ToScraper, WorkersFound, WorkerTotals
from loadgen.run.scraper.power import PowerSampler

TIMEOUT_S = 5.0
FLUSH_S = 2.0
SAMPLE_NOW_S = 1.0
"""The longest that the start or the end of the measurement waits for a sample of every healthy worker."""


class _Target:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.pages = worker, worker.pages
        self.reader, self.mapping, self.values = PageReader(), SeriesMap(), np.empty(0)
        self.lock = asyncio.Lock()
        self.problem: str | None = None
        self.tried = self.abandoned = False
        self.took_s = 0.0


class Scraper:
    """Scrapes the workers for one run."""

    def __init__(self, order: ScrapeOrder, channel: Channel[ToScraper, FromScraper]) -> None:
        self._order, self._channel = order, channel
        self._fetch = Fetcher(order.plan, TIMEOUT_S)
        self._writer, self._appender = MetricsWriter(), names.Appender()
        self._targets: dict[str, _Target] = {}
        self._listed = asyncio.Event()
        self._tasks = {asyncio.create_task(self._run())}

    async def sample_now(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SAMPLE_NOW_S):
                await self._listed.wait()
                hopeful = [t for t in self._targets.values() if t.took_s < SAMPLE_NOW_S or t.problem is None]
                await asyncio.gather(*map(self._scrape, hopeful))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for target in self._targets.values():
            if not target.tried:
                self._writer.gap(target.worker.url, self._now_ns(), "no answer before the run ended")
        self._fetch.close()
        self._flush()
        self._appender.close()

    async def _run(self) -> None:
        workers, routed = await discovery.find_workers(self._fetch, self._order.url, self._order.named)
        first = [self._add(worker) for worker in workers]
        self._listed.set()
        self._tasks.add(asyncio.create_task(self._first_round(first)))
        for number, target in enumerate(first):
            self._tasks.add(asyncio.create_task(self._poll(target, 1 + number / len(first))))
        while True:
            self._flush()
            await asyncio.sleep(FLUSH_S)
            listed = await discovery.from_router(self._fetch, self._order.url) if routed else None
            for worker in listed or ():
                if worker.url not in self._targets and len(self._targets) < discovery.MAX_WORKERS:
                    self._tasks.add(asyncio.create_task(self._poll(self._add(worker), 0)))

    async def _first_round(self, targets: list[_Target]) -> None:
        await asyncio.gather(*map(self._scrape, targets))
        self._channel.send(WorkersFound({target.worker.url: target.problem for target in targets}))

    def _add(self, worker: Worker) -> _Target:
        self._writer.announce(worker.url, worker.role)
        return self._targets.setdefault(worker.url, _Target(worker))

    async def _poll(self, target: _Target, phase: float) -> None:
        """Workers take turns within the interval, so the scraper never holds a core for long."""
        interval_s = self._order.plan.scrape_interval
        due = monotonic() + phase * interval_s
        while not target.abandoned:
            await asyncio.sleep(due - monotonic())
            await self._scrape(target)
            due = max(due + interval_s, monotonic())

    async def _scrape(self, target: _Target) -> None:
        async with target.lock:
            if target.abandoned:
                return
            began = monotonic()
            page = await discovery.fetch_page(self._fetch.redacted, target.pages)
            target.took_s, target.tried = monotonic() - began, True
        url = target.worker.url
        if page.body is None:
            target.problem = plain(page.cause, 200)
            target.abandoned = page.wrong_kind and not target.reader.series
            self._writer.gap(url, self._now_ns(), target.problem, page.refused)
            return
        new, changed = target.reader.read(page.body)
        self._writer.sample(url, self._now_ns(), new, changed)
        if new:
            target.mapping = map_series(target.reader.series)
            target.values = np.concatenate([target.values, np.full(len(new), np.nan)])
        target.problem = None if target.mapping.engine else discovery.NO_ENGINE_SERIES
        if self._order.send_totals:
            target.values[list(changed)] = list(changed.values())
            self._channel.send(WorkerTotals(target.worker, target.mapping, target.mapping.totals(target.values)))

    def _now_ns(self) -> int:
        return monotonic_ns() + self._order.anchor_ns

    def _flush(self) -> None:
        if data := self._writer.take():
            self._appender.append(self._order.folder / names.METRICS, data)
        if self._appender.error is not None:
            self._channel.send(Unwritable(self._appender.error))


async def _serve(connection: socket.socket) -> None:
    inbox: asyncio.Queue[ToScraper | Closed] = asyncio.Queue()
    channel: Channel[ToScraper, FromScraper] = Channel(inbox.put_nowait)
    await channel.connect(connection)
    samplers: list[Scraper | PowerSampler] = []
    while not isinstance(message := await inbox.get(), Closed):
        if isinstance(message, ScrapeOrder):
            if not message.plan.no_metrics:
                samplers.append(Scraper(message, channel))
            if message.plan.power:
                samplers.append(PowerSampler(message, channel.send))
            continue
        await asyncio.gather(*(sampler.sample_now() for sampler in samplers))
        while message.last and samplers:
            samplers.pop().close()
        channel.send(Sampled(message))
    for sampler in samplers:
        sampler.close()


def main(connection: socket.socket) -> None:
    yield_cpu()
    uvloop.run(_serve(connection))
