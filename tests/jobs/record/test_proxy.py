import contextlib
import http.client
import json
import socket
import threading
import urllib.request

import anthropic
import openai
import pytest

from loadgen.workload.corpus import open_corpus
from tests.support import STREAM_HEAD, Mock, chunk, ending, event, finish, replay, shared, simulator, start

SECRET, KEY = "confidential" * 2, "sk-do-not-keep"
TEXT = f"{SECRET} and more words " * 200


@contextlib.contextmanager
def proxy(upstream, out):
    process = start("record", "--upstream", upstream, "--out", out, "--port", 0)
    try:
        yield process.stderr.readline().split()[-1]
    finally:
        process.terminate()
        assert finish(process).returncode == 0


def recorded(out):
    texts = [path.read_text() for path in sorted(out.iterdir())]
    assert not any(SECRET in text or KEY in text for text in texts)
    return [json.loads(text)["requests"] for text in texts]


@pytest.mark.parametrize(
    ("rest", "kept"),
    [
        (chunk(ending(9, 1)) + chunk(b""), 1),
        (b"", 0),
        (chunk(b""), 0),
        (chunk(event({}, "abort") + b"data: [DONE]\n\n") + chunk(b""), 0),
    ],
)
def test_only_a_reply_that_came_to_its_end_is_recorded(tmp_path, rest, kept):
    def answer(exchange):
        exchange.wfile.write(STREAM_HEAD + chunk(event({"content": "a"})) + rest)
        return False

    body = json.dumps({"stream": True, "messages": [{"role": "user", "content": TEXT}]}).encode()
    with Mock(answer) as mock, proxy(mock.url, tmp_path) as url, contextlib.suppress(http.client.IncompleteRead):
        urllib.request.urlopen(f"{url}/v1/chat/completions", body, timeout=20).read()
    assert len(recorded(tmp_path)) == kept


@pytest.mark.parametrize("python_parser", ["", "1"])
def test_no_malformed_request_puts_its_key_on_the_console(tmp_path, python_parser):
    key, opening = "secretkey", "POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\n"
    heads = [
        f"{opening}Authorization: Bearer {key}{'e' * 70_000}",
        f"{opening}Authorization: Bearer {key}\x1b",
        f"{opening}Authorization Bearer {key}",
        f"{opening}Authorization: Bearer\r\n{key}",
        f"{opening}Content-Length: {key}",
        f"{opening}Transfer-Encoding: chunked\r\n\r\n{key}",
        f"{opening}Cookie: {key}\xff\r\nContent-Length: 0",
        f"GET /v1/models?key={key} HTTP/9",
        f"GET /v1/{key} HTTP/1.1\r\nHost: a",
        f"GET /v1/{key} {key} HTTP/1.1\r\nHost: a",
        f"{key} /v1/models HTTP/1.1\r\nHost: a",
    ]
    body = json.dumps({"messages": [{"role": "user", "content": TEXT}], "max_tokens": 2}).encode()
    with Mock() as mock:
        flags = "--upstream", mock.url, "--out", tmp_path, "--port", 0
        process = start("record", *flags, env={"AIOHTTP_NO_EXTENSIONS": python_parser})
        try:
            url = process.stderr.readline().split()[-1]
            for head in heads:
                address = "127.0.0.1", int(url.rpartition(":")[2])
                with socket.create_connection(address, 20) as link, contextlib.suppress(ConnectionError):
                    link.sendall(f"{head}\r\n\r\n".encode("latin-1"))
                    link.recv(4096)
            long_token = {"Authorization": f"Bearer {key}{'e' * 9000}"}
            urllib.request.urlopen(urllib.request.Request(f"{url}/v1/chat/completions", body, long_token)).read()
        finally:
            process.terminate()
            done = finish(process)
    assert key not in (done.stdout + done.stderr).lower() and "the proxy could not handle it" in done.stderr
    assert len(recorded(tmp_path)) == 1


def test_the_openai_client_holds_a_tool_conversation_unbuffered(tmp_path):
    first_seen = threading.Event()
    tool_call = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}

    def answer(exchange):
        exchange.wfile.write(
            STREAM_HEAD + chunk(event({"role": "assistant", "tool_calls": [tool_call | {"index": 0}]}))
        )
        assert first_seen.wait(20)  # a proxy that buffered would never get the rest
        exchange.wfile.write(chunk(ending(700 * len(exchange.body["messages"]), 5)) + chunk(b""))

    with Mock(answer) as mock, proxy(mock.url, tmp_path) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, timeout=10)
        for opening in (TEXT, f"Another {TEXT}"):
            messages = [{"role": "system", "content": TEXT}, {"role": "user", "content": opening}]
            for _ in range(2):
                stream = client.chat.completions.create(model="m", messages=messages, stream=True)
                assert next(stream).choices[0].delta.tool_calls[0].function.name == "read"
                first_seen.set()
                assert list(stream)[-1].usage.completion_tokens == 5
                messages += [
                    {"role": "assistant", "tool_calls": [tool_call]},
                    {"role": "tool", "tool_call_id": "c1", "content": TEXT},
                ]
        assert urllib.request.urlopen(f"{url}/v1/models").read() == b'{"data": [{"id": "mock"}]}'
    assert mock.seen[0][1]["authorization"] == f"Bearer {KEY}"
    for first, second in (sessions := recorded(tmp_path)):
        assert (first["in"], second["in"], second["out"]) == (1400, 2800, 5)
        assert second["hash_ids"][:21] == first["hash_ids"] and len(second["hash_ids"]) == 2800 // 64
    assert len(sessions) == 2


