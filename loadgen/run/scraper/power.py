"""Sampling GPU power into the run folder."""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic, monotonic_ns

from loadgen.base.files import plain
from loadgen.engines.power import Meter, MeterError, open_meters
from loadgen.load.client.pages import Fetcher
from loadgen.results.folder import folder as names
from loadgen.results.folder.lines import PowerLine
from loadgen.run.scraper.messages import NoPower, ScrapeOrder

TIMEOUT_S = 2.5
SAMPLE_NOW_S = 2.0


class PowerSampler:
    """Samples every meter for one run."""

    def __init__(self, order: ScrapeOrder, tell: Callable[[NoPower], None]) -> None:
        self._order, self._tell = order, tell
        self._fetch, self._appender = Fetcher(order.plan), names.Appender()
        self._meters = open_meters(order.plan.power, self._fetch.redacted)
        self._failed: set[str] = set()
        for meter in self._meters:  # so that one that never answers is still known
            self._write(PowerLine(ns=self._now_ns(), meter=meter.name, watts={}))
        self._tasks = [asyncio.create_task(self._poll(meter)) for meter in self._meters]

    async def sample_now(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(self._sample, self._meters)), SAMPLE_NOW_S)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._fetch.close()
        self._appender.close()

    async def _poll(self, meter: Meter) -> None:
        while True:
            due = monotonic() + meter.interval_s
            await self._sample(meter)
            await asyncio.sleep(due - monotonic())

    async def _sample(self, meter: Meter) -> None:
        try:
            watts, cause = await asyncio.wait_for(meter.read(), TIMEOUT_S), "it lists no GPU's power"
        except MeterError as error:
            watts, cause = {}, plain(error, 200)
        except TimeoutError:
            watts, cause = {}, f"no answer within {TIMEOUT_S:g} s"
        line = PowerLine(ns=self._now_ns(), meter=meter.name, watts=watts)
        if not any(watts.values()):
            line["gap"] = cause
            if meter.name not in self._failed:
                self._failed.add(meter.name)
                self._tell(NoPower(meter.name, cause))
        self._write(line)

    def _write(self, line: PowerLine) -> None:
        self._appender.append(self._order.folder / names.POWER, names.line(line))

    def _now_ns(self) -> int:
        return monotonic_ns() + self._order.anchor_ns
