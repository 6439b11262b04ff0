"""The coordinator of a job: its child processes, its signals and its time limit."""

import asyncio
import contextlib
import math
import os
import socket
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from loadgen.base.console import Console
from loadgen.base.errors import RunError
from loadgen.base.reasons import Code, Stop
from loadgen.plan.options import Plan
from loadgen.results.folder.info import SetupInfo
from loadgen.results.folder.lock import locked
from loadgen.run.inputs import read_inputs
from loadgen.run.process import limits, rendezvous, slurm
from loadgen.run.process.channel import Channel, Closed
from loadgen.run.process.children import EXIT_S, Children
from loadgen.run.process.signals import handling_signals
from loadgen.run.process.slurm import SlurmStep
from loadgen.run.replay import Replay, Resources
from loadgen.run.scraper.link import ScraperLink
from loadgen.run.server import StartedServer
from loadgen.run.setup_cache import SetupCache
from loadgen.run.shards import Shards

if TYPE_CHECKING:
    from loadgen.results.run import Run

T = TypeVar("T")
RECHECK_S = 60.0
"""How long to wait for a server that was healthy earlier in the job and that nobody has restarted."""
SIMULATOR_START_S = 60.0


class _Connections(NamedTuple):
    shards: list[socket.socket]
    scraper: socket.socket | None
    simulator: socket.socket | None


