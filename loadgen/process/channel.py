"""The control channel between loadgen's own processes: pickled messages over a socket that both ends trust."""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar, cast

_LENGTH = struct.Struct("!Q")
KEEPALIVE_S = 3
Heard = TypeVar("Heard")
Sent = TypeVar("Sent")


class Closed(NamedTuple):
    """The last message that a listener hears."""


class Unwritable(NamedTuple):
    """A child could not write to the run folder."""

    error: OSError


class Channel(asyncio.Protocol, Generic[Heard, Sent]):
    """One end of a channel, typed by the messages that it hears and sends."""

    def __init__(self, listener: Callable[[Heard | Closed], None]) -> None:
        self.open = False
        self._listener = listener
        self._buffer = bytearray()

    async def connect(self, connection: socket.socket) -> None:
        if connection.family != socket.AF_UNIX:  # so that a node that loses power is noticed
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in filter(None, (getattr(socket, name, None) for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"))):
                connection.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE_S)
        await asyncio.get_running_loop().create_connection(lambda: self, sock=connection)

    def send(self, message: Sent) -> None:
        if self.open and not self._transport.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._transport.write(_LENGTH.pack(len(data)) + data)

    def close(self) -> None:
        if self.open:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self.open = cast(asyncio.Transport, transport), True

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH.size and len(buffer) >= (end := _LENGTH.size + _LENGTH.unpack_from(buffer)[0]):
            message = pickle.loads(buffer[_LENGTH.size : end])
            del buffer[:end]
            self._listener(message)

    def connection_lost(self, error: Exception | None) -> None:
        self.open = False
        self._listener(Closed())
