"""Power and cost, from readings whose truth is known, and from NVML's on an H200."""

import asyncio
import csv
import json
import shutil

import numpy as np
import pytest

from loadgen import load_run
from loadgen.engines.power import MeterError, open_meters, read_dcgm_page, read_table
from loadgen.results.folder.folder import line
from tests.results.report.folders import ns, record, write_run
from tests.support import shared

RECORDS = [record(0, 1, 0.01, session=1), record(98, 1, 0.01, session=2)]  # 100 s; 2,000 tokens in and 202 out


def with_power(path, watts_at, records=RECORDS, **options):
    write_run(path, records, power=True, **options)
    lines = [{"ns": ns(t), "meter": "nvml", "watts": watts_at(t)} for t in np.arange(-1.5, 102).tolist()]
    (path / "power.jsonl").write_bytes(b"".join(map(line, lines)))
    return load_run(path).summary


def test_energy_is_the_integral_over_the_time_of_the_throughput(tmp_path):
    summary = with_power(tmp_path, lambda t: {"0": 300, "1": 100 + 4 * t}, gpus=2, gpu_price="$3", conc=12)
    power, cost = summary["power"], summary["cost"]
    assert (power["watts"], power["watts_per_gpu"], power["joules"]) == pytest.approx((600, 300, 60_000))
    assert (power["joules_per_request"], power["joules_per_output_token"]) == pytest.approx((30_000, 60_000 / 202))
    assert power["tokens_per_s_per_mw"] == pytest.approx(22.02 / 600e-6) and not power["gaps"]
    assert (cost["per_agent_hour"], cost["per_million_tokens"]) == pytest.approx((0.5, 6 / 36 / 2202 * 1e6))
    assert not any("power" in text for text in summary["warnings"])


@pytest.mark.parametrize(("silent_until", "watts"), [(43, 600), (60, None)])
def test_a_gap_is_never_a_zero(tmp_path, silent_until, watts):
    summary = with_power(tmp_path, lambda t: {"0": 300, "1": None if 40 < t < silent_until else 300})
    assert summary["power"]["watts"] == pytest.approx(watts)
    assert [(gap["from_s"], gap["to_s"]) for gap in summary["power"]["gaps"]] == [(39.5, silent_until + 0.5)]
    assert any(text.startswith("power") for text in summary["warnings"])


def test_a_meter_that_never_answered_voids_the_figures(tmp_path):
    with_power(tmp_path, lambda t: {"0": 300})
    with (tmp_path / "power.jsonl").open("ab") as file:
        file.write(line({"ns": ns(1), "meter": "http://b", "watts": {}, "gap": "refused"}))
    power = load_run(tmp_path).summary["power"]
    assert power["watts"] is None and [gap["cause"] for gap in power["gaps"]] == ["refused"]


@pytest.mark.parametrize(("name", "joules"), [("big_c8", 8223), ("big_c16", 10_061), ("small_c16", 14_140)])
def test_real_readings_give_nvmls_own_count(tmp_path, name, joules):
    run = shutil.copytree(shared("data", "h200", name), tmp_path / "run", copy_function=shutil.copyfile)
    run.chmod(0o755)
    about = json.loads((run / "run.json").read_text())
    about["plan"]["power"] = ["local"]
    (run / "run.json").write_text(json.dumps(about))
    with shared("data", "h200", "power.csv").open() as file:
        rows = [row for row in csv.reader(file) if row[0][0].isdigit()]
    lines = [{"ns": int(float(row[0]) * 1e9), "meter": "nvml", "watts": {"0": float(row[1]) / 1000}} for row in rows]
    (run / "power.jsonl").write_bytes(b"".join(map(line, lines)))
    assert load_run(run).summary["power"]["joules"] == pytest.approx(joules, rel=0.03)


def test_a_sweep_names_its_cheapest_point_that_holds_the_slo(tmp_path, command):
    for conc in (1, 2, 4):
        records = [record(at, conc, session=n) for at in (0, 90) for n in range(conc)]
        with_power(tmp_path / f"conc_{conc}", lambda t: {"0": 500}, records, conc=conc, gpus=1, slo="ttft.p90<3s")
    assert "cheapest" not in command("report", tmp_path).stdout
    assert f"holds the SLO: {tmp_path.name}/conc_2" in command("report", tmp_path, "--gpu-price", 2).stdout
    assert json.loads((tmp_path / "sweep.json").read_text())["power_frontier"]["points"] == [0, 1, 2]
    assert "per watt" in (tmp_path / "report.html").read_text()


def test_the_tools_tables_and_pages_are_read():
    assert read_table("index, power.draw [W]\n0, 71.5\n1, [N/A]\n") == {"0": 71.5, "1": None}
    amd = "WARNING: a notice, with a comma\ngpu,socket_power,power_management\r\n0,238,ENABLED\r\n1,N/A,ENABLED\r\n\r\n"
    assert read_table(amd) == {"0": 238, "1": None}
    with pytest.raises(MeterError, match="has failed"):
        read_table("NVIDIA-SMI has failed because it could not talk to the driver")
    series = [("0", "1", 310.5), ("0", "2", 310.5), ("1", "", 140737488355328)]
    page = "".join(f'DCGM_FI_DEV_POWER_USAGE{{gpu="{g}",GPU_I_ID="{i}",modelName="a, b"}} {w}\n' for g, i, w in series)
    assert read_dcgm_page(page + 'DCGM_FI_DEV_GPU_UTIL{gpu="2"} 7\n') == {"0": 310.5, "1": None}


def test_readings_that_never_change_are_doubted(tmp_path):
    assert any("never changed" in text for text in with_power(tmp_path, lambda t: {"0": 71})["warnings"])


@pytest.mark.parametrize(
    ("power", "energy"), [("POWER_USAGE", "TOTAL_ENERGY_CONSUMPTION"), ("BOARD_POWER_WATTS", "GPU_ENERGY_JOULES_TOTAL")]
)
def test_an_exporters_page_counts_only_once_it_has_been_renewed(power, energy):
    joules = iter([5, 5, 6, 6])

    async def fetch(url):
        return 200, f'DCGM_FI_DEV_{power}{{gpu="0"}} 71\nDCGM_FI_DEV_{energy}{{gpu="0"}} {next(joules)}\n'.encode()

    (meter,) = open_meters(["http://exporter"], fetch)
    assert asyncio.run(meter.read()) == {"0": 71}
    with pytest.raises(MeterError, match="renewed"):
        asyncio.run(meter.read())
    assert asyncio.run(meter.read()) == asyncio.run(meter.read()) == {"0": 71}
