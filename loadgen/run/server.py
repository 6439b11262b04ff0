"""A server that we start for `--serve`, from its start until it is gone."""

import asyncio
import itertools
import json
import os
import socket
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from pathlib import Path

from loadgen.base.files import plain
from loadgen.plan.command import ServerCommand, is_key_name
from loadgen.plan.options import Plan
from loadgen.run.process import keeper
from loadgen.run.process.children import python_calling


class StartedServer:
    """One start of a command. `run/process/keeper.py` owns its processes."""

    def __init__(self, command: str, url: str, log: Path, process: Process, on_exit: Callable[[str], None]) -> None:
        self.command, self.url, self.log = command, url, log
        self.exit: str | None = None  # how it ended by itself, with the last lines of its log
        self._keeper, self._on_exit = process, on_exit
        self.watching = asyncio.create_task(self._watch())

    @classmethod
    async def start(cls, plan: Plan, folder: Path, on_exit: Callable[[str], None]) -> "StartedServer":
        assert plan.serve is not None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = ServerCommand.parse(plan.serve).on_port(port)
        log = next(path for n in itertools.count(1) if not (path := folder / f"server-{n}.log").exists())
        secrets = [*plan.secrets(), *(value for name, value in os.environ.items() if is_key_name(name))]
        order = {"words": command.words, "env": command.env, "log": str(log), "secrets": secrets}
        # In a session of its own, the keeper is spared a signal to our whole process group.
        process = await asyncio.create_subprocess_exec(
            *python_calling(keeper.__name__, "main"), stdin=PIPE, stdout=PIPE, start_new_session=True
        )
        assert process.stdin is not None and process.stdout is not None
        process.stdin.write(json.dumps(order).encode() + b"\n")
        await process.stdout.readline()
        return cls(plan.serve, f"http://{plan.serve_host}:{port}", log, process, on_exit)

    async def stop(self) -> None:
        """Returns once every process of the server is gone."""
        self.watching.cancel()
        assert self._keeper.stdin is not None
        if self._keeper.returncode is None:
            self._keeper.stdin.write(keeper.END)
        self._keeper.stdin.close()
        await self._keeper.wait()

    async def _watch(self) -> None:
        assert self._keeper.stdout is not None
        report = await self._keeper.stdout.readline()
        how, last_lines = json.loads(report) if report else ("lost the process that kept it", [])
        self.exit = f"the server {how}"
        if last_lines:
            self.exit += f"; {self.log} ends: " + " | ".join(map(plain, last_lines))
        self._on_exit(self.exit)
