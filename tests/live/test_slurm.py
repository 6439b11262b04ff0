"""loadgen on a real Slurm of two nodes. slurm_cluster.sh plays each case, and says what it needs."""

import json
from pathlib import Path
from typing import Any

import pytest

from tests.live.common import run as run_program
from tests.live.installs import OWN_PATH

pytestmark = pytest.mark.slurm
COMPARED_SESSIONS = 16


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = Path(__file__).with_name("slurm_cluster.sh")
    return lambda case: run_program("bash", script, tmp_path, case, env=OWN_PATH, check=True)


def records(run: str) -> list[dict[str, Any]]:
    rows = map(json.loads, Path(run, "requests.jsonl").read_text().splitlines())
    return [row for row in rows if row["phase"] != "probe"]


def session_number(row: dict[str, Any]) -> int:
    return int(row["session"][1:])


def verdict(run: str, *reasons: str) -> None:
    """A busy host may starve the client, which is shown but is no fault of Slurm's."""
    summary = json.loads(Path(run, "summary.json").read_text())
    requests, invalid = summary["requests"], summary["invalid_reasons"]
    print(f"{run}: {requests['ok']} ok, {requests['failed']} failed, invalid: {invalid}")
    assert requests["ok"] and set(invalid) - {"client_starved"} == set(reasons)


def first_turns(run: str) -> list[tuple[Any, ...]]:
    rows = (row for row in records(run) if session_number(row) < COMPARED_SESSIONS)
    return sorted((session_number(row), row["trace"], row["stream"], row["turn"], row["input_tokens"]) for row in rows)


def order(run: str, reference: str) -> None:
    """Two shards played the traces in name order, none twice in a pass and none left out, on one time line."""
    rows = records(run)
    played = sorted({(session_number(row), row["trace"], row["shard"]) for row in rows})
    traces = sorted({trace for _, trace, _ in played})
    assert [(n, trace) for n, trace, _ in played] == [(n, traces[n % len(traces)]) for n in range(len(played))]
    assert first_turns(run) == first_turns(reference)
    began_ns = [min(r["sent_ns"] for r in rows if r["phase"] == "profile" and r["shard"] == shard) for shard in (0, 1)]
    apart_ms = abs(began_ns[0] - began_ns[1]) / 1e6
    assert apart_ms < 1000  # the nodes' own clocks are 1000 s apart
    print(
        f"{run}: {len(played)} sessions in order; the first {COMPARED_SESSIONS} sent the same {len(first_turns(run))} "
        f"turns as {reference}; the tasks began {apart_ms:.0f} ms apart"
    )


def kept(run: str, cut_ns: str) -> None:
    """The results hold what task 1 measured before the cut, and all that task 0 measured."""
    ok = [row for row in records(run) if row["phase"] == "profile" and not row.get("error")]
    first, lost = ([row for row in ok if row["shard"] == shard] for shard in (0, 1))
    written = map(json.loads, Path(run, "shards/0/records.jsonl").read_text().splitlines())
    assert len(first) == sum(row["phase"] == "profile" and not row.get("error") for row in written)
    later = sum(row["sent_ns"] > int(cut_ns) for row in first)
    assert lost and later
    print(f"{run}: kept {len(lost)} replies of task 1 and {len(first)} of task 0, which sent {later} after the cut")


def test_the_sbatch_example_finishes(play):
    play("batch")
    verdict("example/conc_4/aiperf_artifacts")
    verdict("example/conc_8/aiperf_artifacts")


def test_scancel_leaves_a_partial_run(play):
    play("cancel")
    verdict("cancelled/conc_4/aiperf_artifacts", "cancelled")


def test_several_tasks_keep_the_order_of_one(play):
    play("order")
    verdict("one-task")
    for run in "two-tasks", "two-nodes":
        verdict(run)
        order(run, "one-task")
    assert "Slurm task 1 on node2" in Path("two-nodes/events.jsonl").read_text()


def test_one_task_of_a_step_runs_alone(play):
    play("alone")
    verdict("alone")


def test_a_node_that_is_cut_off_is_named_and_its_records_are_kept(play):
    play("cut")
    verdict("cut", "shard_died", "stalled")  # node2 lost the server too, so its requests froze
    kept("cut", Path("cut_ns").read_text())
    assert "Slurm task 1 on node2" in Path("cut.log").read_text()
