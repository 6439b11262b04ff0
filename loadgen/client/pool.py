"""The client of one server: keep-alive connections without limit, and the one retry that is ours to make."""

import asyncio
import errno
import socket
import ssl
from collections import Counter
from collections.abc import Callable
from functools import partial
from time import monotonic_ns
from urllib.parse import urlsplit

from loadgen.client import batching, kernel
from loadgen.client.connection import Connection, TransportConnection
from loadgen.client.gaps import GapWatch, StalledSince, never_stalled
from loadgen.client.readers import Reader, StreamReader
from loadgen.endpoints.base import Endpoint
from loadgen.files import plain
from loadgen.model import NO_ANSWER, NO_CONNECTION, ErrorKind, Failure, Reply, Request
from loadgen.version import __version__

PAGE_TIMEOUT_S = 10.0
LOCAL_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)
SHORTEST_SECRET = 8


class Client:
    """Sends requests to one origin. A header's value never shows in an error that it returns."""

    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        timeout_s: float | None = None,
        stalled_ns: StalledSince = never_stalled,
    ) -> None:
        self.gap_histogram: Counter[int] = Counter()  # of the requests that ask for it
        self._stalled_ns = stalled_ns
        parts = urlsplit(url)
        self._host = parts.hostname or ""
        self._port = parts.port or (443 if parts.scheme == "https" else 80)
        self._prefix = parts.path
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._timeout_s = timeout_s
        self._addresses: list[str] = []
        self._forecast = batching.Forecast()
        self._idle: list[Connection] = []
        usual = {"Host": parts.netloc, "User-Agent": f"loadgen/{__version__}", "Content-Type": "application/json"}
        named = {name.lower(): f"{name}: {value}\r\n" for name, value in (usual | headers).items()}
        self._headers = "".join(named.values()).encode()
        self._secrets = [word for value in headers.values() for word in value.split() if len(word) >= SHORTEST_SECRET]

    async def send(self, endpoint: Endpoint, request: Request, reply: Reply) -> None:
        """Fill in `reply`. It holds what had come so far even if this is cancelled."""
        head = self._head("POST", endpoint.path, b"%sContent-Length: %d\r\n" % (request.headers, request.size))
        expected_chunks = 0 if request.sample_gaps else self._forecast.chunks(request.max_tokens)
        gaps = GapWatch(reply, self.gap_histogram if request.sample_gaps else None, self._stalled_ns)
        reader = partial(StreamReader, reply, request, endpoint.read_event, expected_chunks, gaps)
        await self._exchange(head, request.parts, reader, self._timeout_s)
        self._forecast.learn(request.max_tokens, reply)

    async def page(self, path: str, body: bytes | None = None, timeout_s: float = PAGE_TIMEOUT_S) -> tuple[int, bytes]:
        """GET, or POST if there is a body. See `Fetch` for what it gives."""
        length = b"" if body is None else b"Content-Length: %d\r\n" % len(body)
        head = self._head("GET" if body is None else "POST", path, length)
        reader = await self._exchange(head, [body or b""], lambda: Reader(Reply()), timeout_s)
        if (error := reader.reply.error) is None:
            return 200, bytes(reader.body)
        if error.kind in ("connect", "local"):
            return NO_CONNECTION, error.message.encode()
        return NO_ANSWER if reader.reply.status in (0, 200) else reader.reply.status, error.message.encode()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _head(self, method: str, path: str, headers: bytes) -> bytes:
        return b"%s %s HTTP/1.1\r\n%s%s\r\n" % (method.encode(), (self._prefix + path).encode(), self._headers, headers)

    async def _exchange(
        self, head: bytes, parts: list[bytes], new_reader: Callable[[], Reader], timeout_s: float | None
    ) -> Reader:
        reader = new_reader()
        reply = reader.reply
        connection = self._reusable()
        try:
            async with asyncio.timeout(timeout_s):
                if connection is not None:
                    await connection.exchange(head, parts, reader)
                    if not reader.began:  # the server had closed it while idle: no fault of the turn's
                        reply.error, reply.end_ns, reply.resent = None, None, True
                        connection, reader = None, new_reader()
                        reply = reader.reply
                if connection is None and (connection := await self._connect(reader)):
                    await connection.exchange(head, parts, reader)
        except TimeoutError:
            reader.fail(_timed_out(reply, connection, timeout_s or 0), monotonic_ns())
        finally:
            if connection is not None:
                if connection.open and connection.uploaded and reader.http.keep_alive and reply.end_ns is not None:
                    self._idle.append(connection)
                else:
                    connection.close()
        if reply.error is not None:
            reply.error = Failure(reply.error.kind, self._without_secrets(reply.error.message))
        return reader

    def _reusable(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).open:
                return connection
        return None

    async def _connect(self, reader: Reader) -> Connection | None:
        loop = asyncio.get_running_loop()
        began = monotonic_ns()
        errors: list[OSError] = []
        try:
            if not self._addresses:
                found = await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
                self._addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        except (OSError, UnicodeError) as error:
            errors.append(error if isinstance(error, OSError) else OSError(str(error)))
        for address in list(self._addresses):
            try:
                connection = await self._open(address)
            except OSError as error:
                errors.append(error)
                continue
            self._addresses.sort(key=address.__ne__)
            reader.reply.connect_ns = connection.handshake_ns(monotonic_ns() - began)
            return connection
        self._addresses = []  # a restarted server may have moved
        remote = [error for error in errors if error.errno not in LOCAL_ERRORS]
        where = f"cannot connect to {self._host}:{self._port}"
        kind: ErrorKind
        kind, cause = ("connect", remote[0]) if remote else ("local", errors[0])
        reader.fail(Failure(kind, f"{where} ({plain(cause, 200)})"), monotonic_ns())
        return None

    async def _open(self, address: str) -> Connection:
        if kernel.SUPPORTED and self._tls is None:
            return await kernel.KernelConnection.to(address, self._port, self._stalled_ns)
        name = self._host if self._tls else None
        loop = asyncio.get_running_loop()
        return (
            await loop.create_connection(TransportConnection, address, self._port, ssl=self._tls, server_hostname=name)
        )[1]

    def _without_secrets(self, message: str) -> str:
        for secret in self._secrets:
            message = message.replace(secret, "[hidden]")
        return message


def _timed_out(reply: Reply, connection: Connection | None, timeout_s: float) -> Failure:
    if connection is None:
        return Failure("connect", f"no connection within {timeout_s:g} s")
    if reply.chunks:
        return Failure("stall", f"the reply began but had not ended after {timeout_s:g} s")
    if connection.unread_by_server():
        return Failure("slow_read", f"the server had not read the request after {timeout_s:g} s")
    return Failure("timeout", f"no token within {timeout_s:g} s")
