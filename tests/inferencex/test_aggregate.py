"""The aggregate: InferenceX's strict schema, and `server_metrics` by its definitions."""

import pytest

from loadgen import load_run
from loadgen.engines.prometheus import PageReader
from loadgen.inferencex.aggregate import aggregate, job_fields
from loadgen.inferencex.export_metrics import metric_families
from loadgen.results.folder.folder import METRICS
from loadgen.results.folder.metrics import MetricsWriter
from tests.results.report.folders import ns, record, write_run
from tests.support import shared

# The keys that InferenceX's schema requires at 45560bb. Beyond these it allows only a few optional ones.
REQUIRED = """hw conc image recipe_fingerprint model infmax_model_prefix framework precision spec_decoding disagg
scenario_type is_multinode num_gpus tp ep dp_attention kv_offloading kv_offload_backend allocated_cpu_dram_gb
num_requests_total num_requests_successful request_accounting request_metrics server_metrics kv_cache_pool_tokens"""
ROLE_SIZES = "num_workers tp pp dcp_size pcp_size ep dp_attention".split()
SEVERAL_NODES = [f"{role}_{size}" for role in ("prefill", "decode") for size in ROLE_SIZES]
PREFILL = {"IS_MULTINODE": "true", "PREFILL_NUM_WORKERS": "2", "PREFILL_TP": "4", "PREFILL_DWDP_SIZE": "4"}


def scraped(folder, *pages):
    """A run during which each worker's counters went from nothing to its page."""
    write_run(folder, [record()])
    writer = MetricsWriter()
    for number, page in enumerate(pages):
        reader, url = PageReader(), f"http://w{number}/metrics"
        writer.announce(url, None)
        writer.sample(url, ns(-1), [], {})
        writer.sample(url, ns(1), *reader.read(page.encode()))
    (folder / METRICS).write_bytes(writer.take())
    return load_run(folder)


def server_metrics(folder, *pages):
    return aggregate(scraped(folder, *pages), job_fields({}), None)["server_metrics"]


@pytest.mark.parametrize(
    ("env", "shape", "gpus"),
    [
        ({"TP": "4", "PP_SIZE": "2"}, ["pp", "dcp_size", "pcp_size"], 8),
        ({"SPEC_ALGORITHM": "mtp", "SPEC_DRAFT_MODEL": ""}, ["pp", "dcp_size", "pcp_size", "spec_algorithm"], 1),
        ({"SPEC_DRAFT_MODEL": "native"}, ["pp", "dcp_size", "pcp_size", "spec_draft_model"], 1),
        (PREFILL, [*SEVERAL_NODES, "num_prefill_gpu", "num_decode_gpu", "prefill_dwdp_size"], 8),
    ],
)
def test_it_has_the_schemas_keys_and_no_other(tmp_path, env, shape, gpus):
    result = aggregate(scraped(tmp_path, "vllm:prompt_tokens_total 5"), job_fields(env), None)
    assert set(result) == {*REQUIRED.split(), *shape} and result["num_gpus"] == gpus


def test_a_simulated_or_invalid_run_says_so_where_the_schema_leaves_room(tmp_path):
    run = load_run(write_run(tmp_path, [record(), record(1, error="overflow")], setup={"simulated": True}))
    result = aggregate(run, job_fields({}), {"loader": "x"})
    assert [text.partition(":")[0] for text in result["warnings"][:2]] == ["simulated", "invalid"]
    for verdict in result["request_metrics"]["loadgen"], result["dataset"]["loadgen"]:
        assert (verdict["simulated"], verdict["valid"]) == (True, False)
    assert result["request_metrics"]["loadgen"]["invalid_reasons"] == ["context_overflow"]


