import itertools

import pytest

from tests.support import SMALL, STREAM_HEAD, Mock, chunk, event, replay


def ignores(exchange):
    exchange.stream(tokens=exchange.body.get("max_tokens") or 100)


def refuses(exchange):
    if "max_completion_tokens" in exchange.body:
        return exchange.whole(400, {"error": "unknown field max_completion_tokens"})
    return exchange.stream()


def never_ends(exchange):
    if "max_tokens" in exchange.body:
        return exchange.stream()
    exchange.wfile.write(STREAM_HEAD)
    for _ in itertools.count():
        exchange.wfile.write(chunk(event({"content": " a"})))


@pytest.mark.parametrize("answer", [ignores, refuses, never_ends])
def test_a_server_that_reads_only_max_tokens_gets_it(tmp_path, answer):
    with Mock(answer) as mock:
        ran = replay(tmp_path, mock.url, *SMALL, "--requests", 12)
    assert {record["output_tokens"] for record in ran.records("profile")} == {8}
    assert all(body["max_tokens"] == 8 and "max_completion_tokens" not in body for _, body in mock.load())


def test_a_server_that_obeys_no_limit_has_no_e2el(tmp_path):
    with Mock(lambda exchange: exchange.stream(tokens=15)) as mock:
        ran = replay(tmp_path, mock.url, *SMALL, "--requests", 12, valid=False)
    assert ran.reasons == ["overlong"] and ran.summary["e2el_s"]["p90"] is None and ran.summary["ttft_s"]["p90"]
