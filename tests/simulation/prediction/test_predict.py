"""Predictions: of a model server whose truth is known, and of vLLM on an H200."""

import json
import random
import subprocess
import sys
from dataclasses import replace
from itertools import accumulate

import pytest

from loadgen import load_run
from loadgen.engines.identity import from_metrics
from loadgen.engines.metric_names import SeriesMap
from loadgen.jobs.predict import fitted_server
from loadgen.plan.options import make_plan
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from loadgen.workload.fixed import fixed_corpus
from tests.results.report.folders import record, write_run
from tests.support import call, growing, shared, weka

TRUTH = Settings(step_time=0.01, sequence_time=0.002, prefill_rate=20_000, frontend_rate=100_000, chunk_tokens=8192)


def uneven(folder, wait, out):
    """If every turn added as many tokens, attention and the frontend would cost alike, and no fit could part them."""
    folder.mkdir()
    rng = random.Random(0)
    for number in range(8):
        sizes = accumulate((rng.choice([1, 1, 2, 30]) for _ in range(11)), initial=20)
        requests = [call(k * wait, blocks, out, api_time=0) for k, blocks in enumerate(sizes)]
        (folder / f"{number}.json").write_text(json.dumps(weka(requests, f"t{number}")))
    return folder


def played(folder, conc, truth=TRUTH, out=8, duration=20, sessions=growing):
    """A stand-in for a measured run."""
    folder.mkdir()
    traces = str(sessions(folder / "traces", wait=1, out=out))
    plan = make_plan(url="http://unused", traces=traces, conc=conc, warmup=1, duration=duration, gpus=2)
    rehearse(plan, open_corpus(traces), truth, folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    return played(tmp_path_factory.mktemp("measured") / "6", 6)


def predicted(command, *arguments):
    done = command("predict", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_known_server_is_found_again(command, tmp_path):
    light, heavy = (played(tmp_path / str(conc), conc, out=48, duration=30, sessions=uneven) for conc in (6, 18))
    found = predicted(command, light, "--like", heavy, "--out", tmp_path / "out")
    parameters = {each["name"]: each for each in found["parameters"]}
    for name in ("step_time", "sequence_time", "prefill_rate", "frontend_rate"):
        assert parameters[name]["value"] == pytest.approx(getattr(TRUTH, name), rel=0.2)
    assert all(parameters[name]["evidence"] for name in ("step_time", "prefill_rate", "frontend_rate"))
    assert not any(parameters[name]["evidence"] for name in ("kv_read_rate", "schedule_time"))
    for figure in found["points"][0]["figures"].values():
        assert abs(figure["error"]) < 0.1 and figure["low"] <= figure["measured"] <= figure["high"]


def test_steps_that_the_cpu_bounds_do_not_hide_how_the_gpus_time_grows(tmp_path):
    truth = replace(TRUTH, step_time=0.004, schedule_time=0.012)
    server = fitted_server(played(tmp_path / "6", 6, truth, out=48, duration=30))
    assert (server.schedule_time, server.sequence_time) == pytest.approx((0.012, 0.002), rel=0.2)


def test_the_least_time_of_a_step_with_prefill_is_not_taken_for_slow_prefill(tmp_path):
    truth = replace(TRUTH, launch_time=0.05)
    server = fitted_server(played(tmp_path / "6", 6, truth, out=48, duration=30, sessions=uneven))
    assert (server.launch_time, server.prefill_rate) == pytest.approx((0.05, 20_000), rel=0.2)


def test_prompts_of_one_size_say_nothing_of_what_context_costs(command, tmp_path):
    plan = make_plan(url="http://unused", isl=1000, osl=10, conc=1, requests=20)
    rehearse(plan, fixed_corpus(1000, 10, 0), TRUTH, tmp_path / "run")
    found = predicted(command, tmp_path / "run", "--out", tmp_path / "out")
    assert found["server"]["frontend_threads"] == 1 and "seldom met in the frontend" in " ".join(found["warnings"])
    unseen = {each["name"] for each in found["parameters"] if not each["evidence"]}
    assert unseen >= {"attention_rate", "kv_read_rate", "sequence_time"} and "no evidence for" in " ".join(
        found["warnings"]
    )


def test_predicted_runs_say_so_everywhere_and_hold_the_slo_where_it_says(measured, command, refused, tmp_path):
    flags = ["--slo", "e2el.p90<400ms", "--workers", 2, "--out", tmp_path / "sweep"]
    found = predicted(command, measured, *flags)
    capacity, passed = found["capacity"], {point["conc"]: point["slo_passed"] for point in found["points"]}
    assert list(passed) == capacity["worth_measuring"] and passed[capacity["agents"]] and not passed[max(passed)]
    assert capacity["low"] < capacity["agents"] < capacity["high"]
    summary = load_run(folder := found["points"][0]["folder"]).summary
    assert (summary["predicted"], summary["official"], summary["throughput"]["gpus"]) == (True, False, 4)
    for words in ["report", folder], ["report", tmp_path / "sweep"], ["compare", measured, folder]:
        assert "PREDICTED" in command(*words).stdout
    assert "PREDICTED" in command("report", tmp_path / "sweep", "--markdown").stdout
    assert "never overwritten" in refused("predict", measured, *flags)


def test_what_cannot_be_predicted_gets_one_line(measured, refused, tmp_path):
    assert "holds no run" in refused("predict", tmp_path)
    assert "--traces says where" in refused("predict", write_run(tmp_path / "moved", [record()], traces="/no/such"))
    assert "a fit needs 10" in refused("predict", write_run(tmp_path / "short", [record()], traces=None))


def test_the_speed_of_a_transfer_is_fitted_to_a_disaggregated_run(command, tmp_path):
    truth = replace(TRUTH, workers=2, prefill_workers=1, transfer_rate=5000)
    plain, split = (played(tmp_path / str(each.workers), 3, each, out=48, sessions=uneven) for each in (TRUTH, truth))
    about = json.loads((split / "run.json").read_text())
    servers = [from_metrics(role, role, SeriesMap("vllm"), {}) for role in ("prefill", "decode")]
    (split / "run.json").write_text(json.dumps(about | {"servers": servers}))
    found = predicted(command, split, plain, "--out", tmp_path / "out")
    assert (found["server"]["prefill_workers"], found["server"]["transfer_rate"]) == (1, pytest.approx(5000, rel=0.15))
    parts = found["points"][0]["ttft_split_s"]
    assert max(parts, key=parts.get) == "transfer"
    assert sum(parts.values()) == pytest.approx(load_run(found["folder"]).summary["ttft_s"]["mean"])


def test_a_rate_is_not_held_back_by_the_lanes_of_the_fitted_run(measured, command, tmp_path):
    found = predicted(command, measured, "--rate", 1, "--workers", 4, "--out", tmp_path)
    assert found["sizing"] is None and not any(record["held_ns"] for record in load_run(tmp_path).records())


def test_a_small_cache_on_an_h200_is_predicted_from_a_large_one(command, tmp_path):
    unpack = [shared("tools", "unpack.py"), tmp_path / "traces", "--count", "60", "--max-context", "64000"]
    subprocess.run([sys.executable, *unpack], check=True, capture_output=True)
    runs = shared("data", "h200")
    flags = ["--like", runs / "small_c16", "--traces", tmp_path / "traces", "--out", tmp_path / "out"]
    figures = predicted(command, runs / "big_c16", *flags)["points"][0]["figures"]
    assert abs(figures.pop("cache_hit")["error"]) < 0.05
    del figures["gap_p99_s"], figures["gap_max_s"]  # These runs did not measure gaps.
    assert all(abs(figure["error"]) < 0.25 for figure in figures.values())


def test_a_simulator_can_be_like_a_run():
    server = fitted_server(shared("data", "h200", "big_c16"))
    assert (server.model, server.cache_tokens, server.frontend_threads) == ("llama-1b", 1_000_000, 1)
    assert server.step_time == pytest.approx(0.0053, rel=0.2)
