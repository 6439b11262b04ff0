"""The client of one server: keep-alive connections without limit, and the one retry that is ours to make."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable
from functools import partial
from time import monotonic_ns
from urllib.parse import urlsplit

import orjson

from loadgen.base.files import plain
from loadgen.base.model import INCURABLE, NO_ANSWER, NO_CONNECTION, ErrorKind, Failure, Reply, Request
from loadgen.base.redaction import Redactor, body_secrets, header_secrets, query_secrets
from loadgen.base.version import __version__
from loadgen.load.client import kernel
from loadgen.load.client.connection import Connection, TransportConnection
from loadgen.load.client.gaps import GapHistogram, GapWatch, StalledSince, never_stalled
from loadgen.load.client.gateway import Gateway, ProxyRefusal
from loadgen.load.client.idle_close import IdleClose
from loadgen.load.client.readers import Reader, StreamReader
from loadgen.load.endpoints.base import Endpoint
from loadgen.plan.values import api_root, server_root

PAGE_TIMEOUT_S = 10.0
LOCAL_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)
MESSAGE_CHARS = 500
QUOTING_KINDS = ("rate_limited", "server_error", "http_error", "stream_error", "overflow", "garbage", "aborted")
"""The errors whose message holds words of the server's."""
PASSING_TLS_ERRORS = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


