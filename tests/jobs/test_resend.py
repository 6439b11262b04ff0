"""A resent request against what the server first got."""

import json
import re
import shutil

import pytest

from tests.support import SMOL, Exchange, Mock, call, cli, growing, replay, subagent, weka

DATED = "{{ strftime_now('%f') }}{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}<assistant>"
FEW = ["--conc", 2, "--requests", 8, "--warmup", 1]


def keeping(seen, answer=Exchange.stream):
    def keep(exchange):
        if not exchange.probe:
            headers = {name: value for name, value in exchange.headers.items() if name != "host"}
            seen.append((exchange.headers["x-request-id"], exchange.path, headers, exchange.raw))
        answer(exchange)

    return keep


def strict(exchange):
    """An older server with a tokenizer of its own, which takes no system message."""
    if "max_completion_tokens" in exchange.body or exchange.body["messages"][0]["role"] == "system":
        return exchange.whole(400, {"error": "no"})
    return exchange.stream(int(1.3 * exchange.words()))


def with_tools(exchange):
    exchange.stream(
        exchange.words() + 70 * len(exchange.body.get("tools", ())) + 30 * exchange.raw.count(b"tool_calls")
    )


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        (["--shuffle", "--extra-body", '{"top_p":0.5}', "--chat-template-kwargs", '{"a":1}'], Exchange.stream),
        ([], strict),
        (["--tools", "--tokenizer", "builtin"], with_tools),
        (["--endpoint", "completions", "--chat-template", "dated.jinja", "--tokenizer", SMOL], Exchange.stream),
        (["--isl", 300, "--shared-prefix", 100, "--osl", 3, "--rate", 20, "--affinity", "rank"], Exchange.stream),
    ],
)
def test_requests_are_sent_again_byte_for_byte(tmp_path, monkeypatch, command, model_files, flags, answer):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dated.jinja").write_text(DATED)
    traces = [] if "--isl" in flags else ["--traces", growing(tmp_path / "t", turns=4, system_tokens=128)]
    first, again = [], []
    if SMOL in flags:
        model_files(SMOL)
    with Mock(keeping(first, answer), {"/server_info": {"model_id": "mock", "dp_size": 2}}) as mock:
        ran = replay(tmp_path / "run", mock.url, *traces, *FEW, *flags)
    with Mock(keeping(again, answer)) as other:
        for request_id, *_ in first[0], first[-1]:
            assert command("resend", ran.path, request_id, "--url", other.url, "--earlier", "all").returncode == 0
            assert again[-1][0] == request_id
    assert all(each in first for each in again)
    assert command("resend", ran.path, first[-1][0]).stdout.encode() == first[-1][3]
    if "rank" in flags:
        assert {json.loads(raw)["data_parallel_rank"] for *_, raw in first} == {0, 1}


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    """A run of one session, whose subagent begins with the prompt of the root's first turn."""
    folder, seen = tmp_path_factory.mktemp("forked"), []
    inner = [call(0.25, 9, api_time=0.01) | {"hash_ids": [*range(6), 90, 91, 92]}]
    requests = [call(0, 4, api_time=0), call(0.1, 6, api_time=0), call(0.15, 1, api_time=0) | {"hash_ids": [0]}]
    (folder / "t.json").write_text(json.dumps(weka([*requests, subagent(0.2, 0.1, inner)])))
    flags = ["--traces", folder / "t.json", "--conc", 1, "--requests", 4, "--warmup", 0, "--start", "0,0"]
    with Mock(keeping(seen)) as mock:
        ran = replay(folder / "run", mock.url, *flags, "--extra-body", '{"api_key":"sk-0123456789"}')
        yield ran, seen, mock


KEY = ["--extra-body", '{"api_key":"sk-0123456789"}']


def test_only_the_turns_that_fill_its_cache_go_first_and_only_where_the_user_says(forked, command):
    ran, first, original = forked
    for target, needed in (1, [0]), (2, [1]), (3, [0]):
        again = []
        with Mock(keeping(again)) as other:
            done = command("resend", ran.path, first[target][0], "--url", other.url, *KEY)
        assert again == [first[index] for index in (*needed, target)] and done.stdout.count("in the run") == 2
    assert command("resend", ran.path, first[0][0], *KEY).returncode == 0 and len(original.load()) == 4


def test_a_request_that_fails_again_fails_the_command(forked):
    ran, first, _ = forked
    with Mock(lambda exchange: exchange.whole(500, {"error": "boom"})) as other:
        done = cli("resend", ran.path, first[0][0], "--url", other.url, *KEY)
    assert done.returncode == 1 and "boom" in done.stdout


def test_a_body_that_cannot_be_the_same_is_refused(forked, refused, tmp_path):
    ran, first, _ = forked
    (tmp_path / "t.json").write_text(json.dumps(weka([call(0, 4, first=7)])))
    assert "give it in --extra-body" in refused("resend", ran.path, first[0][0])
    assert "have changed" in refused("resend", ran.path, first[0][0], *KEY, "--traces", tmp_path / "t.json")
    assert "has no request" in refused("resend", ran.path, "nothing")
    assert "is a probe" in refused("resend", ran.path, ran.records("probe")[0]["request_id"])


def test_each_request_has_a_trace_of_its_own_that_its_record_names(forked):
    ran, first, _ = forked
    sent = {request_id: headers["traceparent"] for request_id, _, headers, _ in first}
    assert all(re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-01", each) for each in sent.values())
    assert len({each[:35] for each in sent.values()}) == 4
    for rows in ran.records("profile"), ran.summary["slowest"]["ttft"]:
        assert {row["request_id"]: row["traceparent"] for row in rows} == sent


def test_a_run_that_stored_nothing_of_its_bodies_is_resent_with_a_warning(forked, tmp_path, command):
    ran, first, _ = forked
    run = shutil.copytree(ran.path, tmp_path / "run")
    about, records = run / "run.json", run / "shards/0/records.jsonl"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"bodies": None}))
    records.write_text(re.sub(r'"body_bytes":\d+,', "", records.read_text()))
    done = command("resend", run, first[1][0], *KEY)
    assert done.stdout.encode() == first[1][3] and "only their tokens could be checked" in done.stderr