class Coordinator:
    """Plays the runs of one job. Every command that sends load is a coroutine that is given one."""

    def __init__(self, plan: Plan, out: Path, console: Console, step: SlurmStep | None) -> None:
        self.plan, self.out, self.console = plan, out, console
        self.inputs = read_inputs(plan, console)
        self.shape = self.inputs.shape(plan)
        self.stopped: Stop | None = None
        self.check_setup: Callable[[SetupInfo], None] = lambda _: None
        self.logs_phases = False
        self._step = step
        self._tasks = step.tasks if step else 1
        self._server_may_be_starting = True
        self._current: Replay | None = None
        self._simulator_url = ""
        self.last_plan = plan  # with the URL of its server
        self.server: StartedServer | None = None

    @property
    def url(self) -> str:
        """Of the server that the last run went to. It is empty once a server that we started is gone."""
        if self.last_plan.serve and (self.server is None or self.server.exit):
            return ""
        return self.last_plan.urls[0]

    def play(self, job: Callable[["Coordinator"], Awaitable[T]], lanes: int, seconds: float, fork: bool) -> T:
        """`lanes` is the most that any run will have, and `seconds` how long the job should take."""
        per_task = limits.processes_for(self.plan, math.ceil(lanes / self._tasks))
        limits.check_ports(lanes // self._tasks)
        limits.raise_file_limit(lanes // self._tasks // per_task if self.shape.lanes else 0)
        with locked(self.out), contextlib.closing(Children(fork)) as children:
            connections = _Connections(
                shards=[children.start("loadgen.run.shard.main") for _ in range(per_task)],
                scraper=children.start("loadgen.run.scraper.main") if self.plan.samples_anything else None,
                simulator=None if self.plan.url or self.plan.serve else children.start("loadgen.run.simulator"),
            )
            return _run_to_end(self._main(job, connections, seconds))

    async def run(self, out: Path, plan: Plan, wait_s: float | None = None, page: bool = True) -> "Run":
        """One run, with its report. `plan` may differ from the job's in its load and its server."""
        if plan.serve:
            plan = replace(plan, url=(await self._serve(plan)).url)
        self.last_plan = replace(plan, url=plan.url or self._simulator_url)
        if wait_s is None:
            wait_s = plan.wait if self._server_may_be_starting else min(plan.wait, RECHECK_S)
        self._server_may_be_starting = False
        with locked(out):
            self._current = Replay(self._resources, replace(plan, out=str(out)), self.last_plan.urls[0], out, wait_s)
            if self.stopped:
                asyncio.get_running_loop().call_soon(self._current.interrupt, self.stopped)
            try:
                await self._current.run(self.server.watching if plan.serve and self.server else None)
            finally:
                self._current = None
            from loadgen.results.report.write import write_reports  # not before the first request

            return write_reports(out, self.console.say, page=page)

    async def end_server(self) -> None:
        """Returns once the server that we started, if any, is gone."""
        if (server := self.server) is not None:
            self.server = None
            await server.stop()

    async def _serve(self, plan: Plan) -> StartedServer:
        """The server of this plan's command, which is started unless it is running."""
        if self.server is None or self.server.exit or self.server.command != plan.serve:
            await self.end_server()
            self.server = await StartedServer.start(plan, self.out, self._server_exited)
            self.console.say(f"starting {plan.saved()['serve']}; its log is {self.server.log}")
            self.expect_restart()
        return self.server

    def _server_exited(self, reason: str) -> None:
        if self._current is not None:
            self._current.interrupt(Stop("server_died" if self._current.healthy else "unhealthy", reason))
        else:
            self.console.say(reason)

    def expect_restart(self) -> None:
        """The next run waits for the server as long as the first did."""
        self._server_may_be_starting = True

    def stop(self, code: Code, reason: str) -> None:
        """End the current run at once, and the job with it."""
        if self.stopped is None:
            self.stopped = Stop(code, reason)
            self._stopping.set()
            if self._current is not None:
                self._current.interrupt(self.stopped)

    async def unless_stopped(self, work: Coroutine[Any, Any, None]) -> None:
        """Work between runs. If it fails, the job stops."""
        task, stopping = asyncio.create_task(work), asyncio.create_task(self._stopping.wait())
        await asyncio.wait([task, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if task.cancel():
            await asyncio.wait([task])
            return
        try:
            task.result()
        except RunError as error:
            self.stop(error.code, str(error))

    async def _main(self, job: Callable[["Coordinator"], Awaitable[T]], connections: _Connections, seconds: float) -> T:
        plan, per_task = self.plan, len(connections.shards)
        self._stopping = asyncio.Event()
        with contextlib.ExitStack() as stack, handling_signals(self._signalled):
            shards = stack.enter_context(contextlib.closing(Shards(self._tasks, per_task, self._signalled)))
            scraper = stack.enter_context(contextlib.closing(ScraperLink()))
            setup_cache = stack.enter_context(contextlib.closing(SetupCache(plan, self.inputs)))
            if self._step is not None:
                stack.callback(rendezvous.Host(self.out, self._step, per_task, shards.greeter()).close)
            exporter = None
            if plan.prometheus_port is not None:
                from loadgen.run.prometheus import Exporter

                exporter = Exporter(plan.prometheus_host, plan.prometheus_port)
                stack.callback(exporter.close)
            for connection in connections.shards:
                await shards.add(connection)
            if connections.scraper is not None:
                await scraper.channel.connect(connections.scraper)
            if connections.simulator is not None:
                self._simulator_url = await self._start_simulator(connections.simulator, setup_cache, stack)
            self._resources = Resources(
                self.inputs,
                setup_cache,
                shards,
                scraper,
                self.console,
                exporter,
                self.check_setup,
                self.logs_phases,
            )
            self._mind_time_limit(seconds)
            try:
                return await job(self)
            finally:
                await self.end_server()

    async def _start_simulator(
        self, connection: socket.socket, setup_cache: SetupCache, stack: contextlib.ExitStack
    ) -> str:
        from loadgen.run.simulator import Listening
        from loadgen.simulation.server.settings import Settings

        inbox: asyncio.Queue[Listening | Closed] = asyncio.Queue()
        channel: Channel[Listening, Settings] = Channel(inbox.put_nowait)
        await channel.connect(connection)
        stack.callback(channel.close)
        golden, files = self.inputs.golden, self.inputs.files
        settings = Settings(port=0, model=self.plan.model or Settings.model, call_tools=self.plan.tools)
        if golden is not None:
            settings = replace(settings, k=golden.k, acceptance=(golden.length,))
        channel.send(replace(settings, tokenizer=str(files.vocabulary) if files else None))
        answer, stopping = asyncio.create_task(inbox.get()), asyncio.create_task(self._stopping.wait())
        await asyncio.wait([answer, stopping], timeout=SIMULATOR_START_S, return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if self.stopped:
            await asyncio.wait([answer], timeout=EXIT_S)  # with a simulator, the run leaves a folder that says why
        if answer.cancel():
            raise RunError("simulator", "the simulator is stopped or stuck")
        if isinstance(message := answer.result(), Listening):
            return message.url
        if setup_cache.loading is not None:
            await setup_cache.loading  # a broken tokenizer is the likely cause, and gives the better message
        raise RunError("simulator", "the simulator did not start")

    def _mind_time_limit(self, seconds: float) -> None:
        if (left_s := slurm.seconds_left(os.environ)) is None:
            return
        if seconds > left_s:
            self.console.say(f"warning: the plan takes {seconds:.0f} s, but the job's time limit leaves {left_s:.0f} s")
        asyncio.get_running_loop().call_later(left_s, self.stop, "time_limit", "the job's time limit is near")

    def _signalled(self, name: str) -> None:
        self.console.interrupted |= name == "SIGINT"
        self.stop("cancelled", f"cancelled by {name}")


def _run_to_end(main: Coroutine[Any, Any, T]) -> T:
    """In a thread of its own if this one has an event loop already, as in a notebook."""
    if not _has_running_loop():
        return asyncio.run(main)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, main).result()


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
