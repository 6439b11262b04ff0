import json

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
