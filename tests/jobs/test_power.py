"""Sampling power in a run and in a sidecar, with stand-ins for the tools."""

import json
import os

import pytest

from tests.support import SMALL, Mock, Ran, cli, free_port, replay

NVML = """
class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlDeviceGetCount(): return 4
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetPowerUsage(handle): return 100_000 * (handle + 1)
"""
LOAD = [*SMALL, "--duration", 2]


def with_amd_smi(folder):
    tool = folder / "amd-smi"
    tool.write_text("#!/bin/sh\nprintf 'gpu,socket_power\\n0,200\\n1,400\\n'\n")
    tool.chmod(0o755)
    return {"PATH": str(folder)}


def test_chosen_gpus_and_an_exporter_add_up_with_no_metrics(tmp_path, sim):
    (tmp_path / "pynvml.py").write_text(NVML)
    with Mock(pages={"/metrics": 'DCGM_FI_DEV_POWER_USAGE{gpu="0"} 50\n'}) as exporter:
        flags = ["--no-metrics", "--gpus", 2, "--power", f"1,3,{exporter.url}"]
        ran = replay(tmp_path / "run", sim, *LOAD, *flags, cwd=tmp_path)
    assert (ran.summary["power"]["watts"], ran.summary["power"]["gpus"]) == (pytest.approx(650), 3)
    assert "but --gpus is 2" in ran.warnings and "650 W" in ran.done.stdout


def test_an_exporter_that_is_down_costs_only_the_power(tmp_path, sim):
    ran = replay(tmp_path, sim, *LOAD, "--power", f"127.0.0.1:{free_port()}")
    assert ran.summary["power"]["watts"] is None and "no power reading from" in ran.warnings


def test_a_host_with_no_tool_is_refused_before_any_load(tmp_path):
    done = cli("replay", "--power", "--out", tmp_path / "run", env={"PATH": tmp_path})
    assert done.returncode == 2 and "no NVML" in done.stderr and not os.listdir(tmp_path)


def sidecar(tmp_path, sim, **env):
    job = {"AIPERF_SERVER_URL": sim, "CONC": 4, "RESULT_DIR": tmp_path / "logs/agentic", "RESULT_FILENAME": "agg"}
    return cli("sidecar", *LOAD[:4], *LOAD[6:], env=job | env)


@pytest.mark.parametrize(("tp", "status"), [(2, 0), (4, 1)])
def test_a_sidecar_on_one_node_audits_its_power(tmp_path, sim, tp, status):
    done = sidecar(tmp_path, sim, TP=tp, REQUIRE_POWER=1, **with_amd_smi(tmp_path))
    results = tmp_path / "logs/agentic"
    assert not Ran(results / "aiperf_artifacts").reasons and done.returncode == status, done.stderr
    aggregate, audit = (json.loads((results / name).read_text()) for name in ("agg.json", "power_validation.json"))
    if status:
        assert audit["reasons"] == ["expected_gpu_count_mismatch"] and "avg_power_w" not in aggregate
    else:
        assert (aggregate["avg_power_w"], aggregate["avg_total_gpu_power_w"]) == pytest.approx((300, 600), abs=0.01)
    assert aggregate["power_valid"] == 1 - status and (results / "gpu_metrics.csv").read_text().count("\n") > 4


def test_a_sidecar_on_several_nodes_writes_the_window(tmp_path, sim):
    windows = tmp_path / "logs/power/windows"
    done = sidecar(tmp_path, sim, IS_MULTINODE="true", REQUIRE_POWER=1, SRT_MEASUREMENT_WINDOW_DIR=windows)
    assert not Ran(tmp_path / "logs/agentic/conc_4/aiperf_artifacts").reasons and done.returncode == 0
    window = json.loads((windows / "agentic_power_concurrency_4.json").read_text())
    result = json.loads((tmp_path / "logs" / window["result_path"]).read_text())
    assert (window["status"], window["concurrency"], result["max_concurrency"]) == ("completed", 4, 4)
    assert window["duration"] == result["duration"] > 0 and result["total_output_tokens"] == 8 * result["completed"]


@pytest.mark.parametrize("env", [{}, {"IS_MULTINODE": "true", "ENABLE_AGENTX_POWER": 1}])
def test_required_power_that_cannot_be_had_fails_at_once(tmp_path, sim, env):
    done = sidecar(tmp_path, sim, REQUIRE_POWER=1, PATH=tmp_path, **env)
    assert done.returncode == 2 and "REQUIRE_POWER is set, but" in done.stderr


def test_several_nodes_with_no_window_folder_are_recorded_as_having_invalid_power(tmp_path, sim):
    done = sidecar(tmp_path, sim, IS_MULTINODE="true", ENABLE_AGENTX_POWER=1)
    results = tmp_path / "logs/agentic"
    audit = json.loads((results / "conc_4/power_validation.json").read_text())
    assert (done.returncode, audit["reasons"]) == (0, ["multinode_power_contract_missing"])
    assert json.loads((results / "agg_conc4.json").read_text())["power_valid"] == 0