@pytest.mark.parametrize(
    "traffic",
    [
        "vllm:kv_offload_store_bytes_total 800\nvllm:kv_offload_store_time_total 4\n"
        'vllm:kv_offload_load_bytes_total 300\nvllm:kv_offload_total_bytes_total{transfer_type="GPU_to_CPU"} 800',
        'vllm:kv_offload_total_bytes_total{transfer_type="GPU_to_CPU"} 800\n'
        'vllm:kv_offload_total_time_total{transfer_type="GPU_to_CPU"} 4\n'
        'vllm:kv_offload_total_bytes_total{transfer_type="CPU_to_GPU"} 300',
        "vllm:kv_offload_bytes_gpu_to_cpu_total 800\nvllm:kv_offload_time_gpu_to_cpu_total 4\n"
        "vllm:kv_offload_bytes_cpu_to_gpu_total 300",
    ],
)
def test_offload_traffic_is_counted_once_under_any_of_its_names(tmp_path, traffic):
    assert server_metrics(tmp_path, traffic, traffic)["kv_offload"] == {
        "bytes_gpu_to_cpu": 1600,
        "time_gpu_to_cpu": 8,
        "bandwidth_gpu_to_cpu_bytes_per_second": 200,
        "bytes_cpu_to_gpu": 600,
        "time_cpu_to_gpu": None,
        "bandwidth_cpu_to_gpu_bytes_per_second": None,
    }


def test_real_vllms_offload_series_are_exported_under_inferencexs_names_too(tmp_path):
    families = metric_families(scraped(tmp_path, shared("data/real-engines/vllm/metrics_offload.txt").read_text()))
    (series,) = families["vllm:kv_offload_bytes_cpu_to_gpu"]["series"]
    assert (
        series["labels"]["transfer_type"] == "CPU_to_GPU"
        and series in families["vllm:kv_offload_total_bytes"]["series"]
    )


def test_vllms_hit_rates_are_shares_of_all_prompt_tokens_and_each_rank_is_a_source(tmp_path):
    page = """vllm:prompt_tokens_by_source_total{source="local_cache_hit"} 50
vllm:prompt_tokens_by_source_total{source="external_kv_transfer"} 30
vllm:prompt_tokens_by_source_total{source="local_compute"} 20
vllm:external_prefix_cache_hits_total 30
vllm:external_prefix_cache_queries_total 50
vllm:prompt_tokens_total{engine="0"} 60
vllm:prompt_tokens_total{engine="1"} 40"""
    found = server_metrics(tmp_path, page)
    assert [found["cache"][f"{tier}_cache_hit_rate"] for tier in ("gpu", "external", "overall")] == [0.5, 0.3, 0.8]
    assert {each["id"]: each["prompt_tokens"] for each in found["sources"]} == {
        "combined|http://w0/metrics|engine=0": 60,
        "combined|http://w0/metrics|engine=1": 40,
    }


def test_sglang_behind_dynamo_keeps_its_own_tiers_beside_the_frontends_figures(tmp_path):
    worker = """sglang:prompt_tokens_total 200
sglang:cached_tokens_total{cache_source="host"} 50
sglang:hicache_host_used_tokens 10
sglang:hicache_host_total_tokens 40"""
    frontend = """# TYPE dynamo_frontend_cached_tokens histogram
dynamo_frontend_cached_tokens_sum 40
# TYPE dynamo_frontend_input_sequence_tokens histogram
dynamo_frontend_input_sequence_tokens_sum 100"""
    found = server_metrics(tmp_path, worker, frontend)
    assert (found["cache"]["cpu_cache_hit_rate"], found["cache"]["frontend_cache_hit_rate"]) == (0.25, 0.4)
    assert (found["adapter"], found["kv_cache"]["cpu_usage_pct"], found["tokens"]["prompt_total"]) == (
        "sglang",
        0.25,
        100,
    )


def test_dynamos_frontend_does_not_stand_in_for_the_workers_hit_rate(tmp_path):
    cache = server_metrics(tmp_path, shared("data/captures/dynamo/metrics.txt").read_text())["cache"]
    assert (cache["frontend_cache_hit_rate"], cache["overall_cache_hit_rate"]) == (0.05394, None)


def test_with_no_metrics_the_tokens_are_the_clients(tmp_path):
    found = server_metrics(tmp_path)
    assert (found["present"], found["adapter"], found["tokens"]["prompt_total"]) == (False, "none", 1000)


def test_tokenspeed_gives_its_kv_usage(tmp_path):
    found = server_metrics(tmp_path, "# TYPE tokenspeed:kv_cache_usage_perc gauge\ntokenspeed:kv_cache_usage_perc 0.25")
    assert (found["adapter"], found["kv_cache"]["gpu_usage_pct"]) == ("tokenspeed", 0.25)
