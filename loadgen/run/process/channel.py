"""The control channel between loadgen's own processes: pickled messages over a socket that both ends trust."""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar, cast

_LENGTH = struct.Struct("!Q")
KEEPALIVE_S = 3
CUT_OFF_S = 20  # under the watchdog's limit, so that a lost task has stopped when the results are written
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": KEEPALIVE_S,
    "TCP_KEEPINTVL": KEEPALIVE_S,
    "TCP_USER_TIMEOUT": CUT_OFF_S * 1000,  # keepalive is off while data is unacknowledged, which takes 15 min to fail
}
Heard = TypeVar("Heard")
Sent = TypeVar("Sent")


class Closed(NamedTuple):
    """The last message that a listener hears."""

    cut_off: bool = False  # the network failed; the other end may be alive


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
        if connection.family != socket.AF_UNIX:  # so that a node that loses power or its link is noticed
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_OPTIONS.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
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
        self._listener(Closed(cut_off=isinstance(error, OSError) and not isinstance(error, ConnectionError)))
