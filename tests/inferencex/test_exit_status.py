"""Which runs fail an InferenceX job."""

import json

import pytest

from loadgen import load_run
from loadgen.inferencex.exit_status import job_failure
from tests.results.report.folders import record, write_run
from tests.support import STREAM_HEAD, Mock, Ran, chunk, cli, event, growing

END = ("end", 3600, {})
PLAYED = [record(0), record(3590)]


@pytest.mark.parametrize(
    ("records", "stop", "reason", "failure"),
    [
        ([*PLAYED, record(5, error="overflow")], None, "context_overflow", None),
        ([*PLAYED, record(5, error="reset")], None, "failure_limit", None),  # left to InferenceX's validator
        ([*PLAYED, record(5, error="reset")], "failure_limit", "failure_limit", "the run is invalid (failure_limit)"),
        (PLAYED, "shard_died", "shard_died", "the run is invalid (shard_died)"),
        ([record(5, error="overflow")], None, "no_success", "the run is invalid (no_success)"),
        ([record(0), record(3000)], None, None, "no request succeeded after 3001 s of 3600"),
    ],
)
def test_only_a_run_that_was_not_played_to_its_end_fails(tmp_path, records, stop, reason, failure):
    events = [("stop", 3595, {"code": stop, "reason": "why"}), END] if stop else [END]
    run = load_run(write_run(tmp_path, records, events, duration=3600))
    assert job_failure(run) == failure and run.summary["invalid_reasons"][:1] == ([reason] if reason else [])


def test_agentx_profile_spreads_its_lanes_and_passes_though_the_run_is_invalid(tmp_path):
    def without_usage(exchange):
        body = event({"content": " word"}) + event({}, "length") + b"data: [DONE]\n\n"
        if exchange.probe:
            exchange.stream()
        else:
            exchange.wfile.write(STREAM_HEAD + chunk(body) + chunk(b""))

    line = ["--tokenizer", "builtin", "--concurrency", 2, "--benchmark-duration", 1, "--warmup-requests-per-lane", 0]
    line += ["--input-file", growing(tmp_path / "traces"), "--artifact-dir", tmp_path / "out"]
    with Mock(without_usage) as first, Mock(without_usage) as second:
        done = cli("profile", "--url", first.url, "--url", second.url, "--url-strategy", "round_robin", *line)
    assert first.load() and second.load() and "no_usage" in Ran(tmp_path / "out").reasons
    about = json.loads((tmp_path / "out/profile_export_aiperf.json").read_text())["metadata"]
    assert (done.returncode, about["scenario"], about["submission_valid"]) == (0, "agentx", False), done.stderr
    rows = (tmp_path / "out/profile_export.jsonl").read_text().splitlines()
    for row in (json.loads(row)["metadata"] for row in rows):
        assert row["credit_issued_ns"] <= row["request_start_ns"] <= row["request_ack_ns"] <= row["request_end_ns"]
