"""Pages and stored runs of real vLLM and SGLang, against the figures that those engines were known to have."""

import asyncio
import json

import pytest

from loadgen import load_run
from loadgen.engines import discovery, identity
from loadgen.engines.counters import drafting, hit_tokens, read_counters
from loadgen.golden.verify import judge
from tests.support import shared


def captured(name):
    return shared("data/real-engines", name).read_text()


def serving(pages):
    async def fetch(url):
        page = pages.get(url.removeprefix("http://w").partition("?")[0])
        return (404, b"") if page is None else (200, page.encode())

    return fetch


def read(page):
    return asyncio.run(discovery.read_page(serving({"/metrics": page}), discovery.worker_at("w")))


def describe(pages):
    return asyncio.run(identity.describe(serving(pages), discovery.worker_at("w"), scrape=True))


def test_requests_that_wait_for_kv_are_not_counted_again():
    summary = load_run(shared("data/h200/small_c16")).summary
    assert summary["engines"]["workers"][0]["hit_rate"] == pytest.approx(0.145, abs=0.0005)


def test_an_older_vllm_that_counted_them_again_gives_no_hit_rate():
    page = "vllm:prompt_tokens_total 100\nvllm:prefix_cache_queries_total {}\nvllm:prefix_cache_hits_total 50"
    assert [hit_tokens("vllm", None, read_counters(*read(page.format(n)))) for n in (100, 900)] == [50, None]


def test_a_system_prompt_left_by_an_earlier_run_draws_no_warning():
    summary = load_run(shared("data/h200/big_c16_again")).summary
    assert summary["cache"]["actual_hit"] > summary["cache"]["ideal_hit"] + 0.02
    assert not [text for text in summary["warnings"] if "other sessions" in text]


@pytest.mark.parametrize(
    ("name", "ranks", "gpu", "host"),
    [
        ("vllm/metrics_dp.txt", 2, 512_000, None),
        ("vllm/metrics_hybrid.txt", 1, 49_127, None),
        ("vllm/metrics_offload.txt", 1, 38_400, 838_848),
        ("sglang/metrics_dp2_no_buckets.txt", 2, 200_000, None),
    ],
)
def test_kv_capacity_is_of_one_rank_and_by_tier(name, ranks, gpu, host):
    server = describe({"/metrics": captured(name)})
    assert (server["ranks"], server["gpu_kv_tokens"], server["host_kv_tokens"]) == (ranks, gpu, host)


def test_host_hits_count_except_on_a_decode_worker():
    counters = read_counters(*read(captured("vllm/metrics_offload.txt")))
    assert [hit_tokens("vllm", role, counters) for role in (None, "decode")] == [28_672 + 235_264, 28_672]


def test_engines_describe_themselves_and_no_key_is_kept():
    info = json.loads(captured("sglang/server_info.json"))
    info |= {"api_key": "sk-one", "admin_api_key": 2345678, "hf_token": "sk-two", "store": "redis://u:sk-three@h"}
    sglang = describe({"/server_info": json.dumps(info)})
    assert (sglang["engine"], sglang["version"], sglang["max_input_tokens"]) == ("sglang", "1.0.1", 262_138)
    assert sglang["settings"]["chunked_prefill_size"] == 4096
    assert "sk-" not in json.dumps(sglang) and "2345678" not in json.dumps(sglang)
    vllm = describe({"/server_info": captured("vllm/server_info.json"), "/version": captured("vllm/version.json")})
    assert (vllm["engine"], vllm["version"], vllm["tokenizer"]) == ("vllm", "0.35.0", "/srv/tiny")
    assert vllm["settings"]["scheduler.max_num_seqs"] == 256 and vllm["speculation"] is None


@pytest.mark.parametrize(("name", "length"), [("sglang/metrics_spec.txt", 2.99), ("vllm-h200/metrics_eagle.txt", 2.76)])
def test_acceptance_and_k_are_read_from_counters_that_move_together(name, length):
    seen = drafting(*read(captured(name)), peak_running=1)
    assert (seen.acceptance_length, seen.k) == (pytest.approx(length, abs=0.005), 3)
    assert judge(length, 3, seen).status != "mismatch" and "K=2" in judge(length, 2, seen).reason


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_an_engine_that_does_not_draft_is_a_mismatch(engine):
    seen = drafting(*read(captured(f"{engine}/metrics.txt")), peak_running=1)
    assert judge(2.78, 3, seen._replace(decoded_tokens=5000)).status == "mismatch"


def test_a_length_drawn_for_a_whole_batch_widens_the_tolerance():
    page = read(captured("sglang/metrics_spec.txt"))
    alone, batched = (judge(2.5, 3, drafting(*page, running)).tolerance for running in (1, 64))
    assert batched == pytest.approx(0.05 + 4 * (0.25 * 64 / 973) ** 0.5) and alone < batched / 2


def test_tensorrt_llm_is_read_from_the_counters_of_all_ranks():
    page = """trtllm_spec_decode_drafted_tokens_total{token_position="0"} 800
trtllm_spec_decode_drafted_tokens_total{token_position="1"} 800
trtllm_spec_decode_accepted_tokens_total{token_position="0"} 800
trtllm_spec_decode_accepted_tokens_total{token_position="1"} 624
trtllm_spec_decode_num_accepted_tokens_total 178"""
    assert drafting(*read(page), peak_running=1)[1:3] == (pytest.approx(2.78), 2)


def test_sglangs_queues_under_disaggregation_are_waiting_requests():
    names = ["queue", "decode_prealloc_queue", "decode_transfer_queue", "prefill_bootstrap_queue"]
    page = "\n".join(
        f'sglang:num_{name}_reqs{{tp_rank="{tp}"}} {2**n}' for n, name in enumerate(names) for tp in (0, 1)
    )
    assert read(page)[1]["waiting"] == 15


def test_atoms_offload_hits_are_not_added_twice():
    page = "atom:prefix_cache_cached_tokens_total 70\natom:lmcache_loaded_tokens_total 30"
    counters = read_counters(*read(page))
    assert (counters["gpu_hits"], hit_tokens("atom", None, counters)) == (40, 70)
