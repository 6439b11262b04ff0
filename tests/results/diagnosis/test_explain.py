"""The split of TTFT, and the causes of a difference: on real vLLM's runs, and on those runs with one thing changed."""

import copy
import csv
import json
import shutil
from types import SimpleNamespace

import pytest

from loadgen import load_run
from loadgen.results.comparison.explain import explain
from loadgen.results.diagnosis.limited_by import limited_by
from loadgen.results.diagnosis.ttft_split import split_ttft
from tests.support import shared

PARTS = ("outside", "frontend", "queue", "prefill")


def h200(name):
    return shared("data", "h200", name)


@pytest.mark.parametrize(
    ("name", "split_ms", "limit"),
    [
        ("big_c8", (32, 210, 10, 68), "frontend"),
        ("big_c16", (28, 265, 0, 70), "frontend"),
        ("big_c16_again", (30, 250, 0, 58), "frontend"),
        ("small_c16", (29, 236, 293, 223), "eviction"),
    ],
)
def test_real_runs_split_as_their_histograms_do(name, split_ms, limit):
    summary = load_run(h200(name)).summary
    split = summary["ttft_split_s"]
    assert [1e3 * split[part] for part in PARTS] == pytest.approx(split_ms, rel=0.05, abs=3)
    assert split["transfer"] is None and sum(split[part] for part in PARTS) == pytest.approx(summary["ttft_s"]["mean"])
    assert summary["limited_by"]["code"] == limit and "--" in summary["limited_by"]["remedy"]


def explanation(command, a, b):
    return json.loads(command("compare", h200(a), h200(b), "--json").stdout)["points"][0]["explanation"]


@pytest.mark.parametrize(("a", "b", "side"), [("big_c16", "small_c16", "B"), ("small_c16", "big_c16", "A")])
def test_a_small_cache_is_named_on_either_side(command, a, b, side):
    found = explanation(command, a, b)
    assert [cause["code"] for cause in found["causes"]] == ["eviction", "queueing"]
    assert found["sentence"].startswith(f"{side} is worse because of eviction")
    assert "GPU KV tokens" in [setting["name"] for setting in found["settings"]]


def test_a_repeat_has_no_cause_and_no_changed_setting(command):
    found = explanation(command, "big_c16", "big_c16_again")
    assert (found["causes"], found["settings"]) == ([], [])


def test_a_comparison_is_drawn_with_both_sides(command, tmp_path):
    command("compare", h200("big_c16"), h200("small_c16"), "--html", page := tmp_path / "new" / "page.html")
    text = page.read_text()
    assert '<header class="bad">' in text and "because of eviction" in text and '"y":["A","B"]' in text


def slower(part, seconds):
    def change(summary):
        summary["ttft_split_s"][part] = (summary["ttft_split_s"][part] or 0) + seconds
        summary["ttft_s"]["mean"] += seconds

    return change


def slower_tokens(summary):
    summary["itl_s"]["mean"] *= 2


def test_a_longer_step_is_not_blamed_on_prefill_too():
    a = load_run(h200("big_c16")).summary
    slower("prefill", 0.02)(b := copy.deepcopy(a))
    b["itl_s"] |= {name: a["itl_s"][name] + 0.02 for name in ("mean", "p50")}
    rows = [{"metric": metric, "verdict": "worse"} for metric in ("ttft", "itl")]
    assert [cause["code"] for cause in explain(a, b, {"verdict": "worse", "rows": rows})["causes"]] == ["decode"]


def with_a_slow_worker(summary):
    worker = summary["engines"]["workers"][0]
    summary["engines"]["workers"] += [worker | {"url": "b"}, worker | {"url": "c", "step_s": 2.5 * worker["step_s"]}]


def with_a_dead_worker(summary):
    summary["engines"]["workers"].append(summary["engines"]["workers"][0] | {"url": "b"})
    unknown = dict.fromkeys(("role", "back_s", "recovery_s", "prefilled_again_tokens"))
    summary["outages"] = [{"url": "b", "at_s": 5, "restarted": False, "lost_requests": 0, **unknown}]


def with_a_worker_whose_death_ended_the_run(summary):
    with_a_dead_worker(summary)
    summary["requests"]["failed"] = 10


@pytest.mark.parametrize(
    ("change", "moved", "codes"),
    [
        (slower("prefill", 0.1), "ttft", ["prefill"]),
        (slower("frontend", 0.2), "ttft", ["frontend"]),
        (slower("outside", 0.1), "ttft", ["network"]),
        (slower("transfer", 0.1), "ttft", ["transfer"]),
        (slower("frontend", 0.01), "ttft", []),
        (slower("prefill", 0.1), "throughput", []),
        (slower_tokens, "itl", ["decode"]),
        (lambda summary: summary["itl_s"].update(p90=1), "itl", []),
        (with_a_slow_worker, "itl", ["worker"]),
        (with_a_dead_worker, "throughput", ["worker"]),
        (with_a_worker_whose_death_ended_the_run, "throughput", ["worker", "errors"]),
    ],
)
def test_only_what_was_changed_is_named(change, moved, codes):
    a = load_run(h200("big_c16")).summary
    change(b := copy.deepcopy(a))
    b["limited_by"] = limited_by(b)
    found = explain(a, b, {"verdict": "worse", "rows": [{"metric": moved, "verdict": "worse"}]})
    assert [cause["code"] for cause in found["causes"]] == codes
    assert all(cause["remedy"] for cause in found["causes"])


def test_the_slowest_requests_and_the_csv_agree(command, tmp_path):
    run = shutil.copytree(h200("small_c16"), tmp_path / "run", copy_function=shutil.copyfile)
    run.chmod(0o755)
    slowest = json.loads(command("report", run, "--csv", "--json").stdout)["slowest"]["ttft"][0]
    with (run / "requests.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["phase"] == "profile" and row["ttft_s"]]
    worst = max(rows, key=lambda row: float(row["ttft_s"]))
    assert (worst["request_id"], float(worst["ttft_s"])) == (slowest["request_id"], pytest.approx(slowest["ttft_s"]))
    assert slowest["miss_cause"] == "evicted" and slowest["worker"]


@pytest.mark.parametrize(("ended", "frontend_s"), [(325, pytest.approx(1.05)), (300, None)])
def test_the_waits_of_unfinished_requests_are_not_called_frontend(ended, frontend_s):
    totals = {"ttft_count": 325, "ttft_sum": 325 * 7.6, "queue_count": ended, "queue_sum": ended * 6.3}
    totals |= {"prefill_count": ended, "prefill_sum": ended * 0.25}
    worker = SimpleNamespace(role=None, mapping=SimpleNamespace(engine="vllm"), counters=True, totals=totals)
    split = split_ttft(7.6, [worker], {"cross_check": {}})
    assert (split["frontend"], split["queue"]) == (frontend_s, pytest.approx(6.3))
