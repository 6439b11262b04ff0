import json
from itertools import pairwise

import numpy as np
import pytest

from loadgen.jobs.compare import CompareOptions, compare_folders, read_samples
from loadgen.results.comparison.compare import compare
from loadgen.results.comparison.outcomes import outcome_rows
from tests.results.report.folders import record, sessions, write_run
from tests.support import shared


def test_single_runs_of_a_server_that_wanders_are_seldom_called_different(tmp_path):
    speeds = np.random.default_rng(0).lognormal(0, 0.06, 41).tolist()
    sides = [read_samples(write_run(tmp_path / str(seed), sessions(seed, x))) for seed, x in enumerate(speeds)]
    assert sum(compare(a, b)["verdict"] != "within noise" for a, b in pairwise(sides)) <= 2
    slower = read_samples(write_run(tmp_path / "slower", sessions(99, 1.5)))
    assert {row["verdict"] for row in compare(sides[0], slower)["points"][0]["rows"]} == {"worse"}
    assert compare(slower, sides[0])["verdict"] == "better"


@pytest.mark.parametrize(("slower", "status"), [(1.0, 0), (1.1, 3), (1.5, 1)])
def test_the_gate_never_passes_a_figure_that_is_over_its_limit(tmp_path, command, slower, status):
    a, b = write_run(tmp_path / "a", sessions(1)), write_run(tmp_path / "b", sessions(2, slower))
    done = command("compare", a, b, "--fail-over", 5)
    assert done.returncode == status and ("to settle it, run `loadgen ab" in done.stdout) == (status == 3)


def test_repeats_the_gate_and_markdown(tmp_path, command):
    for side, slower in ("a", 1), ("b", 1.1):
        for seed in range(3):
            write_run(
                tmp_path / side / str(seed), sessions(seed + 10 * (side == "b"), slower), setup={"model": f"<b>|{side}"}
            )
    done = command("compare", tmp_path / "a", tmp_path / "b", "--markdown", "--fail-over", 5)
    assert done.returncode == 1 and "3 and 3 repeats" in done.stdout and "| P90 ITL |" in done.stdout
    assert r"the workloads differ: model is \<b\>\|a" in done.stdout
    assert command("compare", tmp_path / "a", tmp_path / "b", "--fail-over", 20).returncode == 0


def test_the_harnesss_folders_and_our_export_of_them_are_read(tmp_path, command):
    peer = shared("data/peer_run")
    assert json.loads(command("compare", peer, peer, "--json").stdout)["verdict"] == "within noise"
    run = write_run(tmp_path / "run", sessions(1))
    command("report", run, "--aiperf")
    (tmp_path / "exported").mkdir()
    (run / "profile_export.jsonl").rename(tmp_path / "exported/profile_export.jsonl")
    rows = json.loads(command("compare", run, tmp_path / "exported", "--json").stdout)["points"][0]["rows"]
    assert [row["change"] for row in rows] == pytest.approx([0] * 7, abs=1e-6)


def test_the_gate_fails_on_a_worse_p90_or_an_invalid_run_and_only_if_asked(tmp_path):
    a, slower = write_run(tmp_path / "a", sessions(1)), write_run(tmp_path / "slower", sessions(2, 1.5))
    killed = write_run(tmp_path / "killed", sessions(1), events=[])

    def failures(b, fail_over):
        return [text.partition(" at ")[0] for text in compare_folders(CompareOptions(a, b, fail_over))["gate_failures"]]

    assert failures(slower, 0) == ["p90 ttft", "p90 itl", "p90 e2el", "output throughput"]
    assert failures(killed, 0.2) == ["a run is invalid or empty"]
    assert failures(slower, 0.6) == failures(slower, None) == failures(killed, None) == []


def test_each_change_is_that_of_the_values_beside_it(tmp_path):
    a = write_run(tmp_path / "a", sessions(1))
    b = write_run(tmp_path / "b", [each for each in sessions(2, 1.5) if each["turn"] < 8 and each["lane"] % 3])
    for row in compare_folders(CompareOptions(a, b))["points"][0]["rows"]:
        assert row["change"] == pytest.approx(row["b"] / row["a"] - 1)
        assert row["interval"][0] < row["change"] < row["interval"][1]


