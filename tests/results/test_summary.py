import pytest

from loadgen import load_run
from tests.results.report.folders import ns, record, sessions, write_run

GOOD = [record(n, session=n % 20) for n in range(200)]
END = ("end", 3600, {})


def summary(tmp_path, records=GOOD, **options):
    return load_run(write_run(tmp_path / "run", records, **options)).summary


def test_figures_worked_by_hand(tmp_path):
    records = [record(0, 1, 0.01), record(1, 2, 0.03, chunks=26), record(2, 3, tokens=1), record(0, 99, error="reset")]
    found = summary(tmp_path, [*records, record(0, 50, phase="warmup")], gpus=2, slo="ttft.p90<2.5s")
    assert [found["ttft_s"][name] for name in ("mean", "std", "p50", "p90")] == pytest.approx(
        [2, (2 / 3) ** 0.5, 2, 2.8]
    )
    assert (found["itl_s"]["count"], found["itl_s"]["p90"]) == (2, pytest.approx(0.028))
    assert (found["e2el_s"]["p50"], found["interactivity"]["p90"]) == pytest.approx((3, 1 / 0.028))
    assert found["throughput"]["per_gpu"]["total_tokens_per_s"] == pytest.approx((3000 + 203) / 6 / 2)
    assert (found["slo"]["passed"], found["slo"]["goodput"]["share"]) == (False, 0.5)
    assert "too few samples" in found["warnings"][0]


def test_an_open_loop_counts_from_when_a_request_was_due(tmp_path):
    found = summary(tmp_path, [record(5, late=3, held_ns=3 * 10**9)], setup={"latency_from": "due"})
    assert (found["ttft_s"]["p50"], found["latency_from"], found["valid"]) == (pytest.approx(3.2), "due", True)


def stuck(until_s):
    return record(200, error="cancelled", first_token_ns=None, last_token_ns=None, end_ns=ns(until_s))


@pytest.mark.parametrize(
    ("more", "options", "reasons"),
    [
        ([], {}, []),
        ([], {"events": []}, ["killed"]),
        ([], {"events": [("stop", 9, {"code": "cancelled", "reason": "x"}), END]}, ["cancelled"]),
        ([], {"events": [("stop", 999, {"code": "until_ci", "reason": "x"}), END]}, []),
        ([], {"events": [("stop", 9, {"code": "of_a_later_release", "reason": "x"}), END]}, ["of_a_later_release"]),
        ([record(error="overflow")] * 2, {}, []),
        ([record(error="overflow")] * 3, {}, ["context_overflow"]),
        ([record(error="reset")] * 22, {}, []),
        ([record(error="reset")] * 23, {}, ["failure_limit"]),
        ([record(error="dropped")] * 99, {}, []),
        ([record(error="local")], {}, ["client_sockets"]),
        ([stuck(205)], {}, []),
        ([stuck(208)], {}, ["stalled"]),
        ([stuck(261)], {"duration": 201}, []),
        ([], {"stalls": [(5, 0.2), (9, 0.003)]}, []),
        ([], {"stalls": [(n + 0.1, 0.1) for n in range(190)]}, ["client_starved"]),
        ([record(200 + 2 * n, late=0.5) for n in range(300)], {"conc": 1, "duration": 800}, ["client_starved"]),
        ([record(n, late=0.05) for n in range(300)], {"rate": 1}, ["client_starved"]),
        ([record(n, late=0.008) for n in range(300)], {"rate": 1}, []),
    ],
)
def test_each_validity_rule(tmp_path, more, options, reasons):
    found = summary(tmp_path, GOOD + more, **options)
    assert (found["invalid_reasons"], found["valid"]) == (reasons, not reasons)


@pytest.mark.parametrize(
    ("options", "reasons"),
    [
        ({}, []),
        ({"duration": 899}, ["short"]),
        ({"setup": {"simulated": True}}, ["simulated"]),
        ({"traces": "mine"}, ["corpus"]),
        ({"speedup": 2}, ["rules_changed"]),
        ({"extra_body": {"ignore_eos": False}}, ["output_lengths"]),
    ],
)
def test_each_rule_of_an_official_run(tmp_path, options, reasons):
    found = summary(tmp_path, **options)
    assert (found["unofficial_reasons"], found["official"], found["valid"]) == (reasons, not reasons, True)


def test_drift_is_said_in_words(tmp_path):
    drifting = [record(n, 0.2 + n / 200, session=n % 40) for n in range(400)]
    assert any("P90 TTFT drifts" in text for text in summary(tmp_path, drifting)["warnings"])
    assert summary(tmp_path / "steady", sessions(1))["warnings"] == []


def test_with_no_success_statistics_are_null(tmp_path):
    found = summary(tmp_path, [record(error="http_error")] * 3)
    assert {found["ttft_s"]["p90"], found["itl_s"]["mean"], found["throughput"]["total_tokens_per_s"]} == {None}
    assert found["errors"][0]["count"] == 3 and "no_success" in found["invalid_reasons"]


@pytest.mark.parametrize(
    ("doubt_ms", "reasons"), [(None, ["client_starved"]), (0, []), (1, []), (150, ["client_starved"])]
)
def test_a_stalling_client_voids_a_run_only_if_it_can_have_moved_a_stamp(tmp_path, doubt_ms, reasons):
    doubt_ns = None if doubt_ms is None else doubt_ms * 10**6
    records = [record(n, session=n % 20, first_doubt_ns=doubt_ns, last_doubt_ns=doubt_ns) for n in range(200)]
    found = summary(tmp_path, records, stalls=[(n + 0.1, 0.1) for n in range(200)], duration=201)
    assert found["invalid_reasons"] == reasons
