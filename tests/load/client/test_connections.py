import asyncio
import shutil
import socket
import ssl
import subprocess
import time

import pytest

from loadgen.base.model import INCURABLE, Reply, Request
from loadgen.load.client.pool import Client
from loadgen.load.endpoints.completions import Completions
from tests.support import STREAM_HEAD, Mock, chunk, event, free_port

BODY = b'{"max_tokens": 2, "prompt": "hello"}'


def send(url, times=1, timeout_s=None, parts=(BODY,), headers=None, max_tokens=0):
    async def run():
        client, replies = Client(url, headers or {}, timeout_s), [Reply() for _ in range(times)]
        for reply in replies:
            await client.send(
                Completions("m"), Request(b"", list(parts), sum(map(len, parts)), max_tokens=max_tokens), reply
            )
        client.close()
        return replies

    return asyncio.run(run())


def test_a_reused_connection_that_dies_unanswered_is_sent_again_once():
    with Mock(lambda exchange: exchange.count == 1 and exchange.stream()) as mock:
        assert [(reply.error, reply.resent) for reply in send(mock.url, 3)] == [
            (None, False),
            (None, True),
            (None, True),
        ]


def test_a_request_that_the_server_worked_on_is_not_sent_again():
    with Mock(lambda exchange: exchange.stream() if exchange.count == 1 else bool(time.sleep(1.2))) as mock:
        reply = send(mock.url, 2)[1]
    assert (reply.error.kind, reply.resent, len(mock.seen)) == ("reset", False, 2)


def test_a_resent_request_is_timed_from_its_first_attempt():
    closed_ns = []

    def answer(exchange):
        if exchange.count == 1:
            return exchange.stream()
        closed_ns.append(time.monotonic_ns())
        return False

    with Mock(answer) as mock:
        reply = send(mock.url, 2)[1]
    assert reply.resent and reply.sent_ns < closed_ns[0] < reply.first_token_ns


def test_a_redirect_is_named_without_its_query():
    head = b"HTTP/1.1 308 X\r\nLocation: https://me:pw@other/New?key=1\r\nContent-Length: 0\r\n\r\n"
    with Mock(lambda exchange: exchange.wfile.write(head)) as mock:
        assert "a redirect to https://other/New, which" in send(mock.url)[0].error.message


def test_https_to_a_plain_port_is_incurable():
    async def ask():
        def refuse(_, writer):
            writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            writers.append(writer)

        writers = []
        async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
            page = await Client(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", {}).page("/health")
            writers[0].close()
        return page

    status, words = asyncio.run(ask())
    assert status == INCURABLE and b"use http://" in words


def test_a_new_connection_or_a_begun_reply_is_not_retried():
    with Mock(lambda _: False) as mock:
        assert (send(mock.url)[0].error.kind, len(mock.seen)) == ("reset", 1)

    def break_off(exchange):
        if exchange.count == 1:
            return exchange.stream()
        exchange.wfile.write(STREAM_HEAD + chunk(event({"content": "a"})))
        return False

    with Mock(break_off) as mock:
        assert (send(mock.url, 2)[1].error.kind, len(mock.seen)) == ("cut_off", 2)


def test_only_the_stated_timeout_ends_a_silent_request():
    with Mock(lambda exchange: time.sleep(0.6) or exchange.stream()) as mock:
        assert send(mock.url)[0].error is None
        assert send(mock.url, timeout_s=0.1)[0].error.kind == "timeout"


def test_a_large_body_arrives_whole():
    parts = [b'{"max_tokens": 2, "prompt": "', *[b" sixteen letters" * 4] * 50_000, b'"}']
    with Mock() as mock:
        assert send(mock.url, parts=parts)[0].input_tokens == 400_000


def test_a_body_that_the_server_does_not_read_is_a_slow_read():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert send(url, timeout_s=0.3, parts=[bytes(64)] * 500_000)[0].error.kind == "slow_read"


def test_a_reply_that_is_cut_off_keeps_every_chunk_that_came():
    def paced(exchange):
        exchange.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        exchange.wfile.write(STREAM_HEAD)
        for _ in range(30):
            time.sleep(0.003)
            exchange.wfile.write(chunk(event({"content": " word"})))
        return False

    with Mock(paced) as mock:
        (reply,) = send(mock.url, max_tokens=100)
    assert (reply.error.kind, reply.chunks) == ("cut_off", 30) and reply.last_token_ns > reply.first_token_ns


def test_nothing_listening_is_a_failure_to_connect():
    assert send(f"http://127.0.0.1:{free_port()}")[0].error.kind == "connect"


def test_ipv6_and_a_path_prefix():
    try:
        mock = Mock(host="::1")
    except OSError:
        pytest.skip("no IPv6 loopback")
    with mock:
        assert send(f"{mock.url}/team/a")[0].error is None and mock.seen[0][0] == "/team/a/v1/completions"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_https_checks_the_certificate(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Mock(tls=context) as mock:
        assert "CERTIFICATE_VERIFY_FAILED" in send(mock.url)[0].error.message
        assert asyncio.run(Client(mock.url, {}).page("/health"))[0] == INCURABLE
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert [reply.error for reply in send(mock.url, 2)] == [None, None]


def test_a_key_that_the_server_repeats_is_hidden():
    with Mock(lambda exchange: exchange.whole(401, {"error": exchange.headers["authorization"]})) as mock:
        assert (
            send(mock.url, headers={"Authorization": "Bearer sk-12345678"})[0].error.message
            == "HTTP 401: Bearer [hidden]"
        )
