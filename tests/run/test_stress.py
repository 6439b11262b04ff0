import itertools
import json
import threading
import time

import pytest

from loadgen import load_run
from loadgen.jobs.steps import Step
from loadgen.preflight.canary import KEY, Standard, meets, standard_of
from tests.report.folders import record, write_run
from tests.support import SMALL, Mock, cli, replay, simulator

STEPS = ["--isl", 100, "--osl", 10, "--duration", 1]
CAPACITY = ["--max-batch", 4, "--step-time", "25ms", "--sequence-time", 0]


def result(out, name, url, *flags):
    done = cli(name, "--url", url, "--out", out, *STEPS, *flags)
    found = json.loads((out / f"{name}.json").read_text())
    if "could not keep up" in done.stdout:
        pytest.skip("this host starved the client, and the job said so")
    assert done.returncode == 0 and (out / "report.html").exists()
    return found


def test_stress_finds_the_knee_of_a_known_capacity(tmp_path):
    with simulator(*CAPACITY) as url:
        found = result(tmp_path, "stress", url, "--conc", 2)
    assert (found["knee"], found["breaking_point"]) in ((4, 8), (8, 16))  # at 4 a slot idles between replies
    assert (found["failed_first"]["code"], found["recovered"]) == ("plateau", True)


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


def test_stress_keeps_to_its_limits(tmp_path):
    with simulator(*CAPACITY) as url:
        found = result(tmp_path, "stress", url, "--conc", 2, "--max-conc", 3)
    assert [step["load"] for step in found["steps"]] == [2, 3] and found["breaking_point"] is None


def test_search_finds_the_highest_concurrency_that_holds(tmp_path):
    with simulator(*CAPACITY) as url:
        found = result(tmp_path, "search", url, "--conc", 4, "--slo", "ttft.p90<200ms", "--precision", 0.5)
    assert (found["best_conc"], found["first_failing_conc"]) == (4, 6)


@pytest.mark.parametrize(
    ("fault", "size"), [([], None), (["--fault", "corrupt:3000"], 4096), (["--fault", "corrupt:600@3"], 1024)]
)
def test_the_canary_names_the_smallest_size_that_goes_bad(tmp_path, fault, size):
    with simulator("--max-context", 5000, "--step-time", "1ms", *fault) as url:
        ran = replay(tmp_path, url, *SMALL, "--osl", 300, "--conc", 8, "--duration", 2, "--canary")
    canary = ran.summary["canary"]
    assert (canary["smallest_bad"] or {}).get("size") == size and canary["probes"]
    assert ran.reasons == ["corrupt_output"] * bool(size)
    assert ran.summary["tokens"]["input"]["p99"] == 200


def test_the_canary_allows_other_wording_but_not_a_lost_answer():
    reliable, lucky = standard_of([KEY, f"The key is {KEY}"]), standard_of([KEY, "I do not know the key"])
    assert meets(f"It is {KEY}.", reliable) and not meets("The weather is fine today", reliable)
    assert meets("I cannot say what it is", lucky) and not meets("!!!!!!!!", lucky)
    assert standard_of([KEY, "!!!!!!!!"]) is Standard.NOTHING


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        (itertools.repeat(KEY), "healthy"),
        (itertools.repeat("no idea"), "not checked"),
        (itertools.chain([KEY], itertools.repeat("no idea")), "not checked"),
        (itertools.chain([KEY] * 4, itertools.repeat("no idea")), "corrupt"),
    ],
)
def test_the_canary_holds_a_server_only_to_what_it_did_reliably_when_idle(tmp_path, answers, status):
    def answer(exchange):
        asked = "pass key" in exchange.body["messages"][0]["content"]
        exchange.stream(text=next(answers), tokens=1) if asked else exchange.stream()

    with Mock(answer, {"/v1/models": {"data": [{"id": "mock", "max_model_len": 400}]}}) as mock:
        ran = replay(tmp_path, mock.url, *SMALL, "--rate", 20, "--duration", 1, "--canary")
    assert ran.summary["canary"]["status"] == status
    assert ("could judge nothing" in ran.warnings) == (status == "not checked")


@pytest.mark.parametrize(("late_s", "inconclusive"), [(0.004, False), (0.2, True)])
def test_only_a_large_client_delay_makes_a_step_inconclusive(tmp_path, late_s, inconclusive):
    stalls = [(n + 0.2 - late_s, late_s) for n in range(200)]
    step = Step(4, load_run(write_run(tmp_path, [record(n) for n in range(200)], stalls=stalls)))
    assert step.run.summary["invalid_reasons"] == ["client_starved"] and bool(step.inconclusive) == inconclusive
