import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest

from loadgen import load_run
from loadgen.jobs.search import Search
from loadgen.jobs.steps import Step
from loadgen.jobs.stress import Stress
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.fixed import fixed_corpus
from tests.results.report.folders import record, write_run
from tests.support import Mock, cli, simulator

STEPS = ["--isl", 100, "--osl", 10, "--duration", 1]


class VirtualStepper:
    """Takes each step against the server model, on the virtual clock. `settings` may depend on the time."""

    stopped = None

    def __init__(self, out, plan, settings):
        self.plan, self.time_s = plan, 0.0
        self._out, self._settings = out, settings

    def now_s(self):
        return self.time_s

    async def take(self, load, name=None, wait_s=None):
        plan = replace(self.plan, rate=load) if self.plan.rate else replace(self.plan, conc=round(load))
        folder = self._out / (name or str(load))
        rehearse(plan, fixed_corpus(plan.isl, plan.osl, 0), self._settings(self), folder)
        self.time_s += plan.duration
        return Step(load, load_run(folder))

    async def pause(self, seconds):
        self.time_s += seconds

    async def drain(self):
        self.time_s += 1


def batch_of(size):
    return lambda _: Settings(max_batch=size, step_time=0.025, sequence_time=0)


def play(out, job, settings, **options):
    plan = job.plan({"isl": 100, "osl": 40, "duration": 20, "url": "http://127.0.0.1:1"} | options)
    return asyncio.run(job.play(VirtualStepper(out, plan, settings)))[0]


@pytest.mark.parametrize(("batch", "knee"), [(1, 1), (4, 4), (12, 16), (32, 32)])
def test_stress_finds_the_knee_of_a_known_capacity(tmp_path, batch, knee):
    found = play(tmp_path, Stress(), batch_of(batch))
    assert (found["knee"], found["breaking_point"]) == (knee, 2 * knee)
    assert (found["failed_first"]["code"], found["recovered"], found["conclusive"]) == ("plateau", True, True)


def test_stress_keeps_to_its_limits(tmp_path):
    found = play(tmp_path / "conc", Stress(max_conc=3), batch_of(4), conc=2)
    assert [step["load"] for step in found["steps"]] == [2, 3] and found["breaking_point"] is None
    found = play(tmp_path / "time", Stress(time_limit=70), batch_of(64))
    assert [step["load"] for step in found["steps"]] == [1, 2, 4] and found["ended_by"]["code"] == "time_limit"


@pytest.mark.parametrize(("slow_until_s", "recovered"), [(150, True), (1000, False)])
def test_stress_waits_for_a_server_that_stays_slow(tmp_path, slow_until_s, recovered):
    def settings(stepper):
        return Settings(step_time=0.1 if 60 <= stepper.time_s < slow_until_s else 0.025, sequence_time=0)

    found = play(tmp_path, Stress(), settings)
    assert (found["knee"], found["recovered"]) == (4, recovered)


def test_search_finds_the_highest_concurrency_that_holds(tmp_path):
    found = play(tmp_path, Search(precision=0), batch_of(11), conc=4, slo="ttft.p99<100ms", warmup=0)
    assert (found["best_conc"], found["first_failing_conc"], found["conclusive"]) == (11, 12, True)


def result(out, name, url, *flags):
    done = cli(name, "--url", url, "--out", out, *STEPS, *flags)
    found = json.loads((out / f"{name}.json").read_text())
    assert done.returncode == 0 and (out / "report.html").exists()
    return found


def test_search_runs_against_a_server(tmp_path):
    with simulator("--max-batch", 4, "--step-time", "25ms", "--sequence-time", 0) as url:
        found = result(tmp_path, "search", url, "--conc", 4, "--slo", "ttft.p90<200ms", "--precision", 1)
    assert (found["best_conc"], found["first_failing_conc"]) == (4, 8)


def test_stress_names_the_first_error_and_a_server_that_stays_down(tmp_path):
    slots, broken = threading.Semaphore(2), threading.Event()

    def fragile(exchange):
        if broken.is_set() or not (exchange.probe or slots.acquire(blocking=False)):
            broken.set()
            return exchange.whole(500, {"error": "out of memory"})
        time.sleep(0.25)
        exchange.probe or slots.release()
        exchange.stream()

    with Mock(fragile) as mock:
        found = result(tmp_path, "stress", mock.url, "--conc", 2, "--recovery", 1)
    assert (found["knee"], found["breaking_point"], found["recovered"]) == (2, 4, False)
    assert "out of memory" in found["failed_first"]["reason"]


def test_a_starved_client_is_no_breaking_point(tmp_path):
    stalls = [(n, 0.2) for n in range(200)]
    fault = Step(4, load_run(write_run(tmp_path, [record(n) for n in range(200)], stalls=stalls))).fault(any_error=True)
    assert (fault.code, fault.by_load) == ("client_starved", False)


@pytest.mark.parametrize(("kind", "by_load"), [("http_error", False), ("server_error", True), ("rate_limited", True)])
def test_a_refused_key_is_no_breaking_point(tmp_path, kind, by_load):
    fault = Step(4, load_run(write_run(tmp_path, [record(error=kind)] * 20))).fault(any_error=False)
    assert (fault.code, fault.by_load) == ("errors", by_load)


@pytest.mark.parametrize(("batch", "code"), [(64, "max_conc"), (4, "backlog")])
def test_our_own_cap_on_sessions_is_no_breaking_point(tmp_path, batch, code):
    found = play(tmp_path, Stress(max_conc=10), batch_of(batch), rate=3, arrival="even")
    assert found["ended_by"]["code"] == code and (found["breaking_point"] is None) == (code == "max_conc")


def test_a_search_stays_within_its_requests(tmp_path):
    found = play(tmp_path, Search(), batch_of(16), conc=8, slo="ttft.p90<100ms", requests=12)
    assert (found["best_conc"], found["first_failing_conc"]) == (12, None)
