"""The harness's folders and InferenceX's aggregates, through `report`, `compare` and `predict`."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loadgen
from loadgen import load_run
from loadgen.inferencex.aggregate import aggregate, job_fields
from loadgen.inferencex.export import write_aiperf
from loadgen.plan.options import make_plan
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from tests.inferencex.test_aggregate import scraped
from tests.results.report.folders import record, sessions, write_run
from tests.support import shared

RECORDS, SUMMARY, METRICS = "profile_export.jsonl", "profile_export_aiperf.json", "server_metrics_export.json"
COMPLETE = (
    "Phase profiling complete | completed=9, cancelled=1,002, errors=0 | sessions: cancelled=7 | elapsed=3630.00s"
)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


def exported(run, folder, log=None):
    """Only the harness's files of a run of ours."""
    write_aiperf(load_run(run))
    (folder / "logs").mkdir(parents=True)
    for path in filter(Path.exists, (run / name for name in (RECORDS, SUMMARY, METRICS))):
        path.rename(folder / path.name)
    if log:
        (folder / "logs/aiperf.log").write_text(f"Phase profiling started | target: 3600.0s duration\n{log}\n")
    return folder


@pytest.fixture
def theirs(tmp_path):
    return exported(write_run(tmp_path / "ours", sessions(1), conc=30), tmp_path / "sweep/conc_30/aiperf_artifacts")


@pytest.fixture
def reported(command):
    return lambda *arguments: json.loads(command("report", *arguments, "--json").stdout)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def edit(path, change):
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))


def test_real_sweeps_give_the_published_figures_and_stay_as_they_are(reported):
    root = shared("data/harness_runs")
    before, sweep = contents(root), reported(root)
    assert contents(root) == before and sweep["per_gpu"]
    assert [(point["sweep"], point["conc"]) for point in sweep["points"]] == [
        *(("tp4", conc) for conc in (1, 4, 8, 16, 32)),
        *(("tp8", conc) for conc in (4, 8, 16, 32, 48)),
    ]
    ours, published = (
        sweep["points"][0],
        json.loads((root / "tp4/conc_1/aggregate.json").read_text())["request_metrics"],
    )
    keys = "ttft_p90_s", "e2el_p90_s", "itl_p90_s", "interactivity_p90", "throughput", "e2e_interactivity_p90"
    p90s = [published["latency"][name]["p90"] for name in ("ttft", "e2el", "itl", "intvty")]
    assert not ours["published"] and ours["valid"] and ours["official"]
    assert [round(ours[key], 5) for key in keys] == [
        *p90s,
        published["throughput"]["per_gpu"]["total_tput_tps"],
        8.38752,
    ]
    summary = load_run(ours["folder"]).summary
    assert (summary["requests"]["cancelled"], summary["limited_by"]["code"]) == (1, "queueing")
    (worker,) = summary["engines"]["workers"]
    assert (worker["capacity_tokens"], worker["kv_usage"]["max"]) == (1_854_204, 0.1378)
    assert summary["cache"]["lost_tokens"] is None and round(summary["cache"]["actual_hit"], 3) == 0.925


def test_a_summary_alone_gives_the_figures_of_its_aggregate(reported):
    point = shared("data/harness_runs/tp4/conc_16")
    (alone,), (published,) = (
        reported(*each)["points"] for each in [(point / "aiperf_artifacts", "--gpus", 4), [point]]
    )
    for key in "conc", "ttft_p90_s", "e2el_p90_s", "interactivity_p90", "throughput", "official":
        assert alone[key] == pytest.approx(published[key], rel=1e-5)


def test_records_that_are_fewer_than_the_harness_counted_are_invalid(reported):
    summary = reported(shared("data/peer_run"))
    assert summary["conc"] == 3 and "of the 148 successes" in summary["invalid_explanations"]["incomplete"]


def test_an_export_of_ours_comes_back_with_the_same_figures(tmp_path, theirs, reported):
    ours, back = load_run(tmp_path / "ours").summary, reported(theirs)
    for name in "ttft_s", "itl_s", "e2el_s":
        assert [back[name]["p90"], *back[name]["p90_ci"]] == pytest.approx([ours[name]["p90"], *ours[name]["p90_ci"]])
    assert (
        back["valid"] and back["requests"] == ours["requests"] and back["lane_time"] == pytest.approx(ours["lane_time"])
    )
    assert loadgen.compare(tmp_path / "ours", theirs)["warnings"] == []


