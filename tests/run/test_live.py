"""The live view against the summary of the same records."""

import contextlib

import pytest

from loadgen import load_run
from loadgen.base.clock import epoch_ns
from loadgen.plan.shape import LoadShape
from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS, distribution_of
from loadgen.results.folder.folder import line
from loadgen.run.live import Live
from loadgen.run.prometheus import Exporter
from tests.results.report.folders import record, sessions, write_run

AWKWARD = [
    *(record(n, 0.1 + n / 100, 0.01 + n / 1000, session=n % 12, late=n / 50) for n in range(60)),
    record(0, itl=0),  # it came in one read, so it has no ITL
    record(tokens=1),
    record(tokens=301) | {"hidden_tokens": 200},
    record(0, 99, error="reset"),
    record(0, 99, phase="warmup"),
]


def fed(records, from_due=False):
    live = Live(LoadShape("log" if from_due else "lanes", 1), keep_all=True)
    for start in range(0, len(records), 7):
        live.add(b"".join(map(line, records[start : start + 7])))
        live.update()
    return live


@pytest.mark.parametrize("latency_from", ["send", "due"])
def test_it_gives_the_figures_of_the_summary(tmp_path, latency_from):
    summary = load_run(write_run(tmp_path, AWKWARD, setup={"latency_from": latency_from})).summary
    live = fed(AWKWARD, latency_from == "due")
    for metric in METRICS:
        described = distribution_of(summary, metric)
        assert (live.p90(metric), len(live.recent[metric])) == pytest.approx(
            (described["p90"], described["count"]), abs=1e-6
        )
    tokens = summary["tokens"]
    assert (live.tokens["input"], live.tokens["output"]) == (tokens["input_total"], tokens["output_total"])
    assert live.requests == {("profile", "ok"): 63, ("profile", "failed"): 1, ("warmup", "ok"): 1}


def test_replies_that_void_a_figure_leave_the_others_equal(tmp_path, monkeypatch):
    origin_ns = epoch_ns()
    monkeypatch.setattr("loadgen.run.live.epoch_ns", lambda: origin_ns)  # so that two views round their times alike
    no_usage = record() | {"input_tokens": None, "output_tokens": None}
    records = [*AWKWARD, no_usage, *(record(n, itl=0) for n in range(29))]
    summary, live = load_run(write_run(tmp_path, records)).summary, fed(records)
    assert summary["itl_s"]["p90"] is None and live.p90("itl") == fed(AWKWARD).p90("itl")
    for metric in ("ttft", "e2el"):
        assert live.p90(metric) == pytest.approx(distribution_of(summary, metric)["p90"], abs=1e-6)
    assert live.tokens["output"] == summary["tokens"]["output_total"]


def test_it_knows_a_p90_as_well_as_the_summary_does(tmp_path):
    records = list(sessions(1))
    summary = load_run(write_run(tmp_path, records)).summary
    widest = max(stats.half_width(distribution_of(summary, metric)) for metric in METRICS)
    assert fed(records).known_within(widest * 1.001) and not fed(records).known_within(widest * 0.999)
    assert not fed(records[: 9 * 12]).known_within(1e9)  # nine sessions are too few


def test_it_notices_prompts_that_are_far_from_the_plan():
    long = record() | {"input_tokens": 1200}
    assert [fed(records).token_ratio() for records in ([long] * 2, [long] * 3, [record()] * 3)] == [None, 1.2, None]


def test_prometheus_gets_histograms():
    with contextlib.closing(Exporter("127.0.0.1", 0)) as exporter:
        exporter.show(fed([record(ttft=0.09), record(ttft=0.12), record(ttft=2000), record(error="reset")]), 0, 1)
        ttft = next(family for family in exporter.collect() if family.name == "loadgen_ttft_seconds")
    found = {sample.labels.get("le", sample.name): sample.value for sample in ttft.samples}
    assert [found[end] for end in ("0.075", "0.1", "0.15", "750.0", "+Inf")] == [0, 1, 2, 2, 3]
    assert found["loadgen_ttft_seconds_sum"] == pytest.approx(2000.21)
