import asyncio

import numpy as np
import pytest

from loadgen.engines import discovery
from loadgen.engines.counters import acceptance_length, read_counters
from loadgen.engines.idle import LoadWatch
from loadgen.engines.metric_names import map_series
from loadgen.engines.prometheus import PageReader
from loadgen.results.figures.windows import read_windows
from loadgen.results.figures.workers import WorkerView
from loadgen.results.folder.metrics import MetricsWriter
from tests.support import shared

IDLE = {"running": 0, "waiting": 0}
CAPTURES = {
    "llama.cpp/metrics.txt": IDLE | {"computed_tokens": 172, "generated_tokens": 24},
    "dynamo/metrics.txt": IDLE
    | {"prefix_queries": 2373, "gpu_hits": 128, "hit_reports": 3, "prompt_tokens": 2373, "generated_tokens": 6185}
    | {"ttft_count": 3, "ttft_sum": 0.107386091, "step_count": 6182, "step_sum": 37.10153107600001}
    | {"handover_count": 0, "handover_sum": 0, "render_count": 4, "render_sum": 0.034004068},
    "dynamo/worker_metrics.txt": IDLE
    | {"kv_usage": 0, "preemptions": 0}
    | {"ttft_count": 1, "ttft_sum": 0.049548927, "step_count": 6160, "step_sum": 36.97592550700003},
    "dynamo/worker_metrics_sglang.txt": IDLE
    | {"requests": 4}
    | {"ttft_count": 4, "ttft_sum": 0.006148132999999999, "step_count": 9032, "step_sum": 2.037003181999996},
    "sglang-router/engine_metrics_from_mock.txt": {"running": 8101 + 8102},
    "sglang-router/metrics.txt": {},
    "vllm-router/metrics.txt": {},
}


def totals(page):
    series, values = PageReader().read(page if isinstance(page, bytes) else page.encode())
    return map_series(series).totals(np.array([values[index] for index in range(len(series))]))


def test_every_captured_page_maps_to_its_values_and_loses_no_series():
    folder = shared("data/captures")
    assert {str(path.relative_to(folder)) for path in folder.glob("*/*metrics*.txt")} == set(CAPTURES)
    for name, expected in CAPTURES.items():
        page = (folder / name).read_bytes()
        assert totals(page) == expected, name
        assert len(PageReader().read(page)[0]) == sum(line[:1] not in b"#" for line in page.splitlines())


def test_tensor_parallel_copies_count_once_and_data_parallel_ranks_add():
    page = """sglang:num_running_reqs{dp_rank="0",tp_rank="0"} 3
sglang:num_running_reqs{dp_rank="0",tp_rank="1"} 3
sglang:num_running_reqs{dp_rank="1",tp_rank="2"} 4
sglang:num_queue_reqs{priority=""} 5
sglang:num_queue_reqs{priority="1"} 5
sglang:token_usage{dp_rank="0"} 0.25
sglang:token_usage{dp_rank="1"} 0.75
sglang:generation_tokens_total{is_streaming="true"} 270
sglang:generation_tokens_total{is_streaming="false"} 18
sglang:num_requests_total 10
sglang:spec_verify_calls_total 100
sglang:cached_tokens_total{cache_source="device"} 7
sglang:cached_tokens_total{cache_source="host"} 2"""
    found = totals(page)
    assert [found[name] for name in ("running", "waiting", "kv_usage", "gpu_hits", "offload_hits")] == [7, 5, 0.5, 7, 2]
    assert acceptance_length(found) == 2.78


def window(tmp_path, *scrapes):
    """Each scrape is its time and a page, or None for no answer. The measurement begins at 10 s."""
    writer, reader = MetricsWriter(), PageReader()
    writer.announce("w", None)
    for t, page in scrapes:
        ns = t * 10**9
        writer.gap("w", ns, "cannot connect") if page is None else writer.sample("w", ns, *reader.read(page.encode()))
    (tmp_path / "metrics").write_bytes(writer.take() + b"\x1f\x8bcut short")
    return WorkerView(read_windows(tmp_path / "metrics", 10 * 10**9)[0]).summary()


