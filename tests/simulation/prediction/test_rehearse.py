"""Rehearsed runs. Their times are exact, so the figures are stated and not bounded."""

from dataclasses import replace

import pytest

from loadgen.base.errors import InputError
from loadgen.plan.options import make_plan
from loadgen.results.run import Run
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.faults import Fault
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from loadgen.workload.fixed import fixed_corpus
from tests.support import growing

STEADY = Settings(max_batch=4, step_time=0.025, sequence_time=0, prefill_rate=10**15)
"""A reply of 10 tokens takes 0.25 s."""


def rehearsed(out, settings=STEADY, corpus=None, **options):
    plan = make_plan(**{"url": "http://unused", "duration": 10, "warmup": 0} | options)
    rehearse(plan, corpus or fixed_corpus(100, 10, 0), settings, out)
    return Run(out)


def test_a_rehearsal_is_a_valid_simulated_run_with_the_models_times(tmp_path, command):
    summary = rehearsed(tmp_path, replace(STEADY, prefill_rate=1000), conc=1, requests=8).summary
    assert (summary["valid"], summary["simulated"], summary["requests"]["ok"]) == (True, True, 8)
    times = [summary[name]["p90"] for name in ("ttft_s", "itl_s", "e2el_s")]
    assert times == pytest.approx([0.125, 0.025, 0.35]) and summary["measured_s"] == pytest.approx(8 * 0.35)
    assert (summary["tokens"]["input_total"], summary["tokens"]["output_total"]) == (800, 80)
    assert command("report", tmp_path).returncode == 0 and (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("conc", "tokens_per_s", "ttft_s"), [(2, 80, 0.025), (4, 160, 0.025), (5, 160, 0.275), (8, 160, 0.275)]
)
def test_throughput_stops_growing_exactly_at_the_batch_limit(tmp_path, conc, tokens_per_s, ttft_s):
    summary = rehearsed(tmp_path, conc=conc).summary
    assert summary["throughput"]["output_tokens_per_s"] == pytest.approx(tokens_per_s, rel=0.02)
    assert summary["ttft_s"]["p90"] == pytest.approx(ttft_s)


def test_a_rehearsal_has_the_gaps_between_chunks(tmp_path):
    options = {"rate": 5, "arrival": "even", "requests": 2, "slo": "gap.max<100ms"}
    run = rehearsed(tmp_path, replace(STEADY, prefill_rate=1000), **options)
    gaps, first = run.summary["chunk_gap_s"], next(run.records())
    assert (gaps["count"], gaps["max"], gaps["p50"]) == (18, 0.125, pytest.approx(0.025, rel=0.01))
    assert first["longest_gap_at_ns"] == 75_000_000 and not run.summary["slo"]["passed"]


def test_an_open_loop_counts_from_when_a_request_was_due(tmp_path):
    run = rehearsed(tmp_path, rate=8, arrival="even", conc=1, requests=3)
    assert [record["held_ns"] / 1e9 for record in run.records()] == [0, 0.125, 0.25]
    assert run.valid and run.summary["latency_from"] == "due" and run.summary["ttft_s"]["p50"] == pytest.approx(0.15)


@pytest.mark.parametrize(("duration", "warned"), [(10, True), (60, False)])
def test_a_rate_says_when_it_saw_only_its_ramp(tmp_path, duration, warned):
    corpus = open_corpus(str(growing(tmp_path / "traces", wait=2)))
    run = rehearsed(tmp_path / "run", Settings(), corpus, rate=2, conc=1000, duration=duration)
    assert any("only the ramp" in text for text in run.summary["warnings"]) == warned


def test_a_log_is_played_at_its_recorded_times(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text("".join(f'{{"timestamp": {ms}, "input_length": 50, "output_length": 2}}\n' for ms in (0, 500, 2000)))
    sent = [record["sent_ns"] for record in rehearsed(tmp_path / "run", corpus=open_corpus(str(log))).records()]
    assert [(ns - sent[0]) / 1e9 for ns in sent] == [0, 0.5, 2]


def test_a_reply_that_outlasts_the_grace_period_is_cancelled_with_what_had_come(tmp_path):
    running, queued = rehearsed(tmp_path, replace(STEADY, max_batch=1), conc=2, duration=0.1, grace=0.01).records()
    assert (running["error"]["kind"], running["chunks"], running["output_tokens"]) == ("cancelled", 4, None)
    assert (queued["first_token_ns"], queued["end_ns"] - queued["sent_ns"]) == (None, 110_000_000)


@pytest.mark.parametrize(
    ("change", "reason", "kind"),
    [
        ({"fault": (Fault("500", 1.0),)}, "failure_limit", "server_error"),
        ({"fault": (Fault("429", 1.0),)}, "failure_limit", "rate_limited"),
        ({"max_context": 109}, "context_overflow", "overflow"),
    ],
)
def test_refusals_stop_the_run_for_their_reason(tmp_path, change, reason, kind):
    summary = rehearsed(tmp_path, replace(STEADY, **change), conc=2).summary
    assert (summary["invalid_reasons"][0], summary["errors"][0]["kind"]) == (reason, kind)
    assert summary["measured_s"] < 2


def test_a_warm_up_that_fails_leaves_a_run_that_never_measured(tmp_path):
    run = rehearsed(tmp_path, replace(STEADY, fault=(Fault("500", 1.0),)), conc=1, warmup=1)
    assert not run.measured and run.summary["invalid_reasons"][0] == "warmup_failed"


def test_sessions_keep_their_cache_only_with_room_and_affinity(tmp_path):
    corpus = open_corpus(str(growing(tmp_path / "traces")))

    def cache(name, settings, **options):
        return rehearsed(tmp_path / name, settings, corpus, conc=4, warmup=1, requests=200, **options).summary["cache"]

    pinned = cache("pinned", Settings(workers=3))
    assert pinned["actual_hit"] == pytest.approx(pinned["ideal_hit"], abs=0.01)
    assert cache("scattered", Settings(workers=3), affinity="none")["actual_hit"] < pinned["actual_hit"] - 0.05
    assert cache("small", Settings(cache_tokens=4000))["actual_hit"] < pinned["actual_hit"] - 0.3


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        (Settings(fault=(Fault("stall", 0.1),)), {}, "--fault stall"),
        (Settings(k=3), {}, "--acceptance"),
    ],
)
def test_what_cannot_be_rehearsed_is_refused_before_a_folder_is_made(tmp_path, settings, options, words):
    with pytest.raises(InputError, match=words):
        rehearsed(tmp_path / "run", settings, **options)
    assert not (tmp_path / "run").exists()
