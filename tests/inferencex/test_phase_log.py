from collections import Counter

import pytest

from loadgen.base.clock import Timeline
from loadgen.inferencex.phase_log import LOG, PhaseLog
from loadgen.load.schedule.run_control import RunControl
from loadgen.load.schedule.shard_control import Status
from loadgen.plan.options import make_plan


class Played:
    """Two shards, whose statuses a test gives. `at` returns the new lines, without their time and level."""

    def __init__(self, folder):
        plan, self.now_s, self.said, self.seen = make_plan(duration=3600, grace=30), 0, [], 0
        self.control = RunControl(plan, 2, Timeline(lambda: 0), lambda _: None)
        self.path, self.log = folder / LOG, PhaseLog(folder, plan, self.said.append, lambda: self.now_s)

    def at(self, now_s, *statuses):
        self.now_s, self.control.statuses = now_s, list(statuses)
        self.log.see(self.control)
        lines = self.path.read_text().splitlines()
        assert lines == self.said
        new, self.seen = lines[self.seen :], len(lines)
        return [line.split(" - ", 3)[3] for line in new]


@pytest.fixture
def played(tmp_path):
    return Played(tmp_path)


def measuring(in_flight=0, spent=False, finished=False, **outcomes):
    stage = {"measuring": True, "spent": spent or finished, "finished": finished}
    return Status(in_flight=in_flight, warmup_outcomes=Counter(ok=2), outcomes=Counter(outcomes), **stage)


def test_each_line_is_written_when_it_becomes_true_and_the_counts_add_up(played):
    warming = Status(in_flight=1, warmup_outcomes=Counter(ok=1))
    assert played.at(1, warming, warming) == ["Phase warmup (warmup) started | phase_index=0"]
    assert played.at(31, warming, warming) == [
        "Phase warmup progress | returned=2 | sent=4 | in_flight=2 | errors=0 | elapsed=31.0s"
    ]
    assert played.at(40, measuring(3), measuring(3)) == [
        "Phase warmup (warmup) sending complete | sent=4, completed=4, in_flight=0",
        "Phase warmup (warmup) complete | completed=4, cancelled=0, errors=0 | elapsed=40.00s",
        "Phase profiling (profiling) started | phase_index=0 | profiling_index=0 | target: 3600.0s duration",
    ]
    first = measuring(finished=True, ok=1000, failed=2, overflowed=1, unsent=5)
    assert played.at(3640, first, measuring(3, ok=500)) == []
    assert played.at(3640, first, measuring(3, spent=True, ok=501)) == [
        "Phase profiling (profiling) sending complete | sent=1,507, completed=1,504, in_flight=3",
        "Waiting for event 'profiling phase credits returned' with timeout of 30.0s",
    ]
    last = measuring(finished=True, ok=502, cancelled=2)
    counts = "completed=1,505, cancelled=2, errors=3 | elapsed=3630.00s | grace_period_timeout=True"
    assert played.at(3670, first, last) == [f"Phase profiling (profiling) complete | {counts}"]
    assert played.at(3671, first, last) == []


@pytest.mark.parametrize(("code", "aborted"), [("failure_limit", True), ("until_ci", False)])
def test_a_run_that_was_stopped_says_so_on_one_line(played, code, aborted):
    played.at(1, measuring(), measuring())
    played.control.stop(code, "why\nnot")
    lines = played.at(9, measuring(finished=True, ok=1), measuring(finished=True))
    assert len(lines) == 3 + aborted and lines[2].endswith("was_cancelled=True" if aborted else "elapsed=8.00s")
    assert lines[-1].startswith("Run aborted (failure_limit): why") is aborted


def test_a_run_that_ends_in_its_warm_up_has_no_measured_phase(played):
    played.control.stop("warmup_failed", "why")
    lines = played.at(1, Status(finished=True, warmup_outcomes=Counter(failed=1)), Status(finished=True))
    assert "errors=1" in lines[-2] and lines[-1].startswith("Run aborted") and "profiling" not in "".join(lines)
