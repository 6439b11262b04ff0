import math
import socket
import time

import pytest

from loadgen import load_run
from loadgen.base.clock import GAP_BUCKETS_PER_E, NS_PER_MS, bucket_gap_s, to_ns
from loadgen.base.model import Reply
from loadgen.load.client.gaps import MOST_STAMPS, GapHistogram, GapWatch
from tests.results.report.folders import record, write_run
from tests.support import STREAM_HEAD, Mock, chunk, ending, event, replay


def watch(reads, stalled_ms=0, first_ms=None):
    """Each read is its time in ms, and its chunks."""
    reply, histogram = Reply(first_token_ns=(first_ms or reads[0][0]) * NS_PER_MS), GapHistogram()
    gaps = GapWatch(reply, histogram, lambda _: stalled_ms * NS_PER_MS)
    for ms, chunks in reads:
        gaps.arrived(chunks, ms * NS_PER_MS)
    gaps.count()
    return reply, [round(bucket_gap_s(bucket) * 1e3) for bucket, count in histogram.take() for _ in range(count)]


def test_a_stall_is_the_longest_gap_even_if_a_burst_ends_it():
    reply, gaps_ms = watch([(100, 1), (110, 1), (2110, 50), (2120, 1)])
    assert (reply.longest_gap_ns, reply.longest_gap_at_ns) == (2000 * NS_PER_MS, 10 * NS_PER_MS)
    assert gaps_ms == pytest.approx([10, 10, 2000], rel=0.01)


def test_the_clients_own_stall_is_not_the_servers():
    reply, gaps_ms = watch([(0, 1), (1000, 100)], stalled_ms=1010)
    assert reply.longest_gap_ns == 10 * NS_PER_MS and gaps_ms == [10] * 100


def test_neither_one_chunk_nor_a_greeting_has_a_gap():
    assert watch([(5, 3)])[0].longest_gap_ns is None
    assert watch([(1, 1), (600, 1), (610, 1)], first_ms=600)[1] == [10]


def test_a_reply_of_any_length_has_every_gap_counted_once():
    assert watch([(10 * n, 1) for n in range(3 * MOST_STAMPS)])[1] == [10] * (3 * MOST_STAMPS - 1)


@pytest.mark.parametrize(("usual_s", "stalled"), [(0.01, 2), (0.4, 1)])
def test_a_stall_is_judged_against_the_servers_own_pace(tmp_path, usual_s, stalled):
    folder = write_run(tmp_path, [record(longest_gap_ns=to_ns(gap_s)) for gap_s in (0.2, 0.45, 1.5)])
    audit, bucket = folder / "shards/0/audit.jsonl", round(math.log(usual_s * 1e9) * GAP_BUCKETS_PER_E)
    audit.write_text(audit.read_text().replace('"stalls"', f'"gaps":[[{bucket},99]],"stalls"'))
    assert load_run(folder).summary["chunk_gap_s"]["stalled_replies"] == stalled


def test_a_freeze_is_in_every_record_and_fails_the_slo(tmp_path):
    frozen_s = {}

    def answer(exchange):
        if exchange.probe:
            return exchange.stream()
        exchange.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        exchange.wfile.write(STREAM_HEAD)
        for number in range(60):
            began_s = time.monotonic()
            time.sleep(0.6 if number == 20 else 0.02)
            exchange.wfile.write(chunk(event({"content": " a"})))
            if number == 20:
                frozen_s[exchange.headers["x-request-id"]] = time.monotonic() - began_s
        return exchange.wfile.write(chunk(ending(exchange.words(), 60)) + chunk(b""))

    flags = ["--isl", 100, "--osl", 60, "--conc", 12, "--requests", 36, "--slo", "gap.max<400ms,gap.p50<200ms"]
    with Mock(answer) as mock:
        ran = replay(tmp_path, mock.url, *flags)
    assert {r["request_id"]: r["longest_gap_ns"] / 1e9 for r in ran.records("profile")} == pytest.approx(
        frozen_s, abs=0.1
    )
    gaps, slo = ran.summary["chunk_gap_s"], ran.summary["slo"]
    assert (gaps["stalled_replies"], gaps["sampled_share"]) == (36, 1)
    assert gaps["p50"] < 0.2 < 0.55 < gaps["p99"] and [each["passed"] for each in slo["objectives"]] == [False, True]
    assert "Stalls within replies" in (tmp_path / "report.html").read_text()
