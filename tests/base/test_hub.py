"""`prefetch` and the real huggingface_hub, against a hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loadgen.base import hub
from loadgen.workload.prompt import format, tokenizer
from tests.support import cli

COMMITS = {"main": "a" * 40, "v1": "b" * 40, "b" * 40: "b" * 40}
TRACE = b'{"timestamp": 0, "input_length": 64, "output_length": 8, "hash_ids": [1]}\n'
TOKEN = "hf_notARealToken"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        revision, _, name = self.path.partition("/resolve/")[2].rpartition("/")
        status, code = self.server.refusals.get(name, (200, ""))
        if revision not in COMMITS:
            status, code = 404, "RevisionNotFound"
        elif status == 200 and name not in ("traces.jsonl", "tokenizer.json"):
            status, code = 404, "EntryNotFound"
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Error-Message", self.headers.get("Authorization", ""))
        self.send_header("X-Repo-Commit", COMMITS.get(revision, ""))
        self.send_header("ETag", hashlib.sha1(TRACE).hexdigest())
        self.send_header("Content-Length", str(len(TRACE)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(TRACE)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.refusals = {}
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "SCRATCH": tmp_path,
            "HF_HUB_CACHE": "$SCRATCH/hub",
            "HF_HUB_OFFLINE": "",
            "HF_HUB_DISABLE_TELEMETRY": 1,
            "HF_TOKEN": TOKEN,
        }
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def refusal(*arguments, env):
    done = cli(*arguments, env=env)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and TOKEN not in done.stderr, done
    return done.stderr


def test_a_revision_is_fetched_and_then_found_offline(server, tmp_path):
    done = cli("prefetch", "--traces", "hf:o/n@v1", env=server.env)
    assert f"{tmp_path}/hub/datasets--o--n/snapshots/{COMMITS['v1']}/traces.jsonl" in done.stdout, done
    assert "no such revision" in refusal("prefetch", "--traces", "hf:o/n@v2", env=server.env)
    offline = server.env | {"TRANSFORMERS_OFFLINE": 1}
    for revision in "v1", COMMITS["v1"]:
        assert cli("traces", "plan", f"hf:o/n@{revision}", env=offline).returncode == 0
    assert "TRANSFORMERS_OFFLINE is set" in refusal("traces", "plan", "hf:o/n", env=offline)


def test_a_refusal_fails_prefetch_even_with_an_older_copy(server):
    assert cli("prefetch", "--traces", "hf:o/n", env=server.env).returncode == 0
    for answer, words in [
        ((403, "GatedRepo"), "o/n: is gated"),
        ((403, ""), "refused traces.jsonl (HTTP 403)"),
        ((404, "RepoNotFound"), "or is private"),
    ]:
        server.refusals["traces.jsonl"] = answer
        assert words in refusal("prefetch", "--traces", "hf:o/n", env=server.env)


def test_a_tokenizer_is_not_cached_without_its_template(server, tmp_path):
    server.refusals["chat_template.json"] = (404, "")  # as a mirror says it, which is no refusal
    server.refusals["chat_template.jinja"] = (403, "")
    assert "refused chat_template.jinja" in refusal("prefetch", "--tokenizer", "o/n", env=server.env)
    assert not list(tmp_path.rglob("tokenizer.json"))


def test_a_guessed_tokenizer_that_is_refused_is_a_warning(monkeypatch):
    def locate(name):
        raise hub.AccessDenied(f"{name}: is gated")

    monkeypatch.setattr(tokenizer, "locate", locate)
    warnings = []
    assert format.guessed_files(["o/n"], warnings.append) is None and "o/n: is gated" in warnings[0]


@pytest.mark.parametrize("source", ["hf:o/n@", "hf:o/n@../x", "hf:o/n@a/../b", "hf:o/n@a@b"])
def test_a_malformed_revision_is_refused(refused, source):
    assert "expected hf:OWNER/NAME" in refused("prefetch", "--traces", source)