def test_the_engines_counters_come_back(tmp_path, reported):
    page = "vllm:prompt_tokens_total 1000\nvllm:generation_tokens_total 101\nvllm:num_requests_waiting 3"
    run = scraped(tmp_path / "ours", page, page)
    workers = reported(exported(run.path, tmp_path / "theirs"))["engines"]["workers"]
    assert [(each["prompt_tokens"], each["waiting"]["mean"]) for each in workers] == [(1000, 3)] * 2
    (tmp_path / "theirs" / METRICS).write_text("{")
    summary = reported(tmp_path / "theirs")
    assert summary["valid"] and any("metrics are left out" in text for text in summary["warnings"])


@pytest.mark.parametrize(
    ("log", "has_summary", "reasons", "cancelled"),
    [
        (COMPLETE, True, [], 1002),
        (COMPLETE.replace("profiling", "profiling (profiling)"), False, [], 1002),
        ("Run aborted (failed_request_threshold): too many", True, ["failure_limit"], 0),
        ("and no more", False, ["killed"], 0),
    ],
)
def test_the_log_tells_how_the_run_ended(tmp_path, reported, log, has_summary, reasons, cancelled):
    records = [*sessions(1), record(3599, session=1)]
    folder = exported(write_run(tmp_path / "ours", records, conc=30), tmp_path / "theirs", log)
    if not has_summary:
        (folder / SUMMARY).unlink()
    summary = reported(folder)
    assert (summary["invalid_reasons"], summary["requests"]["cancelled"], summary["conc"]) == (reasons, cancelled, 30)
    assert summary["requests"]["sessions"] == 30


def test_the_corpus_explains_the_cache_and_lets_the_run_be_predicted(tmp_path, reported, refused, command):
    traces, played = shared("data/traces/small"), tmp_path / "played"
    plan = make_plan(conc=4, duration=300, speedup=20, warmup=1)
    rehearse(plan, open_corpus(str(traces)), Settings(cache_tokens=10**7), played)
    folder = exported(played, tmp_path / "theirs")
    lines = [json.loads(line) for line in (folder / RECORDS).read_text().splitlines()]
    for line in lines:
        del line["metrics"]["usage_prompt_cache_read_tokens"]
    (folder / RECORDS).write_text("".join(json.dumps(line) + "\n" for line in lines))

    without = reported(folder)
    assert without["cache"]["ideal_hit"] is None and any("give --traces" in text for text in without["warnings"])
    assert "--traces" in refused("predict", folder)
    assert "give the traces that it played" in refused("predict", folder, "--traces", shared("data/traces/edge"))
    command("predict", folder, "--traces", traces, "--out", tmp_path / "predicted")
    (point,) = json.loads((tmp_path / "predicted/prediction.json").read_text())["points"]
    assert point["figures"]["itl_p90_s"]["value"] == pytest.approx(load_run(played).summary["itl_s"]["p90"], rel=0.1)
    reported(folder, "--traces", traces, "--out", tmp_path / "back")
    names = "lane", "generation", "planned_input_tokens", "hit_blocks", "total_blocks", "reusable_blocks"
    ours, back = (
        {each["request_id"]: each for each in load_run(path).records() if not each["error"]}
        for path in (played, tmp_path / "back")
    )
    assert len(back) > 100 and [[back[key][name] for name in names[1:]] for key in ours] == [
        [each[name] for name in names[1:]] for each in ours.values()
    ]
    assert len({(each["lane"], back[key]["lane"]) for key, each in ours.items()}) == 4