def test_real_runs_with_a_small_cache_and_with_the_same():
    def against(name):
        return compare_folders(CompareOptions(shared("data/h200/big_c16"), shared(f"data/h200/{name}"), 0))

    small, again = against("small_c16"), against("big_c16_again")
    assert small["verdict"] == "worse" and small["points"][0]["rows"][0]["change"] == pytest.approx(1.435, abs=1e-3)
    assert (again["verdict"], again["gate_failures"], again["warnings"]) == ("within noise", [], [])


def with_errors(path, kind, in_sessions):
    return write_run(path, [*sessions(1), *(record(50, session=each, error=kind) for each in in_sessions)])


@pytest.mark.parametrize(
    ("kind", "outcome"), [("reset", "failed"), ("overflow", "overflowed"), ("cancelled",) * 2, ("unsent",) * 2]
)
def test_new_errors_are_worse_and_fail_the_gate(tmp_path, command, kind, outcome):
    a, b = write_run(tmp_path / "a", sessions(1)), with_errors(tmp_path / "b", kind, range(15))
    found = compare_folders(CompareOptions(a, b, 0.05))
    assert found["verdict"] == "worse" and found["gate_failures"][0] == f"{outcome} requests at 32 (0.00% to 4.00%)"
    assert compare_folders(CompareOptions(b, a))["verdict"] == "better"
    assert compare_folders(CompareOptions(b, b))["verdict"] == "within noise"
    assert f"| {outcome.capitalize()} | 0.00% | 4.00% | +4.00 pt |" in command("compare", a, b, "--markdown").stdout


def test_errors_of_one_session_are_one_event_and_draw_a_warning(tmp_path):
    a, b = write_run(tmp_path / "a", sessions(1)), with_errors(tmp_path / "b", "reset", [0] * 15)
    found = compare_folders(CompareOptions(a, b, 0))
    assert (found["verdict"], found["gate_failures"]) == ("within noise", [])
    assert "only B has failed requests" in found["warnings"][0]


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("evenness", [0.05, 1, 100])
def test_like_with_like_seldom_differs_in_errors(repeats, evenness):
    rng, names = np.random.default_rng(0), np.arange(30.0)

    def run():
        failed = rng.binomial(40, rng.beta(evenness, 30 * evenness, len(names)))
        return {"ok": np.repeat(names, 40 - failed), "failed": np.repeat(names, failed)}

    trials = [outcome_rows(*([run() for _ in range(repeats)] for _ in "ab"), floor=0) for _ in range(400)]
    assert sum(row["verdict"] != "within noise" for rows in trials for row in rows) <= 0.07 * len(trials)


def exported(run, command):
    command("report", run, "--aiperf")
    folder = run.with_name(f"{run.name}_exported")
    folder.mkdir()
    for name in "profile_export.jsonl", "profile_export_aiperf.json":
        (run / name).rename(folder / name)
    return folder


@pytest.mark.parametrize(("kind", "verdict"), [("reset", "worse"), ("overflow", "worse"), ("unsent", "within noise")])
def test_errors_in_the_harnesss_files_count_as_far_as_it_records_them(tmp_path, command, kind, verdict):
    a = exported(write_run(tmp_path / "a", sessions(1)), command)
    b = with_errors(tmp_path / "b", kind, range(15))
    assert [compare_folders(CompareOptions(a, each))["verdict"] for each in (b, exported(b, command))] == [verdict] * 2


def test_exports_without_a_success_fail_the_gate(tmp_path, command):
    broken = exported(write_run(tmp_path / "run", [record(session=n, error="reset") for n in range(20)]), command)
    found = compare_folders(CompareOptions(broken, broken, 0.05))
    assert (found["verdict"], found["gate_failures"]) == ("unknown", ["a run is invalid or empty"])
