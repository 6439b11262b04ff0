"""The coordinator's hold on its helper processes: shards here and in other Slurm tasks, and the scraper."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loadgen.clock import ANCHOR_NS
from loadgen.errors import RunError
from loadgen.process.channel import Channel
from loadgen.process.rendezvous import Guest


@dataclass(eq=False)
class ShardLink:
    rank: int  # of its Slurm task
    host: str | None
    anchor_ns: int
    channel: Channel

    def name(self, shard: int) -> str:
        return f"shard {shard}" + (f" (Slurm task {self.rank} on {self.host})" if self.host else "")


class Shards:
    def __init__(self, tasks: int, per_task: int, on_signal: Callable[[str], None]) -> None:
        self.members: list[ShardLink] = []
        self.listener: Callable[..., None] = lambda *_: None
        """The current run's. It is told the member, then the message."""
        self._tasks, self._per_task, self._on_signal = tasks, per_task, on_signal
        self._complete = asyncio.Event()

    async def add(
        self, connection: socket.socket, rank: int = 0, host: str | None = None, anchor_ns: int = ANCHOR_NS
    ) -> None:
        member = ShardLink(rank, host, anchor_ns, Channel(lambda *message: self._hear(member, *message)))
        await member.channel.connect(connection)
        self.members.append(member)
        self.members.sort(key=lambda each: each.rank)
        if len(self.members) == self._tasks * self._per_task:
            self._complete.set()

    def greeter(self) -> Callable[[Guest], object]:
        """Takes guests in from any thread."""
        loop = asyncio.get_running_loop()
        return lambda guest: asyncio.run_coroutine_threadsafe(self.add(*guest), loop)

    async def muster(self, timeout_s: float) -> list[ShardLink]:
        """Everyone, in an order that spreads a few shards over all tasks."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._complete.wait(), timeout_s)
        if not self._complete.is_set():
            ranks = [member.rank for member in self.members]
            missing = ", ".join(str(rank) for rank in range(self._tasks) if ranks.count(rank) < self._per_task)
            raise RunError("task_missing", f"Slurm task {missing} did not come within {timeout_s:g} s (--join-timeout)")
        members = [member for slot in range(self._per_task) for member in self.members[slot :: self._per_task]]
        for shard, member in enumerate(members):
            if not member.channel.open:
                raise RunError("shard_died", f"{member.name(shard)} died")
        return members

    def close(self) -> None:
        for member in self.members:
            member.channel.close()

    def _hear(self, member: ShardLink, verb: str, *arguments: Any) -> None:
        if verb == "signal":
            self._on_signal(*arguments)
        else:
            self.listener(member, verb, *arguments)
