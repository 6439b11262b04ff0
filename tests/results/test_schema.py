"""The types against the data. Converting checks each value, and drops any key that the type does not declare."""

import msgspec

from loadgen import load_run
from loadgen.engines.metric_names import COUNTERS
from loadgen.jobs.compare import CompareOptions, compare_folders
from loadgen.results.comparison.schema import GatedComparison
from loadgen.results.comparison.sweep import summarize
from loadgen.results.comparison.sweep_schema import SweepSummary
from loadgen.results.figures.schema import EngineCounters
from loadgen.results.figures.workers import COUNTER_NAMES
from loadgen.results.schema import Summary
from tests.results.report.folders import record, sessions, write_run
from tests.support import ROOT

STORED = ROOT / "tests/results/folder/format1"


def test_a_summary_a_sweep_and_a_comparison_have_their_declared_shapes(tmp_path):
    corrupt = ("canary", 5, {"verdict": "corrupt", "size": 9, "in_flight": 1, "sample": "x"})
    options = {"gpus": 2, "slo": "ttft.p90<1s", "canary": True, "events": [corrupt]}
    full = write_run(tmp_path / "full", [*sessions(1), record(error="reset")], **options)
    runs = [load_run(path) for path in (STORED, full, write_run(tmp_path / "empty", []))]
    for shape, data in (
        *((Summary, run.summary) for run in runs),
        (SweepSummary, summarize({"sweep": runs})),
        (GatedComparison, compare_folders(CompareOptions(STORED, full, 0.05))),
    ):
        assert msgspec.convert(data, shape) == data


def test_the_summary_has_every_counter_that_is_read_from_an_engine():
    assert COUNTER_NAMES == COUNTERS == tuple(EngineCounters.__annotations__)
