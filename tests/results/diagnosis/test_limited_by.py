"""Each part of TTFT as the cause, in each engine's names, and the remedy that its evidence allows."""

import json
import shlex

import pytest

from loadgen import load_run
from loadgen.plan.command import ServerCommand
from loadgen.results.diagnosis.knobs import changed
from tests.results.diagnosis.deployments import Each, atom, dynamo, sglang, steady, summary_of, trtllm, vllm

DEFERRED = 'num_requests_waiting_by_reason{reason="deferred"}'
NIXL, MOVED = "nixl_xfer_time_seconds", "component_router_kv_transfer_estimated_latency_seconds"
PREFILL = vllm(prefill=0.2, output=1)
SGLANG_STAGES = {"prefill_forward": 0.2, "prefill_transfer_kv_cache": 0.05}


def pair(prefill, decode):
    return {"prefill=p": prefill, "decode=d": decode}


def sglang_pair(bootstrap, kv=0.1, more=None):
    decode = sglang(0.26 + bootstrap, kv=kv, more=more, decode_bootstrap=bootstrap, decode_transferred=0.25)
    return pair(sglang(prefill_bootstrap=bootstrap, **SGLANG_STAGES), decode)


CASES = {
    # The client's TTFT, the workers, the first cause, and parts of the split.
    "NIXL": (
        1.25,
        pair(PREFILL, vllm(queue=1, waiting=5, more={NIXL: Each(0.8), DEFERRED: 5})),
        "transfer",
        {
            "transfer": 1,
            "decode_queue": 0,
            "prefill": 0.2,
            "decode_frontend": 0.01,
            "first_step": 0.02,
            "outside": 0.01,
        },
    ),
    "NIXL on four ranks": (
        1.25,
        pair(PREFILL, vllm(queue=1, waiting=5, more={NIXL: Each(0.2, times=4), DEFERRED: 1})),
        "decode_queue",
        {"transfer": 0.2, "decode_queue": 0.8},
    ),
    "KV that has come and has no room": (
        1.25,
        pair(PREFILL, vllm(queue=1, waiting=5, kv=0.99, more={NIXL: Each(0.1), DEFERRED: 5})),
        "decode_queue",
        {"transfer": 0.1, "decode_queue": 0.9},
    ),
    "a connector with no histogram": (
        1.25,
        pair(PREFILL, vllm(queue=1, waiting=5, more={DEFERRED: 4})),
        "transfer",
        {"transfer": 0.8, "decode_queue": 0.2},
    ),
    "both workers at once": (
        1.04,
        pair(vllm(prefill=0.89, output=1), vllm(queue=1, waiting=5, more={DEFERRED: 5})),
        "prefill",
        {"prefill": 0.89, "transfer": 0.1},
    ),
    "a decode worker that prefills": (1.24, pair(PREFILL, vllm(prefill=1)), "first_step", {"first_step": 1}),
    "a queue before prefill": (1.24, pair(vllm(queue=1, waiting=5, output=1), vllm()), "queueing", {"queue": 1}),
    "no decode worker scraped": (1.25, {"prefill=p": PREFILL}, "unknown", {"unplaced": 1.04, "outside": None}),
    "SGLang's decode has no room": (
        1.27,
        sglang_pair(1, kv=0.97, more={"num_decode_prealloc_queue_reqs": 5}),
        "decode_queue",
        {"decode_queue": 1, "transfer": 0.05, "queue": 0, "frontend": 0.01},
    ),
    "SGLang's handshake": (
        1.27,
        sglang_pair(1, more={"kv_transfer_bootstrap_ms": Each(900)}),
        "transfer",
        {"decode_queue": 0.1, "transfer": 0.95},
    ),
    "no SGLang prefill worker scraped": (
        1,
        {"decode=d": sglang(1, decode_bootstrap=0.1, decode_transferred=0.9)},
        "unknown",
        {"unplaced": 0.9, "frontend": None},
    ),
    "TensorRT-LLM under Dynamo": (
        1.25,
        {"frontend=f": dynamo(1.24), "prefill=p": trtllm(prefill=0.2)}
        | {"d": trtllm(queue=1, more={"kv_transfer_latency_seconds": Each(0.9)})},
        "transfer",
        {"transfer": 0.9, "decode_queue": 0.1, "unplaced": 0.01},
    ),
    "TensorRT-LLM's full decode": (
        1.25,
        pair(trtllm(prefill=0.2), trtllm(queue=1, waiting=5, running=8, more={"max_batch_size_static": 8})),
        "decode_queue",
        {"decode_queue": 1, "transfer": 0},
    ),
    "ATOM": (
        1.25,
        pair(atom(prefill=0.2), atom(queue=1, waiting_kv=5, more={"pd_kv_transfer_seconds": Each(0.98)})),
        "transfer",
        {"transfer": 1, "prefill": 0.2},
    ),
    "an older ATOM": (
        1.25,
        pair({"atom:requests_waiting": 0}, {"atom:requests_waiting": 5, "atom:requests_parked_kv_load": 5}),
        "transfer",
        None,
    ),
    "Dynamo's queue, for two workers a request": (
        1.25,
        {"frontend=f": dynamo(1.25, {"router_overhead_scheduling_ms": Each(500, times=2)})} | pair(PREFILL, vllm()),
        "router",
        {"router": 1},
    ),
    "Dynamo's queue, by its length": (
        1.25,
        {"f": dynamo(1.25, {"frontend_router_queue_pending_requests": 5})},
        "router",
        {"router": 1, "frontend": 0.01, "unplaced": 0.24},
    ),
    "Dynamo's frontend alone": (
        1.25,
        {"f": dynamo(1.25, {MOVED + '{dynamo_component="prefill"}': Each(1)})},
        "transfer",
        {"transfer": 1, "unplaced": 0.24},
    ),
    "the vLLM router's queue": (
        1.04,
        {"r": {"vllm_router_agent_aware_queue_wait_seconds": Each(2, times=0.5)}, "w": vllm()},
        "router",
        {"router": 1, "outside": 0.01},
    ),
    "a slow router": (0.53, {"w": vllm()}, "network", {"outside": 0.5}),
    "one of two workers scraped": (0.53, {"w": {"vllm:time_to_first_token_seconds": Each(0.03, 0.5)}}, "unknown", {}),
    "a full KV cache": (1.03, {"w": vllm(queue=1, waiting=5, kv=0.95)}, "kv_full", {"queue": 1}),
    "no room for one more prompt": (
        1.03,
        {"w": vllm(queue=1, waiting=5, kv=0.7, kv_cache_size_tokens=2900)},
        "kv_full",
        {},
    ),
    "TensorRT-LLM's full cache": (1.03, {"w": trtllm(queue=1, waiting=5, kv=0.95)}, "kv_full", {}),
    "preemptions": (0.03, {"w": vllm(more={"num_preemptions_total": 0.2})}, "kv_full", {}),
    "a slow host tier": (1.03, {"w": vllm(queue=1, waiting=5, more={DEFERRED: 5})}, "transfer", {}),
    "llama.cpp's slots": (1.1, {"w": {"llamacpp:requests_deferred": 5}}, "queueing", None),
    "an engine that times nothing": (1.1, {"w": {"llamacpp:requests_deferred": 0}}, "unknown", None),
    "five parts of a fifth": (
        1.01,
        pair(vllm(frontend=0.2, queue=0.2, prefill=0.21, output=1), vllm(0, 0.2, 0)),
        "prefill",
        {"outside": 0.2},
    ),
    "a quick server": (0.04, {"w": vllm()}, "none", {"unplaced": None}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_parts_add_up_and_the_largest_is_named_first(tmp_path, name):
    ttft_s, workers, code, parts = CASES[name]
    summary = summary_of(tmp_path, steady(ttft_s), workers)
    split, limit = summary["ttft_split_s"], summary["limited_by"]
    assert limit["code"] == code and bool(limit["remedy"]) == (code != "none"), (limit, split)
    if parts is None:
        assert split is None
    else:
        assert {part: split[part] for part in parts} == pytest.approx(parts, abs=0.002)
        assert sum(filter(None, split.values())) == pytest.approx(ttft_s)


def test_a_wait_for_a_place_under_a_rate_is_not_the_network(tmp_path):
    summary = summary_of(tmp_path, steady(0.04, late=1), {"w": vllm()}, rate=5)
    assert (summary["ttft_split_s"]["backlog"], summary["ttft_split_s"]["outside"]) == pytest.approx((1, 0.01))
    assert "network" not in [cause["code"] for cause in (summary["limited_by"], *summary["limited_by"]["others"])]


def varying(t):
    return 2 + t % 3


QUEUE = {"queue": 1, "waiting": 5}
SERVE = "vllm serve m --port {port}"


@pytest.mark.parametrize(
    ("worker", "flags", "remedy", "b_flags"),
    [
        (vllm(**QUEUE, running=2), "--max_num_seqs=2 -O3", "from 2 to 8", "-O3 --max-num-seqs 8"),
        (vllm(**QUEUE, running=varying), "", "add a worker", None),
        (vllm(**QUEUE, running=2, prefill=0.5), "", "add a worker", None),
        (vllm(**QUEUE, kv=1, num_gpu_blocks_override=50), "", "to 400", "--num-gpu-blocks-override 400"),
        (vllm(**QUEUE, kv=1, gpu_memory_utilization=0.7), "", "0.7 to 0.8", "--gpu-memory-utilization 0.8"),
        (vllm(**QUEUE, kv=1, cache_dtype="auto"), "", "accuracy", "--kv-cache-dtype fp8_e4m3"),
        (vllm(**QUEUE, kv=1, cache_dtype="fp8", gpu_memory_utilization=0.95), "", "or add a worker", None),
        (vllm(prefill=1), "--max-num-batched-tokens 256", "to 8192", "--max-num-batched-tokens 8192"),
        (vllm(prefill=1), "--max-num-batched-tokens 8192", "more GPUs", None),
        (vllm(frontend=1), "--api-server-count 4", "from 4 to 8", "--api-server-count 8"),
        (vllm(frontend=1), "--api-server-count 32", "faster cores", None),
    ],
)
def test_a_remedy_follows_the_settings_and_comes_as_an_ab(tmp_path, worker, flags, remedy, b_flags):
    ttft_s = worker["vllm:time_to_first_token_seconds"].value
    summary_of(run := tmp_path / "a run", steady(ttft_s), {"front": worker})
    limit = started_by(run, f"KEY='a b' {SERVE} {flags}")["limited_by"]
    assert remedy in limit["remedy"]
    if b_flags is None:
        assert limit["ab_command"] is None
    else:
        sides = [f"KEY='a b' {SERVE} {each}".strip() for each in (flags, b_flags)]
        assert shlex.split(limit["ab_command"]) == ["loadgen", "ab", *sides, "--config", str(run)]


def started_by(run, command):
    about = json.loads((run / "run.json").read_text())
    about["plan"]["serve"] = command
    (run / "run.json").write_text(json.dumps(about))
    return load_run(run).summary


def test_a_routers_command_is_given_no_flag_of_its_workers(tmp_path):
    summary_of(tmp_path, steady(1.03), {"worker": vllm(**QUEUE, running=2)})
    limit = started_by(tmp_path, "router --port {port}")["limited_by"]
    assert "--max-num-seqs" in limit["remedy"] and limit["ab_command"] is None


def test_a_flag_cannot_reach_a_command_within_a_word():
    assert changed(ServerCommand.parse(f"sh -c '{SERVE}'"), {"--max-num-seqs": "8"}) is None
    switched = changed(ServerCommand.parse(f"{SERVE} --no-x -v"), {"--no-x": False, "--x": True})
    assert str(switched) == f"{SERVE} -v --x"


@pytest.mark.parametrize(
    ("worker", "remedy"),
    [
        (vllm(prefill=0.3), "add a host tier with --kv-offloading-size"),
        (vllm(prefill=0.3, kv_offloading_size=40.0), "raise --kv-offloading-size from 40 to 80"),
        (vllm(prefill=0.3, more={"external_prefix_cache_hits_total": 9}), "make the host tier larger"),
    ],
)
def test_a_host_tier_that_is_there_is_not_advised(tmp_path, worker, remedy):
    blocks = dict.fromkeys(("hit_blocks", "total_blocks", "framed_blocks", "reusable_blocks"), 15)
    small = {name.replace("100000", "2000"): value for name, value in worker.items()}
    limit = summary_of(tmp_path, steady(0.31, cached_tokens=0, block_size=64, **blocks), {"w": small})["limited_by"]
    assert limit["code"] == "eviction" and limit["remedy"].startswith(remedy)


@pytest.mark.parametrize("speculates", [False, True])
def test_speculation_is_advised_only_where_there_is_none(tmp_path, speculates):
    drafts = {"spec_decode_num_drafts_total": 10, "spec_decode_num_accepted_tokens_total": 10} if speculates else None
    limit = summary_of(tmp_path, steady(0.03, itl=0.1), {"w": vllm(more=drafts)})["limited_by"]
    assert limit["code"] == "decode" and ("speculative" in limit["remedy"]) != speculates


@pytest.mark.parametrize(
    ("series", "samples"),
    [
        ({"sglang:realtime_spec_verify_calls_total": 5, 'sglang:realtime_tokens_total{mode="decode"}': 15}, 15),
        ({"atom:mtp_decode_steps_total": 5, "atom:mtp_accepted_tokens_total": 10}, 15),
        ({"vllm:spec_decode_num_drafts_total": 5, "vllm:spec_decode_num_accepted_tokens_total": 10}, 5),
    ],
)
def test_a_step_of_three_tokens_takes_as_long_in_every_engine(tmp_path, series, samples):
    histogram = {f"{next(iter(series)).partition(':')[0]}:inter_token_latency_seconds": Each(0.15 / samples, samples)}
    summary = summary_of(tmp_path, steady(0.03), {"w": series | histogram})
    assert [summary["engines"]["workers"][0]["step_s"], summary["step_time"][0]["step_s"]] == pytest.approx([0.03] * 2)
