"""Opening and closing the engines' profilers, and srt-slurm's window of Nsight Systems."""

import asyncio
import contextlib
import os
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from loadgen.base.errors import InputError
from loadgen.base.files import plain
from loadgen.base.redaction import Redactor
from loadgen.engines.identity import Server
from loadgen.load.client.pages import Fetcher
from loadgen.plan.options import Plan
from loadgen.plan.values import server_root
from loadgen.run.journal import Journal

ROUTES = ("/{}_profile", "/engine/control/{}_profile", "/engine/{}_profile")
"""The later ones are those of a Dynamo worker."""
ENGINE_TIMEOUT_S = 900.0  # An engine answers when it has written its whole profile.
HURRIED_S = 20.0
NO_ROUTE = "it has no such route; vLLM needs --profiler-config, and Dynamo's workers must be named in --metrics"
_REFUSED = re.compile(rb'"status": ?"error"')
Switch = Callable[[str], Awaitable[str | None]]
"""Takes `start` or `stop`, and gives the cause if that failed."""


def nsys_script(plan: Plan, env: Mapping[str, str]) -> str | None:
    """The hook that srt-slurm wants called, if it does. Refuses a window in which nothing would be profiled."""
    if not env.get("SRT_NSYS_CONTROL_DIR") or not (plan.url or plan.serve):
        if plan.profiler_window and not plan.server_profiler:
            raise InputError("--profiler-window needs --server-profiler, or srt-slurm's nsys hook")
        return None
    if not os.path.isfile(script := env.get("SRT_NSYS_CONTROL_SCRIPT", "")):
        raise InputError(f"SRT_NSYS_CONTROL_DIR is set, but SRT_NSYS_CONTROL_SCRIPT names no file ({script!r})")
    return os.path.abspath(script)


class Profilers:
    """Those of one run. Each that may have started is stopped, since srt-slurm fails a job whose window stays open."""

    def __init__(self, plan: Plan, servers: list[Server], journal: Journal) -> None:
        self._plan, self._journal = plan, journal
        self._switches: dict[str, Switch] = {}
        self._open: list[str] = []
        self._tried = False
        self._stopping: asyncio.Task[None] | None = None
        if script := nsys_script(plan, os.environ):
            self._switches["srt-slurm's nsys hook"] = partial(self._run_script, script)
        if plan.server_profiler:
            urls = [server["url"] for server in servers if server["role"] != "frontend"]
            urls = urls or list(map(server_root, plan.urls))
            self._switches |= {url: partial(self._ask_engine, url) for url in urls}

    def __bool__(self) -> bool:
        return bool(self._switches)

    async def start(self) -> str | None:
        """Gives the cause if one of them did not."""
        self._open, self._tried = list(self._switches), True
        causes = await self._switch("start")
        # One that refused may be busy with another's profile, which is not ours to end. The hook may be half open.
        self._open = [name for name in self._open if name not in causes or "://" not in name]
        if causes:
            return "; ".join(f"the profiler of {name} did not start: {cause}" for name, cause in causes.items())
        self._journal.event("profiler", text="started")
        self._journal.warn("a profiler ran under this load, so the figures hold its cost")
        return None

    def stop(self) -> None:
        """Begins to. `close` waits for the end."""
        if self._open and self._stopping is None:
            self._stopping = asyncio.create_task(self._stop())

    async def close(self, hurried: Callable[[], bool]) -> None:
        """Once the job has been told to end, it waits only a little longer."""
        if not self._tried and self._plan.profiler_window:
            self._journal.warn("the run ended before --profiler-window began, so nothing was profiled")
        self.stop()
        patience_s = HURRIED_S
        while self._stopping and not (await asyncio.wait([self._stopping], timeout=1))[0]:
            if (patience_s := patience_s - hurried()) <= 0:
                self._stopping.cancel()
                self._journal.warn(f"the profilers had not stopped {HURRIED_S:g} s after the job was told to end")

    async def _stop(self) -> None:
        self._journal.event("profiler", text="stopping")
        for name, cause in (await self._switch("stop")).items():
            self._journal.warn(f"the profiler of {name} did not stop: {cause}")

    async def _switch(self, action: str) -> dict[str, str]:
        causes = await asyncio.gather(*(self._switches[name](action) for name in self._open))
        return {name: cause for name, cause in zip(self._open, causes, strict=True) if cause is not None}

    async def _ask_engine(self, url: str, action: str) -> str | None:
        with contextlib.closing(Fetcher(self._plan, ENGINE_TIMEOUT_S)) as fetch:
            for route in ROUTES:
                status, body = await fetch(url + route.format(action), b"{}")
                if status == 200 and not _REFUSED.search(body):
                    return None
                if status not in (404, 405):
                    return self._quoted(body)
        return NO_ROUTE

    async def _run_script(self, script: str, action: str) -> str | None:
        """It returns when every rank has answered, or at its own timeout."""
        process = await asyncio.create_subprocess_exec(
            sys.executable, script, action, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True
        )
        try:
            output, _ = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        last_line = output.strip().rpartition(b"\n")[2]
        return f"status {process.returncode}: {self._quoted(last_line)}" if process.returncode else None

    def _quoted(self, text: bytes) -> str:
        return plain(Redactor(self._plan.secrets()).message(text.decode(errors="replace")), 200)
