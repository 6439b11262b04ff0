"""Frontends that are not a plain engine: other paths, no GETs, several at once, and the wrong protocol."""

import gzip
import json
from collections import defaultdict

import pytest

from loadgen.inferencex.flags import translate
from loadgen.plan.options import make_plan
from tests.support import SMALL, Mock, growing, replay

FEW = [*SMALL, "--requests", 12, "--no-metrics"]


def test_the_whole_url_of_an_api_without_v1(tmp_path):
    with Mock(pages={"/v1beta/openai/models": {"data": [{"id": "hosted"}]}}) as mock:
        ran = replay(tmp_path, f"{mock.url}/v1beta/openai/chat/completions", *FEW)
    assert ran.summary["model"] == "hosted"
    assert {path for path, _, body in mock.seen if body and "messages" in body} == {"/v1beta/openai/chat/completions"}


@pytest.mark.parametrize(("status", "wait"), [(401, 60), (403, 60), (501, 60), (500, 0)])
def test_a_gateway_that_serves_only_posts(tmp_path, status, wait):
    pages = dict.fromkeys(["/health", "/readiness", "/v1/models"], lambda exchange: exchange.whole(status, "no"))
    with Mock(pages=pages) as mock:
        assert replay(tmp_path, mock.url, *FEW, "--model", "m", "--wait", wait).summary["requests"]["ok"] == 12


def test_each_session_stays_on_one_of_several_urls(tmp_path):
    flags = ["--traces", growing(tmp_path / "t", turns=3, blocks=2), "--conc", 4, "--requests", 24]
    with Mock() as one, Mock() as other:
        ran = replay(tmp_path / "run", one.url, "--url", other.url, *flags, env={"OPENAI_API_KEY": "for-both"})
    served = defaultdict(set)
    lanes = {record["request_id"]: record["lane"] for record in ran.records()}
    for mock in one, other:
        served[mock] = {lanes[headers["x-request-id"]] for headers, _ in mock.load()}
        assert {headers["authorization"] for _, headers, _ in mock.seen} == {"Bearer for-both"}
        assert {"/health", "/metrics"} <= {path for path, _, _ in mock.seen}
    assert (served[one], served[other]) == ({0, 2}, {1, 3})


def test_several_urls_must_serve_one_model(tmp_path):
    with Mock() as one, Mock(pages={"/v1/models": {"data": [{"id": "another"}]}}) as other:
        ran = replay(tmp_path, one.url, "--url", other.url, *FEW, valid=False)
    assert f"{other.url} does not list 'mock'" in ran.summary["invalid_explanations"]["preflight"]


def test_the_stored_form_of_urls():
    assert make_plan(url=["a:1/v1/"]).saved()["url"] == "http://a:1"
    words = "--scenario agentx --url a:1 --url b:2/v1 --concurrency 1 --input-file t"
    assert make_plan(**translate(words.split(), {}).options).urls == ["http://a:1", "http://b:2"]


def test_a_peer_that_does_not_speak_http_is_not_waited_for(tmp_path):
    with Mock(pages={"/health": lambda exchange: exchange.wfile.write(b"SSH-2.0-x\r\n")}) as mock:
        ran = replay(tmp_path, mock.url, *FEW, valid=False)
    assert "not an HTTP reply" in ran.summary["invalid_explanations"]["unhealthy"]


def test_a_compressed_page_is_read_and_a_compressed_stream_is_named(tmp_path):
    def zipped(exchange):
        data = gzip.compress(json.dumps({"data": [{"id": "m"}]}).encode())
        exchange.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(data))
        exchange.wfile.write(data)

    with Mock(zipped, {"/v1/models": zipped}) as mock:
        ran = replay(tmp_path, mock.url, *FEW, valid=False)
    assert "compressed (gzip)" in ran.summary["invalid_explanations"]["preflight"]
