"""Requests and time that the headline figures leave out. Lanes play back to back for 100 s, each request for 1.2 s."""

import numpy as np
import pytest

from loadgen import load_run
from tests.results.report.folders import ns, record, write_run

NO_TOKEN = {"first_token_ns": None, "last_token_ns": None, "output_tokens": None, "input_tokens": None}


def lanes(count=10, until_s=100, pause_s=0.0, **fields):
    starts = np.arange(pause_s, until_s, 1.2 + pause_s).tolist()
    return [record(start, session=lane, **fields) for lane in range(count) for start in starts]


def hung(lane, since_s=0.0, error="cancelled"):
    return record(since_s, session=lane, error=error, end_ns=ns(130), **NO_TOKEN)


def summary(tmp_path, records, **options):
    return load_run(write_run(tmp_path / "run", records, **{"conc": 10, "duration": 100} | options)).summary


def test_a_steady_run_is_valid_and_its_bounds_are_its_figures(tmp_path):
    found = summary(tmp_path, lanes(), slo="ttft.p90<1s")
    assert found["valid"] and found["slo"]["passed"]
    assert all(found[name]["at_least"]["p90"] == found[name]["p90"] for name in ("ttft_s", "itl_s", "e2el_s"))
    assert found["lane_time"]["in_flight_s"] == pytest.approx(1000)


def test_each_second_of_a_lane_goes_to_one_state(tmp_path):
    root = record(10, late=3, connect_ns=10**9, blocked_ns=4 * 10**9)
    beside = record(10.6)
    found = summary(tmp_path, [root, beside, hung(0, 90)], conc=1)["lane_time"]
    expected = {"in_flight_s": 1.8, "connecting_s": 1, "lost_s": 2, "waiting_s": 4, "frozen_s": 10, "thinking_s": 81.2}
    assert found == pytest.approx(expected | {"total_s": 100})


@pytest.mark.parametrize("error", ["cancelled", "timeout"])
def test_hung_lanes_void_a_run_even_when_they_are_few_of_its_requests(tmp_path, error):
    found = summary(tmp_path, [*lanes(9), hung(9, error=error)], slo="ttft.p90<1s")
    assert found["invalid_reasons"] == ["stalled"] and not found["slo"]["passed"]
    assert found["lane_time"]["frozen_s"] == pytest.approx(100)


def test_one_request_that_hangs_near_the_end_does_not(tmp_path):
    assert summary(tmp_path, [*lanes(9), *lanes(10, until_s=80)[-67:], hung(9, 80.4)])["valid"]


def test_unfinished_requests_raise_the_least_p90(tmp_path):
    found = summary(tmp_path, [*lanes(until_s=5), *(hung(lane, 99) for lane in range(10))], slo="ttft.p90<1s")
    assert (found["ttft_s"]["p90"], found["ttft_s"]["at_least"]["p90"]) == pytest.approx((0.2, 31))
    assert "uncounted" in found["invalid_reasons"] and not found["slo"]["objectives"][0]["passed"]
    assert found["slo"]["goodput"]["share"] == pytest.approx(50 / 60)


def test_a_server_that_freezes_in_an_open_loop_lowers_the_least_throughput(tmp_path):
    found = summary(tmp_path, [*lanes(until_s=89), hung(0, 90)], setup={"latency_from": "due"})
    rates = found["throughput"]
    assert rates["at_least"]["total_tokens_per_s"] == pytest.approx(0.9 * rates["total_tokens_per_s"])
    assert found["invalid_reasons"] == ["stalled"]


@pytest.mark.parametrize(("connect_s", "reasons"), [(0.005, []), (0.5, ["uncounted"])])
def test_the_wait_for_a_connection_counts(tmp_path, connect_s, reasons):
    found = summary(tmp_path, lanes(pause_s=connect_s, late=connect_s, connect_ns=round(connect_s * 1e9)))
    assert found["ttft_s"]["at_least"]["p90"] == pytest.approx(0.2 + connect_s) and found["invalid_reasons"] == reasons
    assert any("waits for a connection" in text for text in found["warnings"]) == bool(reasons)


@pytest.mark.parametrize(("late_s", "reasons"), [(0.03, []), (0.05, ["client_starved"])])
def test_time_that_the_client_lost_counts_against_throughput(tmp_path, late_s, reasons):
    found = summary(tmp_path, lanes(pause_s=late_s, late=late_s), slo="ttft.p90<1s")
    assert found["invalid_reasons"] == reasons and found["slo"]["passed"] == (not reasons)
    assert found["throughput"]["without_lost_time"]["output_tokens_per_s"] == pytest.approx(10 * 101 / 1.2, rel=0.002)


@pytest.mark.parametrize(("count", "reasons"), [(20, []), (30, ["backlog"])])
def test_arrivals_that_were_never_sent_count(tmp_path, count, reasons):
    unsent = record(100, late=0.1, error="unsent", end_ns=ns(100), **NO_TOKEN)
    found = summary(tmp_path, lanes() + [unsent] * count, setup={"latency_from": "due"})
    assert (found["requests"]["unsent"], found["invalid_reasons"], found["errors"]) == (count, reasons, [])


def with_some(every, **fields):
    odd = lanes(**fields)
    return [odd[n] if n % every == 0 else each for n, each in enumerate(lanes())]


@pytest.mark.parametrize(
    ("fields", "code", "void"),
    [
        ({"output_tokens": None}, "no_usage", {"itl_s", "throughput"}),
        ({"output_tokens": 300}, "overlong", {"e2el_s"}),
        ({"ttft": 1.199, "itl": 1e-5, "chunks": 101}, "buffered", {"itl_s"}),
        ({"ttft": 0.4, "itl": 0.008, "chunks": 101, "first_read_chunks": 21}, "buffered", {"itl_s"}),
    ],
)
def test_replies_void_the_figures_that_they_spoil(tmp_path, fields, code, void):
    found = summary(tmp_path / "many", with_some(3, **fields))
    figures = {name: found[name]["p90"] for name in ("ttft_s", "itl_s", "e2el_s")}
    figures["throughput"] = found["throughput"]["total_tokens_per_s"]
    assert {name for name, value in figures.items() if value is None} == void and found["invalid_reasons"] == [code]
    few = summary(tmp_path / "few", with_some(400, **fields))
    assert few["valid"] and any("3 of 840 replies" in text for text in few["warnings"])


def test_chunks_of_twenty_tokens_are_not_buffering(tmp_path):
    short = lanes(5, tokens=20, itl=0, chunks=1, first_read_chunks=1)
    found = summary(tmp_path, [*lanes(chunks=6, first_read_chunks=1)[len(short) :], *short])
    assert found["valid"] and not any("bursts" in text for text in found["warnings"])
