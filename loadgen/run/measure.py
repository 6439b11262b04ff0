"""The load of one run, from warm-up to the last reply: the run control wired to shards, scraper and console."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from time import monotonic, monotonic_ns
from typing import TYPE_CHECKING, Any

from loadgen.base.clock import NS_PER_S, Timeline
from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.reasons import Code
from loadgen.inferencex.phase_log import PhaseLog
from loadgen.load.schedule.admission import Share
from loadgen.load.schedule.cursor import LEAST_AHEAD, Cursor
from loadgen.load.schedule.run_control import RunControl
from loadgen.load.schedule.shard_control import Measure, Order, PlayWarmTurns, Status, StopSending
from loadgen.run.journal import Journal
from loadgen.run.live import Live
from loadgen.run.process.channel import Closed, Unwritable
from loadgen.run.profilers import Profilers
from loadgen.run.scraper.link import ScraperLink
from loadgen.run.shard.assignment import Assignment
from loadgen.run.shard.messages import (
    CannotStart,
    FromShard,
    RecordsWritten,
    SessionsDrawn,
    SessionsWanted,
    TraceSent,
    TraceWanted,
)
from loadgen.run.shards import ShardLink
from loadgen.run.trace_loader import TraceLoader
from loadgen.run.watchdog import Watchdog

if TYPE_CHECKING:
    from loadgen.run.panel import Panel
    from loadgen.run.prometheus import Exporter

TICK_S = 0.25
UPDATE_S = 2.0  # How often the live view reads new records where no terminal shows it.
LEAST_SHARE_OF_DURATION, LEAST_S = 0.1, 60.0  # before --until-ci may end a run: whichever is shorter


class Measurement:
    """Gives the shards their assignments, relays the run control's orders, and shows the progress."""

    def __init__(
        self,
        assignment: Assignment,
        links: list[ShardLink],
        traces: TraceLoader,
        scraper: ScraperLink,
        journal: Journal,
        console: Console,
        beside: Callable[["Measurement"], Coroutine[Any, Any, None]] | None = None,
    ) -> None:
        """`beside` runs during the measured phase."""
        self._assignment, self._links, self._traces = assignment, links, traces
        self._scraper, self._journal, self._console, self._beside = scraper, journal, console, beside
        self._plan = assignment.plan
        self._timeline = Timeline(monotonic_ns)
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        self.control = RunControl(assignment.plan, len(links), self._timeline, self._orders.put_nowait)
        self.live = Live(journal.folder.info.shape, keep_all=assignment.plan.until_ci is not None)
        self.panel: Panel | None = None
        self.phase_log: PhaseLog | None = None
        self.profilers: Profilers | None = None
        self._opening: asyncio.Task[None] | None = None
        self._began = self._next_update = self._next_ci_check = monotonic()
        self._measuring = False
        self._watchdog = Watchdog(len(links), monotonic())
        self._cursor = Cursor(assignment.plan.conc)  # a lone shard keeps its own
        self._over = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._bad_input: InputError | None = None
        traces.on_broken = self._broken

    async def run(self, exporter: "Exporter | None") -> None:
        self._journal.event("warmup", shards=[link.name(k) for k, link in enumerate(self._links)])
        for shard, link in enumerate(self._links):
            share = Share(shard, len(self._links))
            link.channel.send(replace(self._assignment, share=share, anchor_ns=link.anchor_ns))
        self._tasks.append(asyncio.create_task(self._relay_orders()))
        if self._console.live:
            from loadgen.run.panel import Panel  # rich is slow to import

            self.panel = Panel(self._plan, self.live)
        over = asyncio.create_task(self._over.wait())
        try:
            while not (await asyncio.wait([over], timeout=TICK_S))[0]:
                self._tick()
                if exporter is not None:
                    exporter.show(self.live, self.control.in_flight, self._plan.conc)
        finally:
            for task in [over, *self._tasks]:
                task.cancel()
        await asyncio.wait(self._tasks)
        if self._bad_input is not None:
            raise self._bad_input

    def stop(self, code: Code, reason: str, grace_s: float = 0) -> None:
        self._journal.stop(code, reason)
        self.control.stop(code, reason, grace_s)
        if self._opening is not None:
            self._opening.cancel()
        if code in ("cancelled", "time_limit"):
            self._watchdog.hurry()

    def hear(self, link: ShardLink, message: FromShard | Closed) -> None:
        if link not in self._links:
            return
        shard = self._links.index(link)
        self._watchdog.hear(shard)
        match message:
            case Status():
                self.control.hear(shard, message)
            case RecordsWritten(lines):
                self.live.add(lines)
                self._journal.folder.count_records(shard, lines)
            case TraceWanted(position):
                self._traces.fetch(position, lambda packed: link.channel.send(TraceSent(position, packed)))
            case SessionsWanted(count):
                numbers = self._cursor.draw(count)
                link.channel.send(
                    SessionsDrawn(numbers, self._traces.parsed(numbers[0] % self._assignment.corpus_size))
                )
                self._parse_ahead()
            case Unwritable(error):
                self.unwritable(error)
            case CannotStart(reason):
                self._journal.stop("shard_died", f"{link.name(shard)}: {reason}")
                link.channel.close()
            case Closed(cut_off) if not self.control.statuses[shard].finished:
                self._lose(shard, "is out of reach" if cut_off else "died")
        if self.control.stopped:
            self._journal.stop(*self.control.stopped)
        if self.phase_log is not None:
            self.phase_log.see(self.control)
        if self.control.finished:
            self._over.set()

    def unwritable(self, error: OSError) -> None:
        self._journal.folder.release_reserve()
        self.stop("disk_full", f"cannot write {error.filename} ({error.strerror})")

    def _lose(self, shard: int, how: str) -> None:
        reason = f"{self._links[shard].name(shard)} {how}"
        self._journal.stop("shard_died", reason)
        self.control.lose(shard, reason)

    def _parse_ahead(self) -> None:
        numbers = range(self._cursor.next, self._cursor.next + LEAST_AHEAD)
        self._traces.prefetch(number % self._assignment.corpus_size for number in numbers)

    def _broken(self, position: int, error: InputError) -> None:
        """A lane's first trace is bad input. A later one must not cost the hour already measured."""
        if position < self._plan.conc and self.control.began_ns is None:
            self._bad_input = self._bad_input or error
            self.stop("bad_input", "a trace cannot be read")
        else:
            self._journal.warn(f"played the next trace instead of {error}")

    async def _relay_orders(self) -> None:
        while True:
            order = await self._orders.get()
            if isinstance(order, PlayWarmTurns) and len(self._links) > 1:
                self._parse_ahead()
            elif isinstance(order, StopSending):
                self._watchdog.expect_end(order.grace_ns / NS_PER_S)
            elif isinstance(order, Measure):
                if not await self._open_profilers():
                    continue
                await self._scraper.sample_now()
                self._watchdog.expect_end(self._plan.duration + self._plan.grace)
                self._check_tokens()
                self._journal.event("measure")
                self._console.announce(f"measuring for up to {self._plan.duration:g} s")
                self._began, self._measuring = monotonic(), True
                self._next_ci_check = self._began + min(LEAST_S, LEAST_SHARE_OF_DURATION * self._plan.duration)
                if self.profilers and (window := self._plan.profiler_window):
                    self._tasks.append(asyncio.create_task(self._profile_between(self.profilers, *window)))
                if self._beside is not None:
                    self._tasks.append(asyncio.create_task(self._beside(self)))
            for link in self._links:
                link.channel.send(order)

    async def _open_profilers(self) -> bool:
        """Before the clock starts, since it can take minutes. Gives whether the run is still to be measured."""
        if not self.profilers or self._plan.profiler_window:
            return True
        if not self.control.stopped:
            self._console.say("starting the profilers")
            self._opening = asyncio.create_task(self._start(self.profilers))
            self._tasks.append(self._opening)
            await asyncio.wait([self._opening])
        return not self.control.stopped

    async def _start(self, profilers: Profilers) -> None:
        if (cause := await profilers.start()) is not None:
            self.stop("profiler", cause)

    async def _profile_between(self, profilers: Profilers, from_s: float, to_s: float) -> None:
        await asyncio.sleep(from_s)
        await self._start(profilers)
        await asyncio.sleep(to_s - from_s)  # A slow start does not shorten the profile.
        profilers.stop()

    def _tick(self) -> None:
        self._timeline.fire()
        if monotonic() >= self._next_update:
            self._next_update = monotonic() + (TICK_S if self._console.live else UPDATE_S)
            self._check_tokens()
        now, plan, control = monotonic(), self._plan, self.control
        for shard in self._watchdog.tick(now):
            if not control.statuses[shard].finished:
                self._lose(shard, "is stopped or stuck")
                self._links[shard].channel.close()
        if self._journal.error is not None and not control.stopped:
            self.unwritable(self._journal.error)
        elapsed_s, flying = now - self._began, f"{control.in_flight} in flight"
        label = "[simulated] " if self._journal.simulated else ""
        if not self._measuring:
            ended = sum(status.warmup_outcomes.total() for status in control.statuses)
            self._console.progress(f"{label}warm-up {elapsed_s:.0f} s: {ended} ended, waiting for {flying}")
            return
        ending = elapsed_s > plan.duration or bool(control.stopped)
        if self.panel is not None:
            self._console.panel(self.panel.draw(label, elapsed_s, control.in_flight, ending))
        else:
            clock = f"{elapsed_s:.0f}/{plan.duration:.0f} s"
            if ending:
                clock += ", waiting for the last replies"
            self._console.progress(f"{label}{clock} | {flying} | {self.live.line(elapsed_s)}")
        if plan.until_ci is not None and now >= self._next_ci_check and not ending:
            self._next_ci_check = now + max(1.0, elapsed_s / 20)
            if self.live.known_within(plan.until_ci):
                self.stop("until_ci", f"every P90 is known to within {plan.until_ci:.1%}", plan.grace)

    def _check_tokens(self) -> None:
        self.live.update()
        if (ratio := self.live.token_ratio()) is not None and (tokenizer := self._journal.folder.info.setup.tokenizer):
            text = f"the server counts {ratio:.2f} times the planned prompt tokens; is {tokenizer.name} its tokenizer?"
            self._journal.warn(text, once="token gap")
