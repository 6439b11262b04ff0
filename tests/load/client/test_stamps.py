"""The kernel's receive times, against a server that notes when it wrote. The test blocks the client's loop itself."""

import asyncio
import socket
import threading
import time

import pytest

from loadgen.base.clock import NS_PER_MS, NS_PER_S
from loadgen.base.model import Reply, Request
from loadgen.load.client import kernel
from loadgen.load.client.pool import Client
from loadgen.load.endpoints.completions import Completions
from tests.support import STREAM_HEAD, Mock, chunk, ending, event

BODY = b'{"max_tokens": 2, "prompt": "hello"}'
TOKEN = chunk(event({"content": " a"}))
pytestmark = pytest.mark.skipif(not kernel.SUPPORTED, reason="needs Linux")


def exchange_with(script, blocked_for):
    """`script` writes the reply, given `write`. From the request on, the loop is blocked for that many writes."""
    spans, written = [], threading.Semaphore(0)

    def answer(exchange):
        if exchange.count == 1:  # the kernel begins to stamp a moment after the first socket asks for it
            time.sleep(0.1)
            return exchange.stream()
        exchange.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def write(data):
            before_ns = time.monotonic_ns()
            exchange.wfile.write(data)
            spans.append((before_ns, time.monotonic_ns()))
            time.sleep(0.1)
            written.release()

        return script(write)

    async def run(url):
        client, reply, request = Client(url, {}), Reply(), Request(b"", [BODY], len(BODY))
        await client.send(Completions("m"), request, Reply())
        sending = asyncio.create_task(client.send(Completions("m"), request, reply))
        await asyncio.sleep(0)
        for _ in range(blocked_for):
            assert written.acquire(timeout=30)
        await sending
        client.close()
        return reply

    with Mock(answer) as mock:
        return asyncio.run(run(mock.url)), spans


def two_tokens(write):
    write(STREAM_HEAD + TOKEN)
    time.sleep(0.5)
    write(TOKEN)
    write(chunk(ending(1, 2)) + chunk(b""))


def test_a_late_reader_moves_no_stamp():
    reply, ((before_ns, after_ns), *_) = exchange_with(two_tokens, blocked_for=1)
    assert before_ns <= reply.first_token_ns <= after_ns + 20 * NS_PER_MS and reply.first_doubt_ns == 0


def test_a_stamp_that_the_kernel_merged_with_a_later_one_is_bounded():
    reply, (first, second, *_) = exchange_with(two_tokens, blocked_for=2)
    assert reply.first_token_ns - reply.first_doubt_ns <= first[1] < second[0] <= reply.first_token_ns


@pytest.mark.parametrize("step_s", [-5, 5])
def test_a_step_of_the_wall_clock_falls_back_to_the_processes_own_stamp(monkeypatch, step_s):
    def stepping(write):
        monkeypatch.setattr(kernel, "time_ns", lambda: time.time_ns() + step_s * NS_PER_S)
        write(STREAM_HEAD + TOKEN + TOKEN + chunk(ending(1, 2)) + chunk(b""))

    reply, spans = exchange_with(stepping, blocked_for=1)
    assert reply.first_doubt_ns is None and spans[0][1] < reply.first_token_ns <= reply.end_ns


def test_other_systems_stamp_in_the_process(monkeypatch):
    monkeypatch.setattr(kernel, "SUPPORTED", False)
    reply, _ = exchange_with(two_tokens, blocked_for=0)
    assert (reply.error, reply.chunks, reply.first_doubt_ns, reply.last_doubt_ns) == (None, 2, None, None)
    assert reply.longest_gap_ns == reply.last_token_ns - reply.first_token_ns
