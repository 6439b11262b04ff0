"""The sidecar, the harness's command line, and several Slurm tasks."""

import json
import signal
import time

import pytest

from loadgen.inferencex import flags
from loadgen.inferencex.environment import JobEnvironment
from loadgen.run.process import slurm
from tests.support import SMALL, SMOL, Ran, cli, finish, growing, measuring, replay, start, wait_until

PROFILE = """--scenario inferencex-agentx-mvp --endpoint /v1/chat/completions --endpoint-type chat --streaming
--model simulated --tokenizer builtin --concurrency 2 --benchmark-duration 1 --stats-interval 30 --random-seed 42
--trajectory-start-min-ratio 0.25 --trajectory-start-max-ratio 0.75 --warmup-requests-per-lane 1 --no-gpu-telemetry
--use-server-token-count --extra-inputs thinking:true top_p:0.9 --num-dataset-entries 393 --unsafe-override
--public-dataset semianalysis_cc_traces_weka_062126_256k""".split()


@pytest.fixture
def offline(tmp_path):
    """A compute node's environment, with a corpus in the hub's cache and no home."""
    root = tmp_path / "hub/datasets--semianalysisai--cc-traces-weka-062126-256k"
    (root / "snapshots/abc").mkdir(parents=True)
    (root / "refs").mkdir()
    (root / "refs/main").write_text("abc")
    lines = [path.read_text() for path in sorted(growing(tmp_path / "traces").iterdir())]
    (root / "snapshots/abc/traces.jsonl").write_text("\n".join(lines))
    return {"HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 1, "HOME": "/nonexistent"}


def test_the_sidecar_needs_no_flags(tmp_path, sim, offline, model_files):
    job = {"SRT_FRONTEND_HOST": "127.0.0.1", "SRT_FRONTEND_PORT": sim.rpartition(":")[2], "CONC": 9, "CONC_LIST": "1 2"}
    job |= {"MODEL": model_files(SMOL).folder, "SERVED_MODEL_NAME": "simulated", "DURATION": 1, "TP": 4}
    job |= {"RESULT_DIR": tmp_path / "logs", "RESULT_FILENAME": "agg", "AGENTIC_OUTPUT_DIR": tmp_path}
    job |= {"AIPERF_REQUIRED_SERVER_METRIC_PREFIX": "vllm:", "MAX_MODEL_LEN": 5, "MODEL_PREFIX": "qwen3.5"} | offline
    dry = cli("sidecar", "--dry-run", env=job)
    assert "1,2  (from CONC_LIST)" in dry.stdout and not (tmp_path / "logs").exists()
    done = cli("sidecar", env=job)
    runs = [Ran(tmp_path / f"logs/conc_{conc}/aiperf_artifacts") for conc in (1, 2)]
    assert [run.reasons for run in runs] == [[], []] and done.returncode == 0
    aggregate, summary = json.loads((tmp_path / "agg_conc2.json").read_text()), runs[1].summary
    assert aggregate["request_metrics"]["latency"]["e2el"]["p90"] == round(summary["e2el_s"]["p90"], 5)
    assert (aggregate["conc"], summary["throughput"]["gpus"]) == (2, 4)
    assert "measuring" in (tmp_path / "logs/conc_2/benchmark.log").read_text() and "\r" not in done.stderr
    complete = f"Phase profiling (profiling) complete | completed={summary['requests']['ok']:,}, "
    for log in "benchmark.log", "aiperf_artifacts/logs/aiperf.log":
        text = (tmp_path / "logs/conc_2" / log).read_text()
        assert complete in text and text.count("Phase profiling (profiling)") == 3


def test_the_sidecar_never_falls_back_to_the_simulator(refused, monkeypatch):
    monkeypatch.setenv("CONC", "4")
    assert "names no frontend" in refused("sidecar")
    monkeypatch.setenv("DURATION", "long")
    assert "DURATION: 'long' is not a time" in refused("sidecar")


def test_profile_writes_the_harnesss_files(tmp_path, sim, offline):
    cli("profile", *PROFILE, "--url", sim, "--output-artifact-dir", tmp_path / "out", env=offline)
    ran = Ran(tmp_path / "out")
    top, servers = (
        json.loads((ran.path / name).read_text())
        for name in ("profile_export_aiperf.json", "server_metrics_export.json")
    )
    rows = list(map(json.loads, (ran.path / "profile_export.jsonl").read_text().splitlines()))
    assert sum(row["metadata"]["benchmark_phase"] == "profiling" for row in rows) == top["request_count"]["avg"] > 0
    assert top["time_to_first_token"]["p90"] == pytest.approx(ran.summary["ttft_s"]["p90"] * 1e3)
    assert (top["producer"], top["metadata"]["submission_valid"]) == ("loadgen", False)
    assert top["metadata"]["dataset"]["hf_dataset_name"] == "semianalysisai/cc-traces-weka-062126-256k"
    generated = servers["metrics"]["vllm:generation_tokens"]["series"][0]
    assert (
        generated["stats"]["total"]
        == sum(s["total"] for s in generated["timeslices"])
        == ran.summary["tokens"]["output_total"]
    )
    assert all((ran.path / f"{name}.csv").stat().st_size for name in ("profile_export_aiperf", "server_metrics_export"))


def test_profile_reads_the_routing_variables_and_refuses_what_it_lacks(refused, monkeypatch):
    line = [*PROFILE, "--url", "http://unused"]
    assert flags.translate(line, {}).options["affinity"] == "none"
    options = flags.translate(line, {"AIPERF_HTTP_X_SMG_ROUTING_KEY_FROM_CORRELATION_ID": "True"}).options
    assert (options["affinity"], options["extra_body"]) == ("smg", {"thinking": True, "top_p": 0.9})
    for flag in ("--request-rate", "--use-dynamo-conv-aware-routing"):
        assert flag in refused("profile", *line, flag, 1)
    monkeypatch.setenv(name := "AIPERF_DATASET_WEKA_LIVE_ASSISTANT_RESPONSES", "1")
    assert name in refused("profile", *line)


def test_profile_and_the_sidecar_add_no_header_and_no_pause_of_their_own():
    job = JobEnvironment({"CONC": "2", "PORT": "8000"}, {})
    for options in flags.translate([*PROFILE, "--url", "http://unused"], {}).options, job.options:
        assert (options["affinity"], options["failure_pause"]) == ("none", 0)


def task(rank, out, url, *flags):
    env = {"SLURM_JOB_ID": "x", "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": rank}
    return start("replay", "--url", url, "--out", out, *SMALL, *flags, env=env)


def test_two_tasks_split_the_lanes_and_leave_one_run(tmp_path, sim):
    second, first = (task(rank, tmp_path, sim, "--requests", 20, "--warmup", 2) for rank in (1, 0))
    assert finish(second).returncode == 0 and finish(first).stdout
    ran = Ran(tmp_path)
    assert not ran.reasons and {(r["shard"], r["lane"]) for r in ran.records("profile")} == {
        (0, 0),
        (1, 1),
        (0, 2),
        (1, 3),
    }
    assert ran.summary["requests"]["ok"] == 20 and not list(tmp_path.glob(".rendezvous*"))


def test_a_task_that_never_comes_or_is_killed_is_named(tmp_path, sim):
    alone = finish(task(0, tmp_path / "alone", sim, "--join-timeout", 0.3))
    assert alone.returncode == 1 and "Slurm task 1 did not come" in alone.stdout
    assert "task 0 did not come" in finish(task(1, tmp_path / "orphan", sim, "--join-timeout", 0.3)).stderr
    first, second = (task(rank, tmp_path / "run", sim) for rank in (0, 1))
    wait_until(lambda: measuring(tmp_path / "run", 1))
    second.send_signal(signal.SIGKILL)
    assert "Slurm task 1" in finish(first, 30).stdout and Ran(tmp_path / "run").summary["requests"]["ok"]
    finish(second)


def test_a_batch_script_is_not_a_step():
    batch = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}
    assert slurm.current_step(batch) is None
    assert slurm.current_step(batch | {"SLURM_STEPMGR": "n1"}) is None
    assert slurm.current_step(batch | {"SLURM_STEP_NODELIST": "n[1-2]"}).host is not None


def test_any_task_of_a_step_can_run_alone(tmp_path, sim):
    assert finish(task(1, tmp_path, sim, "--tasks", 1, "--requests", 8, "--warmup", 0)).stdout
    assert {record["shard"] for record in Ran(tmp_path).records("profile")} == {0}


def test_a_count_of_tasks_that_the_step_lacks_is_refused(refused, monkeypatch):
    assert "srun -n 2" in refused("replay", "--tasks", 2)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert "must be 1, or all 4" in refused("replay", "--tasks", 2)


def test_it_warns_of_the_time_limit_and_stops_in_time_to_write(tmp_path, sim):
    ran = replay(tmp_path, sim, *SMALL, env={"SLURM_JOB_END_TIME": round(time.time()) + 5}, valid=False)
    assert "time limit leaves" in ran.done.stderr and ran.reasons[0] == "time_limit"