def page(generated, started=1, more=""):
    return f"vllm:generation_tokens_total {generated}\nprocess_start_time_seconds {started}\n{more}"


def test_counters_are_differences_over_the_window_and_survive_a_restart(tmp_path):
    found = window(
        tmp_path, (8, page(900)), (9, page(1000)), (11, page(1100)), (12, None), (13, None), (14, page(30, 13))
    )
    assert (found["generated_tokens"], found["restarts"], found["prompt_tokens"]) == (130, 1, None)
    assert found["gaps"] == [{"from_s": 2, "to_s": 3, "cause": "cannot connect"}]


def test_a_restart_is_seen_even_if_the_counter_has_passed_its_old_value(tmp_path):
    assert window(tmp_path, (9, page(10)), (11, page(20)), (14, page(50, 13)))["generated_tokens"] == 60


def test_late_series_and_new_workers_count_from_zero_but_an_old_worker_found_late_does_not(tmp_path):
    assert window(tmp_path, (9, page(0)), (11, page(5, more="vllm:prompt_tokens_total 7")))["prompt_tokens"] == 7
    assert window(tmp_path, (12, page(40, 11)), (13, page(50, 11)))["generated_tokens"] == 50
    assert window(tmp_path, (12, page(9040)), (13, page(9050)))["generated_tokens"] == 10


@pytest.mark.parametrize(
    "name", ["sglang-router/workers_dp.json", "vllm-router/workers_dp.json", "vllm-router/workers.json"]
)
def test_a_routers_workers_are_listed_once(name):
    async def fetch(_):
        return 200, shared("data/captures", name).read_bytes()

    found = asyncio.run(discovery.from_router(fetch, "router"))
    assert sorted(worker.url for worker in found) == [f"http://127.0.0.1:{port}/metrics" for port in (8101, 8102)]


def test_srt_slurms_endpoints_give_workers_their_roles():
    env = {"SRT_PREFILL_ENDPOINTS": "p:1", "SRT_DECODE_ENDPOINTS": "d:1,d:2"}
    assert [worker.role for worker in discovery.from_environment(env)] == ["prefill", "decode", "decode"]
    assert discovery.from_environment(env | {"SRTCTL_FRONTEND_TYPE": "dynamo"}) == []
    listed = env | {"AIPERF_SERVER_METRICS_URLS": "http://d:2/metrics"}
    assert discovery.from_environment(listed) == [("http://d:2/metrics", "decode")]


@pytest.mark.parametrize("started", [(5, 3), ("NaN", "NaN")])
def test_counters_of_processes_that_answer_in_turn_give_no_figure(tmp_path, started):
    scrapes = [(9 + n, page((5000, 9000)[n % 2] + n, started[n % 2])) for n in range(6)]
    found = window(tmp_path, *scrapes)
    assert (found["mixed_processes"], found["generated_tokens"], found["restarts"]) == (True, None, 0)


def reading(page):
    return discovery.PageReading(map_series(PageReader().read(page.encode())[0]), totals(page))


def test_a_newer_atom_counts_its_hits_by_tier():
    counts = {"prefix_cache_cached": 80, "lmcache_loaded": 35, "prefix_cache_offload": 10}
    counters = read_counters(*reading("".join(f"atom:{name}_tokens_total {n}\n" for name, n in counts.items())))
    assert (counters["gpu_hits"], counters["offload_hits"]) == (80, 10)


@pytest.mark.parametrize(
    ("prefix", "iterations_s", "loads"),
    [
        ("trtllm_", [0.01] * 4, [2, 2, 0, 0]),
        ("trtllm_", [0.01, 0.02, 0.01, 0.02], [2] * 4),
        ("trtllm_", [2.5] * 4, [2, 2, 2, 0]),
        ("vllm:", [0.01] * 4, [2] * 4),
    ],
)
def test_only_tensorrt_llm_is_idle_when_its_page_stands_still(prefix, iterations_s, loads):
    pages = [f"{prefix}num_requests_running 2\n{prefix}iteration_latency_seconds {each}" for each in iterations_s]
    watch = LoadWatch()
    assert [watch.load("w", reading(page), 3 * poll) for poll, page in enumerate(pages)] == loads
