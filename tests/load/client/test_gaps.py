import socket
import time
from collections import Counter

import pytest

from loadgen.base.clock import NS_PER_MS, bucket_gap_s
from loadgen.base.model import Reply
from loadgen.load.client.gaps import GapWatch
from tests.support import STREAM_HEAD, Mock, chunk, ending, event, replay


def watch(reads, stalled_ms=0):
    """Each read is its time in ms, its chunks, and whether it was a batch."""
    reply, histogram = Reply(), Counter()
    gaps = GapWatch(reply, histogram, lambda _: stalled_ms * NS_PER_MS)
    for ms, chunks, batched in reads:
        gaps.arrived(chunks, ms * NS_PER_MS, batched)
    return reply, [round(bucket_gap_s(bucket) * 1e3) for bucket in sorted(histogram.elements())]


def test_a_stall_is_the_longest_gap_even_if_a_burst_ends_it():
    reply, gaps_ms = watch([(100, 1, False), (110, 1, False), (2110, 50, False), (2120, 1, False)])
    assert (reply.longest_gap_ns, reply.longest_gap_at_ns) == (2000 * NS_PER_MS, 10 * NS_PER_MS)
    assert gaps_ms == pytest.approx([10, 10, 2000], rel=0.01)


def test_neither_a_batch_nor_the_clients_own_stall_is_the_servers():
    assert watch([(0, 1, False), (250, 25, True)])[0].longest_gap_ns == 10 * NS_PER_MS
    reply, gaps_ms = watch([(0, 1, False), (1000, 100, False)], stalled_ms=1010)
    assert reply.longest_gap_ns == 10 * NS_PER_MS and gaps_ms == [10] * 100


def test_one_chunk_has_no_gap():
    assert watch([(5, 3, False)])[0].longest_gap_ns is None


def test_a_freeze_within_a_batch_is_in_every_record_and_fails_the_slo(tmp_path):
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
    assert (gaps["stalled_replies"], gaps["sampled_share"]) == (36, pytest.approx(1 / 12))
    assert gaps["p50"] < 0.2 < 0.55 < gaps["p99"] and [each["passed"] for each in slo["objectives"]] == [False, True]
    assert "Stalls within replies" in (tmp_path / "report.html").read_text()
