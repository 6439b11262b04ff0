"""The bench: what the runs of one job share. Every command that sends load is a coroutine that is given one."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, TypeVar

from loadgen.console import Console
from loadgen.engines.discovery import named_workers
from loadgen.errors import RunError
from loadgen.golden.verify import Point
from loadgen.plan import Plan
from loadgen.preflight.canary import Canary
from loadgen.preflight.setup import Setup, Text, load_text
from loadgen.process import limits, rendezvous, slurm
from loadgen.process.channel import Channel
from loadgen.process.children import STOP_SIGNALS, Children
from loadgen.process.slurm import SlurmStep
from loadgen.process.threads import in_thread
from loadgen.prompt.format import named_files
from loadgen.run.replay import Replay
from loadgen.run.shards import Shards
from loadgen.run.trace_loader import TraceLoader
from loadgen.scraper.link import ScraperLink
from loadgen.workload.corpus import open_corpus

if TYPE_CHECKING:
    from loadgen.figures.run import Run
    from loadgen.run.prometheus import Exporter

T = TypeVar("T")
RECHECK_S = 60.0
"""How long to wait for a server that was healthy earlier in the job and that nobody has restarted."""


class Coordinator:
    def __init__(self, plan: Plan, out: Path, console: Console, step: SlurmStep | None) -> None:
        """Reads every input, so that a bad one is refused before anything starts."""
        self.plan, self.out, self.console = plan, out, console
        self.tasks = step.tasks if step else 1
        self.golden = _golden_point(plan, console)
        self.workers = named_workers(plan.metrics, os.environ if plan.url else {})
        self.corpus = None if plan.isl else open_corpus(plan.traces).narrowed(plan.max_context_length, plan.max_traces)
        self.files = named_files(plan)
        plan.request_headers()
        self.url = plan.url or ""
        self.stopped: tuple[str, str] | None = None
        self.restarted = True
        self.loading: asyncio.Future[Text] | None = None
        self.digest: asyncio.Future[str] | None = None
        self.setup: Setup | None = None
        self.shelf: TraceLoader | None = None
        self.canary: Canary | None = None
        self.exporter: Exporter | None = None
        self._step = step
        self._current: Replay | None = None

    @property
    def open_loop(self) -> bool:
        return self.plan.rate is not None or (self.corpus is not None and self.corpus.format == "log")

    async def run(self, out: Path, wait_s: float | None = None, **changes: object) -> "Run":
        """One run of the plan, with these fields changed."""
        plan = replace(self.plan, out=str(out), **changes)  # type: ignore[arg-type]
        wait_s = wait_s or (plan.wait if self.restarted else min(plan.wait, RECHECK_S))
        self._current, self.restarted = Replay(self, plan, out, wait_s), False
        if self.stopped:
            asyncio.get_running_loop().call_soon(self._current.stop, *self.stopped)
        try:
            await self._current.run()
        finally:
            self._current = None
        from loadgen.report.write import write_reports

        return write_reports(out, self.console.say)

    def stop(self, code: str, reason: str) -> None:
        """End the current run at once, and the job with it."""
        if self.stopped is None:
            self.stopped = code, reason
            self._stopping.set()
            if self._current is not None:
                self._current.stop(code, reason)

    async def unless_stopped(self, work: Awaitable[T]) -> T | None:
        task, stopping = asyncio.ensure_future(work), asyncio.create_task(self._stopping.wait())
        await asyncio.wait([task, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if task.cancel():
            await asyncio.wait([task])
            return None
        return task.result()

    def play(self, job: Callable[["Coordinator"], Awaitable[T]], lanes: int, seconds: float, fork: bool) -> T:
        """`lanes` is the most that any run will have, and `seconds` how long the job should take."""
        per_task = limits.processes_for(self.plan, -(-lanes // self.tasks))
        limits.check_ports(lanes // self.tasks)
        limits.raise_file_limit(0 if self.open_loop else lanes // self.tasks // per_task)
        with contextlib.closing(Children(fork)) as children:
            shards = [children.start("loadgen.shard.main") for _ in range(per_task)]
            scraper = None if self.plan.no_metrics else children.start("loadgen.scraper.main")
            simulator = None if self.plan.url else children.start("loadgen.sim.child")
            main = self._main(job, shards, scraper, simulator, seconds)
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                pass
            else:  # as in a notebook
                with ThreadPoolExecutor(1) as pool:
                    return pool.submit(asyncio.run, main).result()
            return asyncio.run(main)

    async def _main(
        self,
        job: Callable[["Coordinator"], Awaitable[T]],
        shards: list[socket.socket],
        scraper: socket.socket | None,
        simulator: socket.socket | None,
        seconds: float,
    ) -> T:
        plan = self.plan
        self._stopping = asyncio.Event()
        self.crew, self.scraper = Shards(self.tasks, len(shards), self._signalled), ScraperLink()
        with contextlib.ExitStack() as stack, _signals(self._signalled):
            stack.callback(self._close)
            if plan.tokenizer is not None:
                self.loading = in_thread(lambda: load_text(plan, self.files))
            if self._step is not None:
                stack.callback(rendezvous.Host(self.out, self._step, len(shards), self.crew.greeter()).close)
            if plan.prometheus_port is not None:
                from loadgen.run.prometheus import Exporter

                self.exporter = stack.enter_context(
                    contextlib.closing(Exporter(plan.prometheus_host, plan.prometheus_port))
                )
            for connection in shards:
                await self.crew.add(connection)
            if scraper is not None:
                await self.scraper.channel.connect(scraper)
            if simulator is not None:
                stack.callback((await self._start_simulator(simulator)).close)
            self._mind_time_limit(seconds)
            return await job(self)

    async def _start_simulator(self, connection: socket.socket) -> Channel:
        from loadgen.sim.settings import Settings

        inbox: asyncio.Queue[tuple[str, ...]] = asyncio.Queue()
        channel = await Channel.over(connection, lambda *message: inbox.put_nowait(message))
        settings = Settings(port=0, model=self.plan.model or Settings.model)
        if self.golden is not None:
            settings = replace(settings, k=self.golden.k, acceptance=(self.golden.length,))
        channel.send("serve", replace(settings, tokenizer=str(self.files.vocabulary) if self.files else None))
        verb, *address = await inbox.get()
        if verb != "ready":
            if self.loading is not None:
                await self.loading  # most likely the cause
            raise RunError("simulator", "the simulator did not start")
        self.url = address[0]
        return channel

    def _mind_time_limit(self, seconds: float) -> None:
        if (left_s := slurm.seconds_left(os.environ)) is None:
            return
        if seconds > left_s:
            self.console.say(f"warning: the plan takes {seconds:.0f} s, but the job's time limit leaves {left_s:.0f} s")
        asyncio.get_running_loop().call_later(left_s, self.stop, "time_limit", "the job's time limit is near")

    def _signalled(self, name: str) -> None:
        self.stop("cancelled", f"cancelled by {name}")

    def _close(self) -> None:
        self.crew.listener = self.scraper.listener = lambda *_: None
        self.crew.close()
        self.scraper.channel.close()
        if self.shelf is not None:
            self.shelf.close()


def _golden_point(plan: Plan, console: Console) -> Point | None:
    if plan.golden is None and plan.recipe is None:
        return None
    from loadgen.recipes.choose import point_for

    if (point := point_for(plan)) is None:
        console.say(f"{plan.recipe} keeps its real acceptance, so there is no pin to verify")
    return point


@contextlib.contextmanager
def _signals(on_signal: Callable[[str], None]) -> Iterator[None]:
    loop, interrupts = asyncio.get_running_loop(), 0

    def handle(number: int, _: FrameType | None) -> None:
        nonlocal interrupts
        interrupts += number == signal.SIGINT
        if interrupts > 1:
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(on_signal, signal.Signals(number).name)

    in_main = threading.current_thread() is threading.main_thread()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [number for number in STOP_SIGNALS if in_main and not (number == signal.SIGHUP and under_nohup)]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
