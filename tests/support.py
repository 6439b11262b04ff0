"""What many tests share: the command, servers of our own on loopback, and small traces."""

import contextlib
import json
import os
import shlex
import socket
import socketserver
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
LOADGEN = [sys.executable, "-m", "loadgen"]
SIM_COMMAND = shlex.join([*LOADGEN, "sim", "--step-time", "20ms"]) + " --port {port}"
SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
SMALL = ["--isl", 200, "--osl", 8, "--conc", 4]


def shared(*parts):
    if not SHARED.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"{SHARED} is missing")
        pytest.skip("needs ../shared")
    return SHARED.joinpath(*parts)


def start(*arguments, env=None, prefix=(), **options):
    command = [*prefix, *LOADGEN, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in (env or {}).items()}
    return subprocess.Popen(command, env=environment, **pipes | options)


def finish(process, timeout=120):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def cli(*arguments, **options):
    return finish(start(*arguments, **options))


@dataclass
class Ran:
    path: Path
    done: subprocess.CompletedProcess | None = None

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def reasons(self):
        return self.summary["invalid_reasons"]

    @property
    def warnings(self):
        return "\n".join(self.summary["warnings"])

    def records(self, *phases):
        rows = map(json.loads, (self.path / "requests.jsonl").read_text().splitlines())
        return [row for row in rows if not phases or row["phase"] in phases]


def replay(out, url, *flags, valid=True, **options):
    """A run that must be valid, or must not be."""
    ran = Ran(out, cli("replay", "--out", out, *(["--url", url] if url else []), *flags, **options))
    assert (not ran.reasons, ran.done.returncode) == (valid, 0 if valid else 1), ran.done.stdout + ran.done.stderr
    return ran


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def measuring(out, shard=0):
    path = out / "shards" / str(shard) / "records.jsonl"
    return path.exists() and b'"profile"' in path.read_bytes()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def simulator(*flags, port=0):
    """Its steps are as long as a real engine's, unless the flags say otherwise, so the client is a small part."""
    process = start("sim", "--port", port, "--step-time", "20ms", *flags)
    try:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        yield line.split()[-1]
    finally:
        process.kill()
        process.communicate()


def event(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return b"data: " + json.dumps({"choices": choices, **more}, ensure_ascii=False).encode() + b"\n\n"


def ending(prompt_tokens, output_tokens, **more):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": output_tokens, **more}
    return event({}, "length") + event(usage=usage) + b"data: [DONE]\n\n"


STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


PAUSE_S = 0.04
"""After a first token and before a reply's end. It outlasts a busy host's delays, so the kernel's stamps stay exact."""


class Exchange(socketserver.StreamRequestHandler):
    """One connection to a mock. Its attributes describe the current request."""

    def handle(self):
        with contextlib.suppress(OSError):
            self.count = 0
            while line := self.rfile.readline():
                self.method, self.path, _ = line.decode().split()
                pairs = (each.decode().partition(":") for each in iter(self.rfile.readline, b"\r\n"))
                self.headers = {name.lower(): value.strip() for name, _, value in pairs}
                self.raw = self.rfile.read(int(self.headers.get("content-length", 0)))
                self.body = json.loads(self.raw or "null")
                self.count += 1
                self.server.seen.append((self.path, self.headers, self.body))
                page = self.server.pages.get(self.path.partition("?")[0])
                if page is not None:
                    page(self) if callable(page) else self.whole(200, page)
                elif self.method == "GET" or self.path == "/tokenize":
                    self.whole(404, "not found")
                elif self.server.answer(self) is False:
                    return

    def whole(self, status, body, kind="application/json"):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {len(data)}\r\n\r\n"
        self.wfile.write(head.encode() + data)

    def stream(self, prompt_tokens=None, tokens=None, text=" word", **usage):
        tokens = tokens or self.body.get("max_completion_tokens") or self.body["max_tokens"]
        first, *later = [chunk(event({"content": text}))] * tokens
        pieces = [
            STREAM_HEAD + first,
            b"".join(later),
            chunk(ending(prompt_tokens or self.words(), tokens, **usage)) + chunk(b""),
        ]
        for number, piece in enumerate(filter(None, pieces)):
            time.sleep(PAUSE_S if number and not self.probe else 0)
            self.wfile.write(piece)

    def words(self):
        from loadgen.workload.prompt.tokenizer import BUILTIN

        texts = [self.body["prompt"]] if "prompt" in self.body else [m["content"] for m in self.body["messages"]]
        return sum(map(BUILTIN.count, texts))

    @property
    def probe(self):
        return "probe" in self.headers.get("x-request-id", "")


class Mock(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 4096

    def __init__(self, answer=Exchange.stream, pages=None, host="127.0.0.1", tls=None):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), Exchange)
        self.answer, self.seen = answer, []
        self.pages = {"/v1/models": {"data": [{"id": "mock"}]}} | (pages or {})
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def load(self):
        """The headers and body of each request of the workload."""
        return [(h, body) for _, h, body in self.seen if body and "probe" not in h.get("x-request-id", "probe")]


def call(t, blocks, out=8, api_time=1.0, first=0, filler=10, **more):
    ids = list(range(first, first + blocks))
    lengths = {"in": blocks * 64 + filler, "out": out}
    return {"t": t, "type": "n", "model": "m", **lengths, "hash_ids": ids, "api_time": api_time} | more


def subagent(t, duration_s, requests, name="a"):
    duration = None if duration_s is None else duration_s * 1000
    return {"t": t, "type": "subagent", "agent_id": name, "duration_ms": duration, "requests": requests}


def weka(requests, name="t", system_tokens=0):
    return {
        "id": name,
        "block_size": 64,
        "hash_id_scope": "local",
        "system_tokens": system_tokens,
        "requests": requests,
    }


def growing(folder, count=8, turns=12, blocks=20, step=6, wait=0.01, out=8, system_tokens=0):
    """Sessions whose prompts grow by `step` blocks a turn."""
    folder.mkdir()
    for number in range(count):
        requests = [call(k * wait, blocks + k * step, out, api_time=0) for k in range(turns)]
        (folder / f"{number}.json").write_text(json.dumps(weka(requests, f"t{number}", system_tokens)))
    return folder
