import json

import numpy as np
import pytest

from loadgen.results.comparison.history import change_points
from tests.results.report.folders import write_nights


@pytest.mark.parametrize(("spread", "count"), [(0.01, 4), (0.01, 40), (0.07, 4), (0.07, 12), (0.07, 40), (0.2, 40)])
def test_a_steady_series_is_seldom_marked(spread, count):
    series = np.random.default_rng(0).normal(0, spread, (200, count))
    marked = np.mean([bool(change_points(each, 0.05)) for each in series])
    assert marked <= 0.05


@pytest.mark.parametrize(
    ("levels", "found"),
    [([0] * 6 + [0.2] * 6, [6]), ([0] * 11 + [0.3], [11]), ([0] * 5 + [0.5] * 5 + [0] * 5, [5, 10])],
)
def test_a_shift_is_marked_where_it_began(levels, found):
    assert change_points(levels + np.random.default_rng(0).normal(0, 0.02, len(levels)), 0.0125) == found


def test_report_names_the_run_at_which_a_workload_got_slower(tmp_path, command):
    write_nights(tmp_path / "nightly", [1, 1, 1, 1, 1.4, 1.4, 1.4])
    write_nights(tmp_path / "other workload", [3, 3], speedup=2)
    text = command("report", tmp_path).stdout
    assert "changed at nightly/build-101 (2027-01-19" in text and "P90 ITL +40%" in text
    (history,) = json.loads((tmp_path / "sweep.json").read_text())["history"]
    assert len(history["points"]) == 7 and {shift["at"] for shift in history["shifts"]} == {4}
    assert "P90 TTFT over time" in (tmp_path / "report.html").read_text()
