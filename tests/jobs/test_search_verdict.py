import asyncio

import pytest

from loadgen import load_run
from loadgen.jobs.search import Search, _findings
from loadgen.jobs.steps import Step
from tests.results.report.folders import record, write_run


class WrittenStepper:
    """Each step's records are stated beforehand, by load."""

    stopped = None

    def __init__(self, out, slo, records):
        self.plan = Search().plan({"conc": min(records)})
        self._out, self._slo, self._records = out, slo, records

    async def take(self, load):
        return Step(load, load_run(write_run(self._out / str(load), self._records[load], slo=self._slo)))

    async def drain(self):
        pass


def step(ttft_s, requests=29, sessions=4):
    """TTFTs from half of `ttft_s` up to it, so the P90 is 95% of it."""
    return [record(n, ttft_s * (0.5 + n / requests / 2), session=n % sessions) for n in range(requests)]


def search(out, records, slo="ttft.p90<1s"):
    return asyncio.run(Search(precision=1).play(WrittenStepper(out, slo, records)))[0]


@pytest.mark.parametrize(
    ("held", "broke", "undecided"),
    [
        (step(0.1), step(9), []),
        (step(1.05), step(9), ["at 4"]),
        (step(0.1), step(1.1), ["at 8"]),
        (step(1.05, 100, 10), step(1.07, 100, 10), []),
        (step(1.05, 99, 10), step(1.06, 500, 9), ["at 4", "at 8"]),
        (step(0.1, sessions=1), step(9), ["at 4"]),
        (step(0.1), [record(error="server_error")] * 10, []),
    ],
)
def test_a_step_decides_with_enough_requests_or_clear_of_the_limit(tmp_path, held, broke, undecided):
    found = search(tmp_path, {4: held, 8: broke})
    assert (found["best_conc"], found["first_failing_conc"], found["conclusive"]) == (4, 8, not undecided)
    assert [doubt.partition(",")[0] for doubt in found["undecided"]] == undecided
    assert ("longer --duration" in _findings(found)[-1]) == bool(undecided)


def test_only_the_last_pass_and_the_first_failure_must_decide(tmp_path):
    assert search(tmp_path, {2: step(1.05), 4: step(0.1), 8: step(9)})["conclusive"]


@pytest.mark.parametrize(("statistic", "undecided"), [("p50", ["at 8"]), ("p99", ["at 4"]), ("mean", ["at 4", "at 8"])])
def test_the_p90s_interval_bounds_another_percentile_on_one_side_only(tmp_path, statistic, undecided):
    found = search(tmp_path, {4: step(0.1), 8: step(9)}, f"ttft.{statistic}<1s")
    assert [doubt.partition(",")[0] for doubt in found["undecided"]] == undecided
