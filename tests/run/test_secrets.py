"""No key and no prompt text in a run's files or on its terminal, whatever the server repeats."""

import gzip
import itertools
import json

from tests.support import STREAM_HEAD, Mock, chunk, cli, event

KEY, FIELD, VARIABLE = "sk-Header/Key7Qx2Lm9Zt4Rv8Wp3", "Field0987654321", "Variable55667788"
TEXT = "Confidential notes\nabout Zoë's diagnosis"


def test_nothing_that_the_server_repeats_is_kept(tmp_path):
    def validation(exchange):
        exchange.whole(422, {"detail": [{"msg": "too odd", "input": exchange.body}]})

    def in_stream(exchange):
        exchange.wfile.write(STREAM_HEAD + chunk(event(error=f"cannot use {exchange.body} {KEY}")) + chunk(b""))

    def garbage(exchange):
        exchange.wfile.write(STREAM_HEAD + chunk(f"data: {KEY} {json.dumps(TEXT)}\n\n".encode()) + chunk(b""))

    def at_the_limit(exchange):
        exchange.whole(502, "x" * 470 + KEY)

    def fields(exchange):
        exchange.whole(400, f"no such {exchange.body['vault']} or {exchange.body['chat_template_kwargs']}")

    answers = itertools.cycle([validation, in_stream, garbage, at_the_limit, fields])
    unhealthy = iter([503])
    pages = {
        "/health": lambda exchange: exchange.whole(next(unhealthy, 200), f"who is {KEY}"),
        "/metrics": f'vllm:num_requests_running{{caller="{KEY}",user="{FIELD}"}} 0\n',
        "/version": {"version": KEY},
    }
    talk = {"messages": [{"role": "user", "content": TEXT}, {"role": "assistant", "content": "one two"}]}
    (tmp_path / "talk.jsonl").write_text(json.dumps(talk))
    flags = ["--traces", tmp_path / "talk.jsonl", "--conc", 1, "--requests", 5, "--warmup", 0, "--start", "0,0"]
    flags += ["--extra-body", json.dumps({"vault": {"secrets": [FIELD]}}), "--failure-limit", 1]
    flags += ["--chat-template-kwargs", json.dumps({"api_key": VARIABLE}), "--tokenizer", "builtin"]
    with Mock(lambda exchange: exchange.stream() if exchange.probe else next(answers)(exchange), pages) as mock:
        done = cli("sidecar", "--url", mock.url, "--out", tmp_path / "out", *flags, env={"OPENAI_API_KEY": KEY})
    texts = {"terminal": (done.stdout + done.stderr).encode()}
    for path in (tmp_path / "out").rglob("*.*"):
        texts[path.name] = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    assert {"benchmark.log", "profile_export.jsonl", "metrics.jsonl.gz"} <= texts.keys()
    private = [KEY[:9], KEY[-12:], FIELD, VARIABLE, "Confidential", "s diagnosis"]
    assert [(name, word) for name, text in texts.items() for word in private if word.encode() in text] == []
    assert all(words in texts["requests.jsonl"] for words in (b"too odd", b"cannot use", b"no such"))
