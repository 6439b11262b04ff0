import json

import pytest

from tests.report.folders import record, write_run


def test_an_invalid_run_is_shown_but_kept_off_the_frontier(tmp_path, command):
    for conc in (1, 2, 4):
        records = [record(0, conc, tokens=100 * conc**3)] * conc**2
        events = [] if conc == 2 else [("end", 3600, {})]
        write_run(tmp_path / f"conc_{conc}", records, conc=conc, gpus=8, events=events)
    text = command("report", tmp_path).stdout
    sweep = json.loads((tmp_path / "sweep.json").read_text())
    assert [point["on_e2el_frontier"] for point in sweep["points"]] == [True, False, True]
    assert "INVALID" in text and "under 5" in text


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ({"speedup": 10}, "speedup"),
        ({"setup": {"model": "other"}}, "model"),
        ({"setup": {"traces": {"name": "y", "count": 393}}}, "traces"),
        ({"setup": {"traces": {"name": "x", "count": 3}}}, "trace count"),
        ({"traces": None, "isl": 100, "warmup": 10}, "isl"),
        ({"seed": 1, "duration": 1200, "gpus": 4}, None),
    ],
)
def test_a_frontier_over_different_workloads_warns(tmp_path, command, options, setting):
    write_run(tmp_path / "conc_1", [record()], conc=1)
    write_run(tmp_path / "conc_2", [record()], conc=2, **options)
    lines = command("report", tmp_path).stdout.splitlines()
    named = [line.split(": ")[2].partition(" is ")[0] for line in lines if "mixes different workloads" in line]
    assert named == ([setting] if setting else [])
