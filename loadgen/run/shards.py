"""The coordinator's hold on its shards, here and in other Slurm tasks."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from functools import partial

from loadgen.base.clock import ANCHOR_NS
from loadgen.base.errors import RunError
from loadgen.run.process.channel import Channel, Closed
from loadgen.run.process.rendezvous import Guest
from loadgen.run.process.slurm import ALONE_HINT
from loadgen.run.shard.messages import FromShard, Signalled, ToShard


class ShardLink:
    """The channel to one shard, and where that shard runs."""

    def __init__(
        self, rank: int, host: str | None, anchor_ns: int, hear: Callable[["ShardLink", FromShard | Closed], None]
    ) -> None:
        self.rank = rank  # of its Slurm task
        self.host, self.anchor_ns = host, anchor_ns
        self.channel: Channel[FromShard, ToShard] = Channel(partial(hear, self))

    def name(self, shard: int) -> str:
        if self.host is None:
            return f"shard {shard}"
        return f"shard {shard} (Slurm task {self.rank} on {self.host})"


class Shards:
    """All the shards of a job. Their messages go to the current run's `listener`."""

    def __init__(self, tasks: int, per_task: int, on_signal: Callable[[str], None]) -> None:
        self.tasks = tasks
        self.listener: Callable[[ShardLink, FromShard | Closed], None] = lambda link, message: None
        self._links: list[ShardLink] = []
        self._per_task, self._on_signal = per_task, on_signal
        self._complete = asyncio.Event()

    async def add(
        self, connection: socket.socket, rank: int = 0, host: str | None = None, anchor_ns: int = ANCHOR_NS
    ) -> None:
        link = ShardLink(rank, host, anchor_ns, self._hear)
        await link.channel.connect(connection)
        self._links.append(link)
        self._links.sort(key=lambda each: each.rank)
        if len(self._links) == self.tasks * self._per_task:
            self._complete.set()

    def greeter(self) -> Callable[[Guest], object]:
        """Takes guests in from any thread."""
        loop = asyncio.get_running_loop()
        return lambda guest: asyncio.run_coroutine_threadsafe(self.add(*guest), loop)

    async def wait_for_all(self, timeout_s: float) -> list[ShardLink]:
        """Every shard, in an order that spreads a few shards over all tasks."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._complete.wait(), timeout_s)
        if not self._complete.is_set():
            ranks = [link.rank for link in self._links]
            missing = ", ".join(str(rank) for rank in range(self.tasks) if ranks.count(rank) < self._per_task)
            reason = f"Slurm task {missing} did not come within {timeout_s:g} s (--join-timeout); {ALONE_HINT}"
            raise RunError("task_missing", reason)
        links = [link for slot in range(self._per_task) for link in self._links[slot :: self._per_task]]
        for shard, link in enumerate(links):
            if not link.channel.open:
                raise RunError("shard_died", f"{link.name(shard)} died")
        return links

    def close(self) -> None:
        self.listener = lambda link, message: None
        for link in self._links:
            link.channel.close()

    def _hear(self, link: ShardLink, message: FromShard | Closed) -> None:
        if isinstance(message, Signalled):
            self._on_signal(message.name)
        else:
            self.listener(link, message)
