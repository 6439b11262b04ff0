"""A query string, a private CA and a proxy, each against a mock of the test's own."""

import base64
import contextlib
import gzip
import os
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest

from loadgen.load.client.gateway import Gateway
from loadgen.plan.options import make_plan
from tests.support import Mock, cli, replay

KEY, PASSWORD = "Zq81hunter7Xw", "p@ss-Word99"
FEW = ("--isl", 40, "--osl", 2, "--conc", 1, "--requests", 30, "--tokenizer", "builtin")


@pytest.fixture(autouse=True)
def no_proxy_of_the_host(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A server's TLS context, and its certificate as Windows saves one."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("ca")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    (folder / "ca.crt").write_text("\ufeff# Société\n" + certificate.read_text(), newline="\r\n")
    return context, folder / "ca.crt"


@contextlib.contextmanager
def proxy_to(mock, status=200):
    """Gives its port and the requests that it saw. Whatever is asked for, it connects only to the mock."""
    heads = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(4096).decode())
            self.request.sendall(f"HTTP/1.1 {status} {PASSWORD}\r\n\r\n".encode())
            with contextlib.suppress(OSError), socket.create_connection(mock.server_address) as upstream:
                other = {self.request: upstream, upstream: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1], heads
        finally:
            server.shutdown()


def all_written(folder, done):
    files = [path for path in folder.rglob("*") if path.is_file()]
    data = [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files]
    return b"".join(data).decode(errors="replace") + done.stdout + done.stderr


def test_a_run_with_a_query_a_private_ca_and_a_proxy_stores_no_secret(tmp_path, authority, monkeypatch):
    with Mock(tls=authority[0]) as mock, proxy_to(mock) as (port, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:{PASSWORD.replace('@', '%40')}@127.0.0.1:{port}")
        flags = ("--ca-file", authority[1], "--https-proxy", *FEW)
        ran = replay(tmp_path / "run", f"{mock.url}/team/v1?v=1&code={KEY}", *flags, "--model", "mock", "--wait", 0)
    assert len(ran.records("profile")) == 30
    assert f"/team/v1/chat/completions?v=1&code={KEY}" in {path for path, _, _ in mock.seen}
    assert all(path.endswith(KEY) and "proxy-authorization" not in headers for path, headers, _ in mock.seen)
    login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    assert heads and all(head.startswith(f"CONNECT {mock.url[8:]} ") and login in head for head in heads)
    written = all_written(tmp_path, ran.done)
    assert KEY not in written + "".join(heads) and "Word99" not in written and login not in written


def test_a_query_that_the_server_repeats_is_hidden(tmp_path):
    with Mock(lambda exchange: exchange.whole(400, {"error": f"no route {exchange.path}"})) as mock:
        done = cli("replay", "--url", f"{mock.url}?code={KEY}", "--out", tmp_path / "run", *FEW)
    assert "code=[hidden]" in done.stderr and KEY not in all_written(tmp_path, done)


def test_the_proxy_is_used_only_when_asked_for_and_its_refusal_ends_the_wait(tmp_path, authority, monkeypatch):
    with Mock(tls=authority[0]) as mock, proxy_to(mock, 407) as (port, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port}")
        direct = cli("replay", "--url", mock.url, "--out", tmp_path / "a", *FEW)
        assert "--ca-file" in direct.stderr and not heads
        asked = cli("replay", "--url", mock.url, "--out", tmp_path / "b", "--https-proxy", *FEW)
    assert asked.returncode and "HTTP 407" in asked.stderr and PASSWORD not in asked.stderr


def test_the_query_and_the_proxy_are_for_their_own_hosts(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", "localhost")
    plan = make_plan(url=["https://127.0.0.1:1?a=b", "https://localhost:2/v1?a=b"], https_proxy=True)
    ways = [Gateway.to(url, plan) for url in (*plan.urls, "http://127.0.0.1:1", "https://127.0.0.1:3")]
    assert [(way.query, bool(way.proxy)) for way in ways] == [("a=b", True), ("a=b", False), ("", False), ("", True)]
    assert ways[0].with_query("/info?format=json") == "/info?format=json&a=b"


@pytest.mark.parametrize(
    ("ending", "flags", "proxy", "words"),
    [
        (f"?k={KEY} x", (), "", "percent-encoded"),
        (f"?k={KEY}", ("--url", "{url}/other"), "", "the same query"),
        (f"?k={KEY}", ("--query", "a=b"), "", "exclude each other"),
        ("", ("--ca-file", __file__), "", "no PEM certificate"),
        ("", ("--https-proxy",), "", "HTTPS_PROXY is not set"),
        ("", ("--https-proxy",), f"socks5://me:{KEY}@127.0.0.1:9", "must look like"),
        ("", ("--https-proxy",), f"http://me:{KEY}/x@127.0.0.1:9", "must look like"),
    ],
)
def test_wrong_options_are_refused_without_their_secrets(tmp_path, monkeypatch, ending, flags, proxy, words):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with Mock() as mock:
        url = mock.url.replace("http:", "https:")
        done = cli(
            "replay", "--url", url + ending, "--out", tmp_path / "run", *FEW, *(f.format(url=url) for f in flags)
        )
    assert (done.returncode, done.stderr.count("\n"), mock.seen) == (2, 1, [])
    assert words in done.stderr and KEY not in done.stderr