class Client:
    """Sends requests to one origin. No key and no prompt text shows in an error that it returns."""

    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        timeout_s: float | None = None,
        stalled_ns: StalledSince = never_stalled,
        gateway: Gateway | None = None,
        gap_histogram: GapHistogram | None = None,
    ) -> None:
        """`gap_histogram` gets the gaps between the chunks of every reply."""
        self._stalled_ns, self._gap_histogram = stalled_ns, gap_histogram
        parts = urlsplit(url)
        self._host = parts.hostname or ""
        self._port = parts.port or (443 if parts.scheme == "https" else 80)
        self._root, self._api_root = server_root(parts.path), api_root(parts.path)
        self._gateway = gateway or Gateway()
        self._tls = self._gateway.tls() if parts.scheme == "https" else None
        self._timeout_s = timeout_s
        self._addresses: list[str] = []
        self._idle: list[Connection] = []
        usual = {"Host": parts.netloc, "User-Agent": f"loadgen/{__version__}", "Content-Type": "application/json"}
        usual["Accept-Encoding"] = "identity"
        named = {name.lower(): f"{name}: {value}\r\n" for name, value in (usual | headers).items()}
        self._headers = "".join(named.values()).encode()
        self._secrets = [*header_secrets(headers), *query_secrets(self._gateway.query)]
        self._redactor: Redactor | None = None
        self._idle_close = IdleClose()

    async def send(self, endpoint: Endpoint, request: Request, reply: Reply) -> None:
        """Fill in `reply`. It holds what had come so far even if this is cancelled."""
        head = self._head(
            "POST", self._api_root + endpoint.path, b"%sContent-Length: %d\r\n" % (request.headers, request.size)
        )
        gaps = GapWatch(reply, self._gap_histogram, self._stalled_ns)
        reader = partial(StreamReader, reply, request, endpoint.read_event, gaps)
        try:
            await self._exchange(head, request.parts, reader, self._timeout_s)
        finally:
            gaps.count()
            if reply.error is not None and reply.error.kind in QUOTING_KINDS:
                self._redact(endpoint, request, reply, reply.error)

    async def page(self, path: str, body: bytes | None = None, timeout_s: float = PAGE_TIMEOUT_S) -> tuple[int, bytes]:
        """GET, or POST if there is a body. See `Fetch` for what it gives."""
        length = b"" if body is None else b"Content-Length: %d\r\n" % len(body)
        head = self._head("GET" if body is None else "POST", self._root + path, length)
        reader = await self._exchange(head, [body or b""], lambda: Reader(Reply()), timeout_s)
        if (error := reader.reply.error) is None:
            return 200, reader.unpacked() or b""
        message = plain(Redactor(self._secrets).message(error.message), MESSAGE_CHARS).encode()
        if reader.incurable or (error.kind == "garbage" and not reader.reply.status):
            return INCURABLE, message
        if error.kind in ("connect", "local"):
            return NO_CONNECTION, message
        return NO_ANSWER if reader.reply.status in (0, 200) else reader.reply.status, message

    async def resolve(self) -> None:
        """Look up the addresses of the host, or of its proxy, unless they are known."""
        if not self._addresses:
            proxy = self._gateway.proxy
            host, port = (proxy.host, proxy.port) if proxy else (self._host, self._port)
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            self._addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _head(self, method: str, path: str, headers: bytes) -> bytes:
        target = self._gateway.with_query(path)
        return b"%s %s HTTP/1.1\r\n%s%s\r\n" % (method.encode(), target.encode(), self._headers, headers)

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
                    if reader.began_ns is None and self._idle_close.explains(reply, sum(map(len, parts))):
                        reply.error, reply.end_ns, reply.resent = None, None, True
                        connection, reader = None, new_reader()
                        reader.reply = reply
                if connection is None and (connection := await self._connect(reader)):
                    first_sent_ns = reply.sent_ns
                    done = connection.exchange(head, parts, reader)
                    if reply.resent:  # its latency runs from the first attempt, and so holds the connecting too
                        reply.sent_ns, reply.connect_ns = first_sent_ns, 0
                    await done
        except TimeoutError:
            reader.fail(_timed_out(reply, connection, timeout_s or 0), monotonic_ns())
        finally:
            if connection is not None:
                if connection.open and connection.uploaded and reader.http.keep_alive and reply.end_ns is not None:
                    self._idle.append(connection)
                else:
                    connection.close()
        if reader.began_ns is not None and reply.sent_ns is not None:
            self._idle_close.note_answer(reader.began_ns - reply.sent_ns)
        return reader

    def _reusable(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).open:
                return connection
        return None

    async def _connect(self, reader: Reader) -> Connection | None:
        began = monotonic_ns()
        errors: list[OSError] = []
        try:
            await self.resolve()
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
            self._idle_close.note_connect(reader.reply.connect_ns)
            return connection
        self._addresses = []  # a restarted server may have moved
        remote = [error for error in errors if error.errno not in LOCAL_ERRORS]
        where = f"cannot connect to {self._host}:{self._port}"
        if self._gateway.proxy:
            where += " through HTTPS_PROXY"
        kind: ErrorKind
        kind, cause = ("connect", remote[0]) if remote else ("local", errors[0])
        message = f"{where} ({plain(cause, 200)})"
        if remedy := next(filter(None, map(_remedy, errors)), None):
            message, reader.incurable = f"{where}: {remedy}", True
        reader.fail(Failure(kind, message), monotonic_ns())
        return None

    async def _open(self, address: str) -> Connection:
        if kernel.SUPPORTED and self._tls is None:
            return await kernel.KernelConnection.to(address, self._port, self._stalled_ns)
        loop, name = asyncio.get_running_loop(), self._host if self._tls else None
        if proxy := self._gateway.proxy:
            sock = await proxy.tunnel(address, self._host, self._port)
            opening = loop.create_connection(TransportConnection, sock=sock, ssl=self._tls, server_hostname=name)
        else:
            opening = loop.create_connection(
                TransportConnection, address, self._port, ssl=self._tls, server_hostname=name
            )
        return (await opening)[1]

    def _redact(self, endpoint: Endpoint, request: Request, reply: Reply, error: Failure) -> None:
        def prompt() -> str:
            return endpoint.prompt_text(orjson.loads(b"".join(request.parts)))

        if self._redactor is None:
            self._redactor = Redactor([*self._secrets, *body_secrets(endpoint.extra)])
        reply.error = Failure(error.kind, plain(self._redactor.message(error.message, prompt), MESSAGE_CHARS))
        if reply.finish_reason is not None:
            reply.finish_reason = self._redactor.message(reply.finish_reason, prompt)


def _remedy(error: OSError) -> str | None:
    """The cause and its remedy, if this is a failure of TLS or of the proxy that will not pass."""
    if isinstance(error, ProxyRefusal):
        return str(error)
    if not isinstance(error, ssl.SSLError) or isinstance(error, PASSING_TLS_ERRORS):
        return None
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"its certificate does not verify ({error.reason}: {error.verify_message})"
        return f"{cause}; --ca-file or SSL_CERT_FILE names the certificates to trust"
    if error.reason == "TLSV1_ALERT_INTERNAL_ERROR":  # as from a proxy that is still getting its certificate
        return None
    return f"the TLS handshake failed ({error.reason}); if the server speaks plain HTTP, use http://"


def _timed_out(reply: Reply, connection: Connection | None, timeout_s: float) -> Failure:
    if connection is None:
        return Failure("connect", f"no connection within {timeout_s:g} s")
    if reply.chunks:
        return Failure("stall", f"the reply began but had not ended after {timeout_s:g} s")
    if connection.unread_by_server():
        return Failure("slow_read", f"the server had not read the request after {timeout_s:g} s")
    return Failure("timeout", f"no token within {timeout_s:g} s")
