"""The public functions."""

import os
import signal
import subprocess
import sys
import threading
from dataclasses import fields

import numpy as np
import pandas
import polars
import pytest

import loadgen
from loadgen.jobs.predict import PLAN_OPTIONS, WHAT_IFS
from loadgen.plan.keywords import RunOptions, WhatIfOptions
from loadgen.plan.options import Plan
from tests.results.report.folders import record, sessions, write_run
from tests.support import ROOT, Ran, measuring, wait_until

FEW = {"isl": 100, "osl": 4, "requests": 12, "no_metrics": True}


def test_the_typed_keywords_are_the_options():
    assert {"conc", *RunOptions.__annotations__} == {each.name for each in fields(Plan)}
    assert {"conc", *WhatIfOptions.__annotations__} == {*WHAT_IFS, *PLAN_OPTIONS}


def test_a_plan_repeats_its_run_and_says_what_is_lost(tmp_path, sim, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = loadgen.replay(url=sim, conc=2, slo="ttft.p90<9s", header={"X-Token": "abcdefgh"}, out="first", **FEW)
    with pytest.warns(UserWarning, match="--header X-Token"):
        again = loadgen.replay(**run.plan)
    assert again.path != run.path and again.summary["requests"]["ok"] == 12
    assert again.plan == run.plan | {"out": str(again.path), "header": {}}


def test_a_sweep_is_played_and_opened(tmp_path, sim):
    played = loadgen.sweep([2, 1], url=sim, out=tmp_path, **FEW)
    assert not any(Ran(run.path).reasons for run in played.runs) and played.valid
    assert loadgen.load_sweep(tmp_path).summary == played.summary
    assert [point["conc"] for point in played.summary["points"]] == [1, 2]


def test_search_and_stress_give_their_results(tmp_path, sim):
    found = loadgen.search(url=sim, slo="e2el.p90<1ms,gap.p99<1s", conc=1, out=tmp_path / "search", **FEW)
    assert not Ran(tmp_path / "search" / os.path.basename(found["steps"][0]["folder"])).reasons
    assert (found["best_conc"], found["first_failing_conc"]) == (None, 1)
    assert [step["load"] for step in loadgen.stress(url=sim, max_conc=1, out=tmp_path / "stress", **FEW)["steps"]] == [
        1
    ]


def test_compare_and_predict_take_runs(tmp_path):
    a, b = (
        loadgen.load_run(write_run(tmp_path / str(x), sessions(1, x, count=10, turns=2), traces=None, isl=1000))
        for x in (1, 2)
    )
    assert (
        loadgen.compare(a, b, fail_over=5)["gate_failures"]
        and not loadgen.compare(a, a, fail_over="5%")["gate_failures"]
    )
    predicted = loadgen.predict(a, conc=[1, 2], duration=20, out=tmp_path / "predicted")
    assert [run.plan["conc"] for run in loadgen.load_sweep(predicted["folder"]).runs] == [1, 2]
    assert callable(loadgen.predict)


@pytest.mark.parametrize(
    "call",
    [
        loadgen.search,
        loadgen.sweep,
        loadgen.predict,
        lambda: loadgen.stress(conc=9, max_conc=8),
        lambda: loadgen.replay(lanes=1),
    ],
)
def test_a_wrong_call_raises_and_does_not_exit(call):
    with pytest.raises(loadgen.InputError):
        call()


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame])
def test_data_frames_take_the_table_as_it_is(tmp_path, frame):
    run = loadgen.load_run(write_run(tmp_path, [record(error="reset"), record(phase="warmup"), *sessions(1)]))
    table = frame(run.table())
    assert len(table) == 361 and list(table["outcome"])[:2] == ["failed", "ok"]
    for name in ("ttft_s", "itl_s", "e2el_s"):
        assert table[name].mean() == pytest.approx(run.summary[name]["mean"])
        assert np.nanpercentile(table[name].to_numpy(), 90) == pytest.approx(run.summary[name]["p90"])


def test_every_task_of_a_step_gets_the_run(tmp_path, sim):
    program = f"import loadgen; print(loadgen.replay(url={sim!r}, conc=2, **{FEW}).summary['requests']['ok'])"
    step = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "PYTHONPATH": str(ROOT)}
    tasks = [
        subprocess.Popen(
            [sys.executable, "-c", program],
            cwd=tmp_path,
            env=os.environ | step | {"SLURM_PROCID": rank},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    assert [task.communicate(timeout=100)[0] for task in tasks] == [b"12\n"] * 2


def test_ctrl_c_reaches_the_caller_with_the_results_kept(tmp_path, sim):
    def interrupt():
        wait_until(lambda: measuring(tmp_path / "conc_1"))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        loadgen.sweep([1, 2], url=sim, out=tmp_path, isl=100, osl=4, duration=60, no_metrics=True)
    assert [run.summary["invalid_reasons"] for run in loadgen.load_sweep(tmp_path).runs] == [["cancelled"]]