def test_aggregates_stand_beside_our_runs_and_our_own_is_not_drawn_twice(tmp_path, reported, command):
    run = load_run(write_run(tmp_path / "ours/conc_30", sessions(1), conc=30, gpus=8))
    row = aggregate(run, job_fields({"MODEL": "m"}), None)
    (tmp_path / "ours/agg.json").write_text(json.dumps(row))
    (tmp_path / "others").mkdir()
    (tmp_path / "others/all.json").write_text(json.dumps([row | {"conc": 2, "model": "<b>"}, {"conc": 1, "isl": 1}]))
    sweep = reported(tmp_path / "ours", tmp_path / "others/all.json", "--out", tmp_path / "both")
    ours, other = sweep["points"]
    assert (ours["published"], other["published"], other["sweep"]) == (False, True, "others")
    for key in "throughput", "ttft_p90_s", "e2e_interactivity_p90":
        assert other[key] == pytest.approx(ours[key], rel=1e-5)
    assert any("mixes different workloads: model" in text for text in sweep["warnings"])
    assert "| others | 2 |" in command("report", tmp_path / "others", "--markdown").stdout


def test_nothing_is_written_into_their_folder_from_wherever_it_is_read(tmp_path, theirs, command, refused, monkeypatch):
    before = contents(tmp_path / "sweep")
    for folder, argument in (tmp_path / "sweep", "."), (theirs, "."), (theirs.parent, "aiperf_artifacts"):
        monkeypatch.chdir(folder)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "cwd"))
        assert command("report", argument, "--csv").returncode == command("compare", argument, argument).returncode == 0
    assert "left as it is" in refused("report", theirs, "--out", theirs)
    assert contents(tmp_path / "sweep") == before


def test_a_conversion_replaces_only_an_earlier_one_and_is_not_counted_twice(
    tmp_path, theirs, command, refused, reported
):
    assert "never overwritten" in refused("report", theirs, "--out", tmp_path / "ours")
    for _ in range(2):
        assert command("report", theirs, "--out", tmp_path / "back").returncode == 0
    assert len(reported(tmp_path)["points"]) == len(reported(tmp_path)["points"]) == 2


def test_a_key_in_their_url_is_not_copied(tmp_path, theirs, command):
    edit(theirs / SUMMARY, lambda top: top["input_config"].update(endpoint={"urls": ["http://me:sk-secret@host"]}))
    command("report", theirs, "--out", tmp_path / "back")
    assert not any(b"sk-secret" in data for data in contents(tmp_path / "back").values() if data)


def test_a_cut_last_line_is_left_out_and_any_other_damage_is_named(theirs, reported, refused):
    text = (theirs / RECORDS).read_text()
    (theirs / RECORDS).write_text("\ufeff" + text.replace("\n", "\r\n")[:-40])
    assert reported(theirs)["invalid_reasons"] == ["incomplete"]
    (theirs / RECORDS).write_text(text.replace("request_start_ns", "start", 1))
    assert f"{RECORDS}: line 1: not a record of the harness" in refused("report", theirs)


def test_figures_alone_cannot_be_compared(theirs, refused):
    (theirs / RECORDS).unlink()
    assert f"has figures but no {RECORDS}" in refused("compare", theirs, theirs)


def places(document, path=()):
    yield path
    if isinstance(document, dict | list):
        for key, value in document.items() if isinstance(document, dict) else enumerate(document[:2]):
            if not str(key).startswith(("http_", "warmup_metrics", "p1", "p2", "p5", "p7")):
                yield from places(value, (*path, key))


@settings(max_examples=60)
@given(data=st.data())
def test_a_wrong_value_anywhere_is_read_or_refused_in_one_line(tmp_path, command, data):
    shutil.rmtree(folder := tmp_path / "theirs", ignore_errors=True)
    shutil.copytree(shared("data/peer_run"), folder, copy_function=shutil.copyfile)
    shutil.copyfile(shared("data/harness_runs/tp8/conc_4.json"), folder / "aggregate.json")
    path = folder / data.draw(st.sampled_from([RECORDS, SUMMARY, METRICS, "aggregate.json"]))
    *earlier, last = path.read_text().splitlines() if path.name == RECORDS else [path.read_text()]
    parent = root = [json.loads(last)]
    *keys, key = data.draw(st.sampled_from(list(places(root[0], (0,)))))
    for each in keys:
        parent = parent[each]
    parent[key] = data.draw(st.sampled_from([None, -1, 0, 1e300, 10**18, "x", [], [1], {}, True]))
    path.write_text("\n".join([*earlier, json.dumps(root[0])]))
    done = command("report", folder)
    assert done.returncode in (0, 1) or (done.returncode == 2 and done.stderr.count("\n") == 1), done
