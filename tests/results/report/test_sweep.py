import json
import re

import pytest

from loadgen import load_run
from loadgen.inferencex.pull_request import pull_request_block
from tests.results.report.folders import record, sessions, write_run
from tests.support import shared


def test_an_invalid_run_is_shown_but_kept_off_the_frontier(tmp_path, command):
    for conc in (1, 2, 4):
        records = [record(0, conc, tokens=100 * conc**3)] * conc**2
        events = [] if conc == 2 else [("end", 3600, {})]
        write_run(tmp_path / f"conc_{conc}", records, conc=conc, gpus=8, events=events)
    text = command("report", tmp_path).stdout
    sweep = json.loads((tmp_path / "sweep.json").read_text())
    assert [point["on_e2el_frontier"] for point in sweep["points"]] == [True, False, True]
    reasons = sweep["points"][1]["invalid_reasons"]
    assert reasons and f"INVALID ({reasons})" in text and "under 5" in text
    block = command("report", tmp_path, "--markdown").stdout.replace("\\", "")
    assert f"| invalid ({reasons}) |" in block and "and 1 invalid run(s)" in block


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ({"speedup": 10}, "--speedup"),
        ({"setup": {"model": "other"}}, "model"),
        ({"setup": {"traces": {"name": "y", "count": 393}}}, "--traces"),
        ({"setup": {"traces": {"name": "x", "count": 3}}}, "trace count"),
        ({"traces": None, "isl": 100, "warmup": 10}, "--isl"),
        ({"seed": 1, "duration": 1200, "gpus": 4}, None),
    ],
)
def test_a_frontier_over_different_workloads_warns(tmp_path, command, options, setting):
    write_run(tmp_path / "conc_1", [record()], conc=1)
    write_run(tmp_path / "conc_2", [record()], conc=2, **options)
    lines = command("report", tmp_path).stdout.splitlines()
    named = [line.split(": ")[2].partition(" is ")[0] for line in lines if "mixes different workloads" in line]
    assert named == ([setting] if setting else [])


def test_the_page_links_to_its_runs_and_a_hint_names_its_config(tmp_path, command):
    for config, conc in ("tp 8", 2), ("tp4", 64):
        write_run(tmp_path / config / f"conc_{conc}", [record(0, conc)] * conc**2, conc=conc, gpus=8)
    text = command("report", tmp_path / "tp 8", tmp_path / "tp4", "--out", tmp_path / "both").stdout
    assert "try --conc 5,11 on tp 8 and --conc 27 on tp4" in text
    page = (tmp_path / "both/report.html").read_text()
    assert '<a href="./../tp%208/conc_2/report.html">' in page and '<header class="warned">' in page
    assert "2027-01-15" in page and "loadgen replay --url http://unused" in page


def test_the_pull_request_block_has_the_frontier_and_the_recipes_check(tmp_path, command):
    recipe = shared("data", "recipes", "kimik3-vllm-pinned.yaml")
    for conc in range(1, 6):
        options = {"recipe": recipe, "model_prefix": "kimik3", "thinking": "on", "setup": {"model": "a|b"}}
        write_run(tmp_path / f"conc_{conc}", [record(0, conc)] * conc**2, conc=conc, gpus=8, **options)
    text = command("report", tmp_path, "--markdown").stdout
    assert text.startswith("**a\\|b**") and text.count("| yes |") == 5 and "PASS, with 5 of the 5" in text
    assert re.search(r"pinned.yaml: \d+ breach", text)
    assert "WARN, with 1 of the 5" in command("report", tmp_path / "conc_1", "--markdown").stdout


def test_points_that_differ_in_their_pin_are_named(tmp_path):
    runs = [load_run(write_run(tmp_path / f"conc_{conc}", [record()], conc=conc)) for conc in (1, 2, 4)]
    golden = {"curve": "c", "thinking": "on", "k": 3, "length": 2.78, "provisional": False}
    for run, status in zip(runs, ("not verified", "verified", "verified"), strict=True):
        run.summary["acceptance"] |= {"golden": golden, "status": status}
    text = pull_request_block({"tp4": runs})
    assert "not verified against the measured AL, for tp4 at 1\n" in text and "AL, for tp4 at 2, tp4 at 4\n" in text


def test_each_frontier_is_found_over_all_points_and_a_gated_point_is_marked_but_kept(tmp_path, command):
    """Half the replies have 4 tokens and half 60, so a slow first token costs the short ones their interactivity."""
    for name, ttft, itl, lanes in ("snappy", 0.02, 0.012, 2), ("busy", 0.2, 0.005, 6), ("late", 0.5, 0.002, 2):
        records = [record(0, ttft, itl, tokens, session) for session in range(lanes) for tokens in (4, 60)]
        write_run(tmp_path / name, records, conc=lanes, gpus=1)
    text = command("report", tmp_path).stdout
    sweep = json.loads((tmp_path / "sweep.json").read_text())
    points = {point["folder"].rpartition("/")[2]: point for point in sweep["points"]}

    def having(key):
        return {name for name, point in points.items() if point[key]}

    assert having("on_e2e_interactivity_frontier") == {"snappy", "busy"}
    assert (having("on_e2el_frontier"), having("on_interactivity_frontier")) == ({"busy"}, {"busy", "late"})
    assert having("gated") == {"late"} and re.search(r"/late .* gated", text)
    assert points["late"]["e2e_interactivity_p90"] == pytest.approx(4 / 0.506)


def test_a_prediction_is_never_on_a_measured_frontier(tmp_path, command):
    write_run(tmp_path / "measured/conc_2", [record(0, 2)] * 4, conc=2)
    write_run(tmp_path / "what_if/conc_2", [record(0, 1)] * 9, conc=2, setup={"predicted_from": ["measured"]})
    for folder, frontier, predicted in (tmp_path, [0], False), (tmp_path / "what_if", [0], True):
        sweep = json.loads(command("report", folder, "--json").stdout)
        assert (sweep["e2el_frontier"]["points"], sweep["predicted"]) == (frontier, predicted)
        assert sweep["points"][0]["predicted"] == predicted


def test_the_charts_have_each_points_interval_and_the_slo(tmp_path, command):
    for conc in 30, 60:
        write_run(tmp_path / f"conc_{conc}", list(sessions(0, conc / 30)), conc=conc, slo="ttft.p90<3s")
    command("report", tmp_path)
    data = re.search(r'<script id="data"[^>]*>(.*?)</script>', (tmp_path / "report.html").read_text())[1]
    charts = {each["layout"]["title"]["text"]: each["data"] for each in json.loads(data)["figures"]}
    (points, slo), ttft = charts["P90 TTFT"], load_run(tmp_path / "conc_30").summary["ttft_s"]
    ends = [points["y"][0] - points["error_y"]["arrayminus"][0], points["y"][0] + points["error_y"]["array"][0]]
    assert ends == pytest.approx(ttft["p90_ci"], rel=1e-4) and slo["y"] == [3, 3] and len(charts["P90 ITL"]) == 1
