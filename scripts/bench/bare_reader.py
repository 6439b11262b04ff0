#!/usr/bin/env python3
"""The floor of the scale: a uvloop client that only stamps what arrives. bare_reader.py URL STREAMS SECONDS"""

import asyncio
import sys
import time
from urllib.parse import urlsplit

import uvloop


def request(tokens: int) -> bytes:
    body = b'{"max_completion_tokens":%d,"messages":[{"role":"user","content":"%s"}]}' % (tokens, b"word " * 5000)
    return b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Reader(asyncio.Protocol):
    def __init__(self, tokens: int, deadline: float) -> None:
        self.request, self.deadline, self.last_ns = request(tokens), deadline, 0
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.write = transport.write  # type: ignore[attr-defined]
        self.write(self.request)

    def data_received(self, data: bytes) -> None:
        self.last_ns = time.monotonic_ns()
        if data.endswith(b"\r\n0\r\n\r\n"):
            self.write(self.request) if time.monotonic() < self.deadline else self.done.set_result(None)


async def main(url: str, streams: int, seconds: float) -> None:
    loop, address, deadline = asyncio.get_running_loop(), urlsplit(url), time.monotonic() + seconds
    readers = [Reader(200 + index % 400, deadline) for index in range(streams)]
    for reader in readers:
        await loop.create_connection(lambda reader=reader: reader, address.hostname, address.port)
    await asyncio.gather(*(reader.done for reader in readers))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
