"""`report --timeline`, on runs whose times are stated."""

import json
from collections import defaultdict

import pytest

from tests.results.diagnosis.deployments import steady, summary_of, vllm
from tests.results.diagnosis.test_workers import worker
from tests.results.report.folders import ns, record, write_run

STALL = {"longest_gap_ns": 5 * 10**8, "longest_gap_at_ns": 10**8}


def busy_run(path, **options):
    """Each lane has three requests at once, as with subagents."""
    records = [each | {"request_id": f"r{n}"} for n, each in enumerate(steady(5))]
    records += [
        record(1, request_id="stalled", **STALL),
        record(2, request_id="<b>", error="reset", first_token_ns=None),
    ]
    lanes = {"lane": None} if "rate" in options else {}
    summary_of(path, [each | lanes for each in records], {"a": vllm(waiting=3), "b": worker((6, 7), 8)}, **options)
    return path


@pytest.mark.parametrize("options", [{}, {"rate": 5}])
def test_every_request_stall_and_gauge_is_there_and_slices_nest(tmp_path, command, options):
    command("report", busy_run(tmp_path / "run", **options), "--timeline", file := tmp_path / "new" / "timeline.json")
    events, rows = json.loads(file.read_text())["traceEvents"], defaultdict(list)
    slices = [event for event in events if event["ph"] == "X"]
    assert sum("request_id" in each["args"] for each in slices) == 102
    times = {each["name"]: (each["ts"] - ns(0) // 1000, each["dur"]) for each in slices}
    assert (times["stall"], times["r1"], times["down"]) == ((1.3e6, 5e5), (2e5, 5.2e6), (6e6, 2e6))
    assert "<b> failed" in times
    assert {each["args"]["value"] for each in events if each["name"] == "waiting"} == {0, 3}
    for each in slices:
        stack, end = rows[each["tid"]], each["ts"] + each["dur"]
        stack[:] = [until for until in stack if until > each["ts"]]
        assert end <= min(stack, default=end) and not (stack and "request_id" in each["args"])
        stack.append(end)


def test_only_a_timeline_is_overwritten_and_only_one_run_is_drawn(tmp_path, command, refused):
    run, file = write_run(tmp_path / "runs/a", [record()]), tmp_path / "timeline.json"
    assert "not overwritten" in refused("report", run, "--timeline", run / "run.json")
    assert [command("report", run, "--timeline", file).stderr for _ in range(2)] == ["", ""]
    write_run(tmp_path / "runs/b", [record()])
    assert "one run" in refused("report", tmp_path / "runs", "--timeline", file)
