"""What it takes to reach a server behind a gateway: a query string, a private CA, and a proxy's tunnel."""

import asyncio
import base64
import os
import re
import socket
import ssl
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from loadgen.base.errors import InputError
from loadgen.base.files import MB, read_text, user_path
from loadgen.plan.options import Plan

MAX_HEAD_BYTES = 64 * 1024
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


class ProxyRefusal(OSError):
    """The proxy opened no tunnel, and will not later."""


class TunnelProxy(NamedTuple):
    """An HTTP proxy. It sees only the host and port, since TLS runs through its tunnel."""

    host: str
    port: int
    authorization: str  # a whole header line, or empty

    async def tunnel(self, address: str, host: str, port: int) -> socket.socket:
        """A socket to `host`, through this proxy at one of its addresses."""
        loop = asyncio.get_running_loop()
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.sock_connect(sock, (address, self.port))
            request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self.authorization}\r\n"
            await loop.sock_sendall(sock, request.encode())
            head = b""
            while b"\r\n\r\n" not in head and len(head) < MAX_HEAD_BYTES and (data := await loop.sock_recv(sock, 4096)):
                head += data
            _check_answer(head)
        except BaseException:
            sock.close()
            raise
        return sock


def _check_answer(head: bytes) -> None:
    """Only the status is repeated: the proxy's words may quote its password."""
    if not head:
        raise OSError("the proxy closed the connection")
    if not (found := re.match(rb"HTTP/1\.\d (\d{3})", head)):
        raise ProxyRefusal("the proxy does not speak HTTP")
    status = int(found[1])
    if status == 407:
        raise ProxyRefusal("the proxy answered HTTP 407; give it as HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT")
    if status >= 500 or status in (408, 429):
        raise OSError(f"the proxy answered HTTP {status}")
    if status // 100 != 2:
        raise ProxyRefusal(f"the proxy answered HTTP {status}")


class Gateway(NamedTuple):
    """The way to one origin."""

    query: str = ""
    certificates: str = ""  # as PEM, trusted beside the system's
    proxy: TunnelProxy | None = None

    @classmethod
    def to(cls, url: str, plan: Plan) -> "Gateway":
        """The query may hold a key, so it goes only to the origins of `--url`."""
        parts = urlsplit(url)
        is_frontend = any(urlsplit(each)[:2] == parts[:2] for each in plan.urls)
        query = plan.query if plan.query and is_frontend else ""
        certificates = _certificates(plan.ca_file) if plan.ca_file else ""
        return cls(query, certificates, _proxy(parts.netloc) if plan.https_proxy and parts.scheme == "https" else None)

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self.certificates:
            context.load_verify_locations(cadata=self.certificates)
        return context

    def with_query(self, path: str) -> str:
        if not self.query:
            return path
        return f"{path}&{self.query}" if "?" in path else f"{path}?{self.query}"


def _certificates(name: str) -> str:
    text = "\n".join(_CERTIFICATE.findall(read_text(user_path(name), 4 * MB)))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError(f"--ca-file: {name}: holds no PEM certificate, or a broken one") from None
    return text


def _proxy(netloc: str) -> TunnelProxy | None:
    """None if NO_PROXY covers the host. An error never repeats the variable, which may hold a password."""
    import urllib.request

    address = (os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY") or "").strip()
    if not address:
        raise InputError("--https-proxy: HTTPS_PROXY is not set")
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        host, port = parts.hostname, parts.port or 80
    except ValueError:
        host = None
    if not host or parts.scheme != "http" or parts.path.strip("/") or parts.query or parts.fragment:
        raise InputError("--https-proxy: HTTPS_PROXY must look like http://[USER:PASSWORD@]HOST:PORT")
    if urllib.request.proxy_bypass(netloc):
        return None
    if parts.username is None:
        return TunnelProxy(host, port, "")
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode(errors="surrogateescape")
    return TunnelProxy(host, port, f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}\r\n")
