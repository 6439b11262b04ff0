import json
from itertools import pairwise

import pytest

from loadgen.figures.compare import compare
from loadgen.jobs.compare import CompareOptions, compare_folders, read_samples
from tests.report.folders import sessions, write_run
from tests.support import shared


def test_like_with_like_is_noise_and_a_tenth_slower_is_worse(tmp_path):
    sides = [read_samples(write_run(tmp_path / str(seed), sessions(seed))) for seed in range(11)]
    assert sum(compare(a, b)["verdict"] == "within noise" for a, b in pairwise(sides)) >= 9
    slower = read_samples(write_run(tmp_path / "slower", sessions(99, 1.1)))
    assert {row["verdict"] for row in compare(sides[0], slower)["points"][0]["rows"]} == {"worse"}
    assert compare(slower, sides[0])["verdict"] == "better"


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
    a, slower = write_run(tmp_path / "a", sessions(1)), write_run(tmp_path / "slower", sessions(2, 1.1))
    killed = write_run(tmp_path / "killed", sessions(1), events=[])

    def failures(b, fail_over):
        return [text.partition(" at ")[0] for text in compare_folders(CompareOptions(a, b, fail_over))["gate_failures"]]

    assert failures(slower, 0) == ["p90 ttft", "p90 itl", "p90 e2el", "output throughput"]
    assert failures(killed, 0.2) == ["a run is invalid or empty"]
    assert failures(slower, 0.2) == failures(slower, None) == failures(killed, None) == []
