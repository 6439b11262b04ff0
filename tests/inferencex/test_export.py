import json

import pytest

from loadgen import load_run
from loadgen.inferencex.aggregate import aggregate, job_fields
from loadgen.workload.corpus import open_corpus
from tests.results.report.folders import record, write_run
from tests.support import shared


def test_itl_spans_silent_tokens_and_not_hidden_ones_but_the_export_keeps_the_harnesss_formulas(tmp_path, command):
    silent = record(chunks=101, silent_chunks=80, silent_tail_ns=8 * 10**8)
    hidden = record(session=1) | {"output_tokens": 201, "hidden_tokens": 100}
    command("report", write_run(tmp_path, [silent, hidden]), "--aiperf")
    itl = load_run(tmp_path).summary["itl_s"]
    assert (itl["mean"], itl["std"]) == pytest.approx((0.01, 0))
    exported = [json.loads(line)["metrics"] for line in (tmp_path / "profile_export.jsonl").read_text().splitlines()]
    assert [each["inter_token_latency"]["value"] for each in exported] == pytest.approx([2, 5])
    assert [each["request_latency"]["value"] for each in exported] == pytest.approx([400, 1200])


def test_unsent_requests_leave_no_mark_on_the_export_or_the_aggregate(tmp_path, command):
    sent = [record(0), record(1, session=1), record(2, error="reset")]
    unsent = record(9, late=8, session=2, error="unsent", first_token_ns=None, last_token_ns=None)
    found = []
    for name, records in ("without", sent), ("with", [*sent, *[unsent] * 5]):
        run = write_run(tmp_path / name, records)
        command("report", run, "--aiperf")
        top, result = (
            json.loads((run / "profile_export_aiperf.json").read_text()),
            aggregate(load_run(run), job_fields({}), None),
        )
        del top["metadata"]  # the verdict, which unsent requests may change
        del result["request_metrics"]["loadgen"]
        counts = [result[key] for key in ("num_requests_total", "request_accounting", "request_metrics")]
        found.append([(run / "profile_export.jsonl").read_text(), top, counts])
    assert found[0] == found[1] and found[1][1]["completed_request_count"]["avg"] == 3


def exported(folder, records, command):
    command("report", write_run(folder, records), "--aiperf")
    return [json.loads(line)["metadata"] for line in (folder / "profile_export.jsonl").read_text().splitlines()]


def test_turns_have_the_places_on_the_dashboards_timeline_that_the_harness_gave_them(tmp_path, command):
    lines = shared("data/peer_run/profile_export.jsonl").read_text().splitlines()
    theirs = [json.loads(line)["metadata"] for line in lines]
    corpus = open_corpus(str(shared("data/traces/small")))
    streams = {stream.id: stream for number in range(len(corpus)) for stream in corpus.load(number).streams}
    records = []
    for row in theirs:
        at = streams[row["conversation_id"]].turns[row["turn_index"]].at
        records.append(record(len(records), trace=row["source_trace_id"], stream=row["conversation_id"], at=at))
    fields = ("agent_depth", "source_outer_idx", "source_inner_idx", "source_kind")
    places = [
        [[row.get(name) for name in fields] for row in rows] for rows in (exported(tmp_path, records, command), theirs)
    ]
    assert places[0] == places[1]


def test_a_side_stream_is_flat_and_a_late_send_shows(tmp_path, command):
    (row,) = exported(tmp_path, [record(2, late=0.5, session=3, trace="t", stream="t::fa:000", at=(7,))], command)
    assert (row["source_kind"], row["agent_depth"], row["worker_id"]) == ("weka_flat", 1, "lane_3")
    assert row["request_start_ns"] - row["credit_issued_ns"] == 5 * 10**8


def test_each_phases_requests_are_numbered_from_0_as_they_were_sent(tmp_path, command):
    before = [record(-3, phase="probe"), record(-2, phase="warmup"), record(-1, phase="warmup")]
    measured = [record(3), record(0, tokens=999), record(1, error="cancelled"), record(2, error="reset")]
    rows = exported(tmp_path, [*before, record(0.5, error="unsent"), *measured], command)
    numbered = [
        (row["benchmark_phase"], row["session_num"]) for row in sorted(rows, key=lambda r: r["request_start_ns"])
    ]
    assert numbered == [("warmup", 0), ("warmup", 1), ("profiling", 0), ("profiling", 2), ("profiling", 3)]
