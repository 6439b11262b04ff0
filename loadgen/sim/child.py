"""The simulator as a child process: the target of a run that names no server."""

import asyncio
import socket

import uvloop

from loadgen.process.channel import Channel
from loadgen.process.limits import raise_file_limit
from loadgen.sim.server import serve
from loadgen.sim.settings import Settings


async def _serve(connection: socket.socket) -> None:
    inbox: asyncio.Queue[tuple[object, ...]] = asyncio.Queue()
    channel = await Channel.over(connection, lambda *message: inbox.put_nowait(message))
    settings = (await inbox.get())[-1]
    if isinstance(settings, Settings):
        serving = asyncio.create_task(serve(settings, lambda url: channel.send("ready", url)))
        await asyncio.wait([serving, asyncio.create_task(inbox.get())], return_when=asyncio.FIRST_COMPLETED)


def main(connection: socket.socket) -> None:
    raise_file_limit()
    uvloop.run(_serve(connection))
