"""The simulator as a child process: the target of a run that names no server."""

import asyncio
import socket
from typing import NamedTuple

import uvloop

from loadgen.run.process.channel import Channel, Closed
from loadgen.run.process.limits import raise_file_limit
from loadgen.simulation.server.settings import Settings


class Listening(NamedTuple):
    """The simulator's answer to its settings."""

    url: str


async def _serve(connection: socket.socket) -> None:
    inbox: asyncio.Queue[Settings | Closed] = asyncio.Queue()
    channel: Channel[Settings, Listening] = Channel(inbox.put_nowait)
    await channel.connect(connection)
    if isinstance(settings := await inbox.get(), Settings):
        from loadgen.simulation.server.server import (
            serve,  # the coordinator imports this file too, and needs no aiohttp
        )

        serving = asyncio.create_task(serve(settings, lambda url: channel.send(Listening(url))))
        await asyncio.wait([serving, asyncio.create_task(inbox.get())], return_when=asyncio.FIRST_COMPLETED)


def main(connection: socket.socket) -> None:
    raise_file_limit()
    uvloop.run(_serve(connection))
