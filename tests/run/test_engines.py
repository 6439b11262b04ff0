"""Scraping, the blame for cache misses, and acceptance, end to end."""

import json
import time

import pytest

from tests.support import SMALL, Mock, cli, free_port, growing, replay, simulator

GOLDEN = ["--golden", "minimaxm3_eagle3_gqa", "--thinking", "on", "--k", 3, "--isl", 100, "--osl", 400, "--conc", 16]
FAST = ["--step-time", "8ms", "--sequence-time", 0]


@pytest.mark.parametrize("dialect", ["vllm", "sglang", "trtllm", "atom", "dynamo", "llamacpp"])
def test_workers_behind_a_router_are_found_and_their_counters_are_the_clients(tmp_path, dialect):
    with simulator("--workers", 2, "--dialect", dialect) as url:
        engines = replay(tmp_path, url, *SMALL, "--requests", 24, "--require-metrics").summary["engines"]
    assert [worker["engine"] for worker in engines["workers"]] == [dialect] * 2
    assert engines["totals"]["generated_tokens"] == 24 * 8 and len(engines["cross_check"]) == 2
    assert all(check["engines"] == check["client"] for check in engines["cross_check"].values())


def test_a_disaggregated_simulator_is_read_as_vllm_behind_its_router_is(tmp_path):
    with simulator("--workers", 3, "--prefill-workers", 1, "--transfer-rate", 5000, "--prefill-rate", "20k") as url:
        summary = replay(tmp_path, url, "--isl", 2000, "--osl", 8, "--conc", 1, "--requests", 4).summary
    engines, split = summary["engines"], summary["ttft_split_s"]
    assert [worker["role"] for worker in engines["workers"]] == ["prefill", "decode", "decode"]
    assert all(check["verdict"] == "agree" for check in engines["cross_check"].values())
    assert summary["cache"]["usage_counts_transfers"] and summary["cache"]["actual_hit"] < 0.1
    assert max(split, key=lambda part: split[part] or 0) == "transfer" and split["transfer"] > 0.38


@pytest.mark.parametrize(
    ("server", "client", "cause"),
    [
        (["--router", "round_robin"], [], "other_worker"),
        ([], ["--affinity", "none"], "other_worker"),
        ([], [], None),
        (["--cache-tokens", 6000], [], "evicted"),
    ],
)
def test_lost_tokens_are_blamed_on_their_cause(tmp_path, server, client, cause):
    with simulator("--workers", 2, *server) as url:
        ran = replay(
            tmp_path / "run",
            url,
            "--traces",
            growing(tmp_path / "t"),
            "--conc",
            7,
            "--warmup",
            2,
            "--requests",
            120,
            *client,
        )
    cache = ran.summary["cache"]
    avoidable = {name: cache["lost_tokens"][name] for name in ("evicted", "other_worker", "unknown")}
    assert cache["scattered"] == (cause == "other_worker") == ("scatter" in ran.warnings)
    assert avoidable[cause] > 0.9 * sum(avoidable.values()) if cause else not any(avoidable.values())
    limit = {"other_worker": "routing", "evicted": "eviction", None: "none"}[cause]
    assert ran.summary["limited_by"]["code"] == limit


def test_dead_slow_and_wrong_workers_are_named_and_never_zero(tmp_path, sim):
    dead = f"http://127.0.0.1:{free_port()}"
    with Mock(pages={"/metrics": [1]}) as wrong, Mock(pages={"/metrics": lambda _: time.sleep(60)}) as slow:
        flags = [*SMALL, "--duration", 2, "--scrape-interval", 0.2, "--metrics", f"{dead},{wrong.url},{slow.url}"]
        ran = replay(tmp_path / "run", sim, *flags)
        asked = [path for path, _, _ in wrong.seen]
        required = replay(tmp_path / "required", sim, *SMALL, "--metrics", dead, "--require-metrics", valid=False)
    engines = ran.summary["engines"]
    assert not ran.reasons
    assert asked.count("/metrics") == asked.count("/prometheus/metrics") == 2  # to describe it, and the first scrape
    assert all(worker["gaps"] and worker["generated_tokens"] is None for worker in engines["workers"])
    assert engines["totals"]["prompt_tokens"] is None and engines["missing"]["prompt_tokens"]
    assert all(url in ran.warnings for url in (dead, wrong.url, slow.url))
    assert required.reasons[0] == "metrics_missing" and not required.records("profile")


def test_a_worker_that_appears_mid_run_is_picked_up_and_one_that_is_not_scraped_is_exposed(tmp_path, sim):
    listings = iter([[]])
    with Mock(pages={"/workers": lambda e: e.whole(200, {"workers": next(listings, [{"url": sim}])})}) as router:
        ran = replay(tmp_path, router.url, *SMALL, "--duration", 4)
    assert [worker["url"] for worker in ran.summary["engines"]["workers"]] == [f"{sim}/metrics"]
    assert "a worker that is not scraped" in ran.warnings


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_a_pin_that_took_is_verified(tmp_path, dialect):
    with simulator("--k", 3, "--acceptance", 2.78, "--dialect", dialect, *FAST) as url:
        ran = replay(tmp_path, url, *GOLDEN, "--requests", 32, "--canary")
    assert not ran.reasons and ran.summary["acceptance"]["status"] == "verified" and "canary is skipped" in ran.warnings
    assert ran.summary["acceptance"]["workers"][0]["measured"] == pytest.approx(2.78, abs=0.03)


@pytest.mark.parametrize("server", [["--acceptance", 3], ["--acceptance", "2.78,3", "--workers", 2]])
def test_a_pin_that_did_not_take_stops_the_run(tmp_path, server):
    with simulator("--k", 3, *server, *FAST) as url:
        ran = replay(tmp_path, url, *GOLDEN, "--osl", 150, valid=False)  # some replies end before the first scrape
    assert ran.reasons == ["acceptance_mismatch"] and "against golden 2.78" in ran.done.stdout
    assert ran.summary["acceptance"]["workers"][-1]["status"] == "mismatch"


def test_without_counters_acceptance_is_not_verified(tmp_path):
    with simulator("--k", 3, "--acceptance", 3, "--dialect", "llamacpp", *FAST) as url:
        ran = replay(tmp_path, url, *GOLDEN, "--requests", 16)
    assert (
        not ran.reasons and ran.summary["acceptance"]["status"] == "not verified" and "only a hint" in ran.done.stdout
    )


def test_golden_measure_adds_a_point_that_can_be_used(tmp_path, command):
    (tmp_path / "p.jsonl").write_text(
        "".join(json.dumps({"turns": [f"Write function {n}"]}) + "\r\n" for n in range(6))
    )
    with simulator("--k", 3, "--acceptance", 2.5, "--step-time", "1ms") as url:
        measure = ["golden", "measure", "--url", url, "--prompts", "p.jsonl", "--max-tokens", 500, "--conc", 2]
        assert "drafts 3.0 tokens" in cli(*measure, "--k", 2, cwd=tmp_path).stderr
        assert "95% interval" in cli(*measure, "--k", 3, cwd=tmp_path).stdout
        assert "--replace" in cli(*measure, "--k", 3, cwd=tmp_path).stderr
    shown = command("golden", "show", "simulated", "--golden-dir", tmp_path, "--thinking", "on", "--k", 3, "--json")
    assert json.loads(shown.stdout)["length"] == pytest.approx(2.5, abs=0.05)