def test_the_anthropic_client_holds_a_tool_conversation(tmp_path):
    def answer(exchange):
        usage = {
            "input_tokens": 100,
            "cache_read_input_tokens": 640 * len(exchange.body["messages"]),
            "output_tokens": 1,
        }
        message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
        use = {"type": "tool_use", "id": "t1", "name": "read", "input": {}}
        if not exchange.body.get("stream"):
            return exchange.whole(200, message | {"content": [use], "stop_reason": "tool_use"})
        events = [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": use},
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "input_json_delta", "partial_json": '{"a": 1}'},
            },
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 33}},
            {"type": "message_stop"},
        ]
        lines = [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]
        exchange.wfile.write(STREAM_HEAD + b"".join(map(chunk, [*lines, b""])))

    with Mock(answer) as mock, proxy(mock.url, tmp_path) as url:
        client, ask = (
            anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0),
            {"model": "m", "max_tokens": 9, "system": "Be brief"},
        )
        marked = [{"type": "text", "text": TEXT, "cache_control": {"type": "ephemeral"}}]
        with client.messages.stream(messages=[{"role": "user", "content": marked}], **ask) as stream:
            reply = stream.get_final_message()
        assert reply.content[0].input == {"a": 1}
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": TEXT}]}
        history = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": reply.content}, result]
        assert client.messages.create(messages=history, **ask).stop_reason == "tool_use"
    ((first, second),) = recorded(tmp_path)
    assert (first["in"], first["out"], second["in"]) == (740, 33, 2020) and second["hash_ids"][:11] == first["hash_ids"]


@pytest.mark.parametrize("affinity", ["all", "none"])
def test_recording_a_replay_gives_back_its_lengths_and_hit_rate(tmp_path, sim, command, affinity):
    knobs = ["--count", 3, "--turns", 6, "--first-tokens", 9000, "--system-tokens", 2000, "--output-tokens", 10]
    command("traces", "synth", "--out", tmp_path / "in", *knobs, "--subagent-rate", 0, "--wait", 0.01)
    flags = ["--traces", tmp_path / "in", "--conc", 3, "--warmup", 0, "--start", "0,0", "--requests", 18]
    with proxy(sim, tmp_path / "out") as url:
        ran = replay(tmp_path / "run", url, *flags, "--skip-preflight", "--affinity", affinity)
    requests = [request for session in recorded(tmp_path / "out") for request in session]
    assert sorted((r["in"], r["out"]) for r in requests) == sorted(
        (r["input_tokens"], r["output_tokens"]) for r in ran.records()
    )
    corpus = open_corpus(str(tmp_path / "out"))
    turns = [turn for index in range(len(corpus)) for stream in corpus.load(index).streams for turn in stream.turns]
    assert len(corpus) == ran.summary["requests"]["sessions"]
    assert sum(t.hit_blocks for t in turns) / sum(t.total_blocks for t in turns) == pytest.approx(
        ran.summary["cache"]["ideal_hit"], rel=0.02
    )


@pytest.mark.parametrize(
    "name", ["mooncake_conversation.jsonl", "mooncake_synthetic.jsonl", "azure_code.csv", "azure_conv.csv"]
)
def test_public_logs_replay_at_their_times_with_the_sharing_that_their_ids_state(tmp_path, name):
    path, flags = (
        shared("data/formats", name),
        ["--max-traces", 60, "--speedup", 50, "--extra-body", '{"max_completion_tokens": 1}'],
    )
    with simulator() as url:
        records = replay(tmp_path, url, "--traces", path, *flags, "--conc", 1).records("profile")
    rows = [json.loads(line) for line in path.read_text().splitlines()[:60]] if name.startswith("moon") else []
    assert len(records) == 60 and all(r["input_tokens"] == r["planned_input_tokens"] for r in records)
    seen = set()
    for row, record in zip(rows, records, strict=False):
        ids = row["hash_ids"]
        stated = min(row["input_length"], 512 * next((n for n, block in enumerate(ids) if block not in seen), len(ids)))
        seen.update(ids)
        assert record["cached_tokens"] == pytest.approx(stated, abs=64)
        assert record["due_ns"] - records[0]["due_ns"] == pytest.approx(
            (row["timestamp"] - rows[0]["timestamp"]) * 1e6 / 50, abs=10
        )
    assert rows or max(r["cached_tokens"] for r in records) < 64


def test_stats_predicts_the_simulators_hit_rate(tmp_path, command):
    knobs = "--count 6 --first-tokens 4k --system-tokens 1k --subagent-rate 0 --output-tokens 4 --max-context 30k"
    command("traces", "synth", "--out", tmp_path / "t", *knobs.split())
    load = ["--conc", 6, "--requests", 240, "--warmup", 1, "--speedup", 500]
    server = ["--itl", "20ms", "--prefill-rate", "1m", "--cache-tokens", "60k,8m", "--json"]
    predicted = json.loads(command("traces", "stats", tmp_path / "t", *load, *server).stdout)["cache"]
    with simulator("--cache-tokens", "60k") as url:
        measured = replay(tmp_path / "run", url, "--traces", tmp_path / "t", *load).summary["cache"]["actual_hit"]
    assert measured == pytest.approx(predicted[0]["hit"], abs=0.15) and predicted[0]["hit"] < predicted[1]["hit"] - 0.1
