"""Sizing a deployment. Its answers are held against whole deployments of the server that the fitted run came from."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

import loadgen
from loadgen.cli.options import Parser, given
from loadgen.plan.options import Plan, make_plan
from loadgen.simulation.prediction import sizing
from loadgen.simulation.prediction.bottleneck import bottleneck
from loadgen.simulation.prediction.predictor import Load, Played
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.prediction.slices import HEADROOM, Slicer
from loadgen.simulation.prediction.steady_arrivals import Pace, steady_players
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from loadgen.workload.fixed import fixed_corpus
from tests.simulation.prediction.test_predict import TRUTH, played, uneven
from tests.support import call, growing, weka

SLO = "ttft.p90<400ms,itl.p90<30ms"


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(sizing, "ROUGH", sizing.ROUGH._replace(requests=500))
    monkeypatch.setattr(sizing, "FINE", sizing.FINE._replace(requests=2000))


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    return played(tmp_path_factory.mktemp("measured") / "8", 8, out=48, duration=30, sessions=uneven)


def confirming_plan(command):
    parser = Parser("replay", "")
    parser.add_fields(Plan)
    return make_plan(**given(parser.parse_args(shlex.split(command)[2:]), Plan) | {"url": "http://unused"})


def holds(plan, workers, out):
    """A rate is judged past its ramp, since that is what it was sized for."""
    server, ramp_s = replace(TRUTH, workers=workers, seed=7), plan.duration / 2 if plan.rate else 0
    rehearse(plan, open_corpus(plan.traces), server, out / str(workers), settle_s=ramp_s)
    return loadgen.load_run(out / str(workers)).summary["slo"]["passed"]


@pytest.mark.parametrize("load", [{"agents": 200}, {"rate": 7}])
def test_the_workers_hold_the_slo_in_the_confirming_run_and_a_fifth_fewer_do_not(measured, tmp_path, load):
    found = loadgen.predict(measured, slo=SLO, gpu_price=3, duration=100, out=tmp_path / "out", **load)
    workers, answer = found["workers"], found["sizing"]
    assert answer["played_workers"] < workers and answer["low"] < workers < answer["high"]
    assert (answer["gpus"], found["server"]["workers"]) == (2 * workers, workers)
    assert answer["cost_per_agent_hour"] == pytest.approx(6 * workers / answer["sessions_at_once"])
    assert answer["limited_by"]["objective"] == "itl.p90" and loadgen.load_run(found["folder"]).summary["predicted"]
    plan = confirming_plan(answer["confirm"])
    assert holds(plan, workers, tmp_path) and not holds(plan, round(0.8 * workers), tmp_path)


def test_a_host_tier_saves_workers_where_the_cache_limits_them_and_round_robin_costs_some(measured, tmp_path):
    others = ["host-tokens=1m", "router=round_robin,host-tokens=1m"]
    options = {"agents": 30, "slo": "ttft.p90<350ms", "duration": 60, "cache_tokens": 15_000, "alternative": others}
    answer = loadgen.predict(measured, out=tmp_path, **options)["sizing"]
    tiered, scattered = answer["alternatives"]
    assert answer["limited_by"]["code"] == "cache" and tiered["workers"] < answer["workers"]
    assert scattered["limited_by"]["code"] == "routing" and (scattered["workers"] or 99) > tiered["workers"]


def test_a_split_gives_its_workers_to_the_pool_that_lacks_them(measured, command, tmp_path):
    flags = ["--agents", 40, "--slo", "ttft.p90<1s,itl.p90<15ms", "--duration", 30, "--alternative", "split"]
    done = command("predict", measured, *flags, "--out", tmp_path)
    row = next(line for line in done.stdout.splitlines() if line.startswith("split "))
    assert int(row.split()[1]) < int(row.split()[4]) and "see --transfer-rate" in done.stdout


def test_prefill_is_named_when_it_stalls_only_the_replies_that_make_the_p90(tmp_path):
    """A fifth of the replies are short and meet a long prompt. The others hide that in the mean gap."""
    (traces := tmp_path / "traces").mkdir()
    sessions = [[call(0, 1, 2000)], [call(0, 1, 2000)], [call(0, 1, 2000)], [call(0, 1, 20)], [call(0, 100, 1)]]
    for number, calls in enumerate(sessions):
        (traces / f"{number}.json").write_text(json.dumps(weka(calls, f"t{number}")))
    plan = make_plan(url="http://unused", rate=20, arrival="even", requests=5, conc=5, slo="itl.p90<15ms")
    server, corpus = Settings(step_time=0.01, prefill_rate=10_000), open_corpus(str(traces))
    split = rehearse(plan, corpus, server, tmp_path / "run")
    run = Played(Load(plan, corpus), {}, loadgen.load_run(tmp_path / "run"), split)
    assert run.summary["chunk_gap_s"]["mean"] < 0.012 and bottleneck(run, server)["code"] == "prefill"


def test_an_slo_that_an_idle_worker_misses_has_no_answer(measured, command, tmp_path):
    done = command("predict", measured, "--agents", 20, "--slo", "itl.p90<5ms", "--duration", 30, "--out", tmp_path)
    assert done.returncode == 1 and "No number of workers holds the SLO for 20 agents" in done.stdout
    assert "a decode step takes 1" in done.stdout and "To confirm" not in done.stdout


def test_arrivals_start_in_their_steady_state(tmp_path):
    corpus = open_corpus(str(growing(tmp_path / "traces", wait=5)))
    plan = make_plan(url="http://unused", rate=4, conc=1000, duration=60)
    rehearse(plan, corpus, Settings(), tmp_path / "run", steady_players(plan, corpus, Pace(0.005, 0.004)))
    run = loadgen.load_run(tmp_path / "run")
    assert np.histogram(run.evidence.ok["sent"], 6, (0, 60))[0] == pytest.approx([4 * 12 * 10] * 6, rel=0.15)
    assert run.valid and run.summary["cache"]["actual_hit"] == pytest.approx(
        run.summary["cache"]["ideal_hit"], abs=0.01
    )


def test_a_rate_is_judged_once_its_queue_has_had_time_to_grow(tmp_path):
    """The worker serves 10 requests a second and gets 11, so the wait grows by a tenth of the time that has passed."""
    plan, corpus = (
        make_plan(url="http://unused", isl=1000, rate=11 / HEADROOM, arrival="even", duration=100),
        fixed_corpus(1000, 1, 0),
    )
    server = Settings(prefill_rate=10_000, step_time=0, sequence_time=0, chunk_tokens=1000)
    _, load = Slicer(plan, corpus, Pace(0.1, 0.01)).cut(server, 2000, 1)
    split = rehearse(load.plan, corpus, server, tmp_path, load.players, settle_s=load.settle_s)
    summary = loadgen.load_run(tmp_path).summary
    assert summary["measured_s"] == pytest.approx(50, abs=0.5)
    assert (summary["ttft_s"]["mean"], sum(split.values())) == pytest.approx((7.6, 7.6), rel=0.03)


def test_workers_that_share_sessions_are_played_whole(tmp_path):
    corpus, plan = open_corpus(str(growing(tmp_path / "traces"))), make_plan(url="http://unused", conc=400)
    slicer = Slicer(plan, corpus, Pace(0.1, 0.01))
    cuts = [slicer.cut(Settings(workers=40, router=router), 1000, 40) for router in ("consistent_hash", "round_robin")]
    assert [(workers, load.plan.conc) for workers, load in cuts] == [(4, 43), (40, 428)]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--agents 9", "--agents needs --slo"),
        ("--agents 0 --slo ttft.p90<1s", "--agents: "),
        ("--agents 9 --slo ttft.p90<1s --workers 2", "--agents and --workers exclude"),
        ("--agents 9 --slo ttft.p90<1s --rate 2", "--agents and --rate exclude"),
        ("--alternative split", "--alternative needs"),
        ("--agents 9 --slo ttft.p90<1s --alternative workers=2", "expected split"),
        ("--agents 9 --slo ttft.p90<1s --alternative router=best", "--router: "),
        ("--rate 1e6 --slo ttft.p90<1s", "sessions would run at once"),
        ("--prefill-workers 1", "fewer than --workers"),
    ],
)
def test_what_cannot_be_sized_gets_one_line(measured, refused, tmp_path, flags, words):
    assert words in refused("predict", measured, *flags.split(), "--out", tmp_path)
