import json
from itertools import pairwise

import numpy as np
import pytest

from loadgen.figures import stats
from loadgen.figures.compare import compare
from loadgen.figures.frontier import frontier, gap_fillers
from loadgen.jobs.compare import read_samples
from loadgen.jobs.search import Search
from tests.report.folders import record, sessions, write_run
from tests.support import shared


@pytest.mark.parametrize(
    ("count", "turns", "correlation"), [(32, 40, 0.5), (64, 20, 0.8), (20, 30, 0.3), (300, 1, 0), (100, 50, 0.1)]
)
def test_the_interval_covers_the_true_p90(count, turns, correlation):
    rng, covered, true_p90 = np.random.default_rng(1), 0, np.exp(1.2815516)
    for _ in range(400):
        session = np.repeat(np.arange(count), rng.integers(1, 2 * turns, count))
        values = np.exp(
            correlation**0.5 * rng.normal(size=count)[session]
            + (1 - correlation) ** 0.5 * rng.normal(size=len(session))
        )
        low, high = stats.describe(values, session.astype(float))["p90_ci"]
        covered += low <= true_p90 <= high
    print(f"coverage {covered / 400:.1%}")
    assert 0.90 <= covered / 400 <= 0.99


def test_students_t_against_its_table():
    assert [stats.student_t(n) for n in (1, 5, 10, 30)] == pytest.approx([12.706, 2.571, 2.228, 2.042], abs=0.003)


@pytest.mark.parametrize(
    ("points", "kept"),
    [
        ([(1, 10), (2, 20), (3, 15), (4, 30)], [0, 1, 3]),
        ([(2, 10), (1, 10)], [1, 0]),  # a plateau counts
        ([(1, 10), (1, 10)], [0]),  # a duplicate counts once
        ([(1, 10), (1, 20)], [1]),
        ([(1, 20), (2, 10), (3, 20), (3, 20)], [0, 2]),
        ([(0, 5), (1, None), (float("inf"), 9), (float("nan"), 9), (2, -1), (5, 1)], [5]),
    ],
)
def test_frontiers_worked_by_hand(points, kept):
    assert frontier(points) == kept


def test_suggestions_fill_the_widest_gaps():
    assert gap_fillers([8, 16, 128], [8, 16, 128, 256]) == [45, 76]
    assert gap_fillers([1, 2, 4, 8, 16], [1, 2, 4, 8, 16]) == []


def test_an_invalid_run_is_shown_but_kept_off_the_frontier(tmp_path, command):
    for conc in (1, 2, 4):
        records = [record(0, conc, tokens=100 * conc**3)] * conc**2
        write_run(tmp_path / f"conc_{conc}", records, conc=conc, gpus=8, events=[("end", 3600, {})] * (conc != 2))
    text = command("report", tmp_path).stdout
    sweep = json.loads((tmp_path / "sweep.json").read_text())
    assert [point["on_e2el_frontier"] for point in sweep["points"]] == [True, False, True]
    assert "INVALID" in text and "under 5" in text


@pytest.mark.parametrize("limit", [0, 1, 7, 16, 100, 700, 2000])
def test_the_search_needs_few_runs(limit):
    search, held, broke, point, runs = Search(), 0, None, 16, 0
    while point is not None:
        held, broke, runs = *((point, broke) if point <= limit else (held, point)), runs + 1
        point = search.next_point(held, broke)
    assert min(limit, 1024) / 1.1 <= held <= limit and runs <= 10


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
