"""`loadgen predict` against runs on real vLLM that it has not seen."""

import pytest

from tests.live.common import TOKENIZER, expect, predict, replay
from tests.live.real_engine import MAX_CONTEXT, SMALL, Case
from tests.live.routers import router

HOST_GB = 0.025
FEW = ("--conc", 6, "--requests", 90)
MANY = ("--conc", 16, "--requests", 400)  # with few, luck alone moves the hit by up to 10 points


@pytest.mark.vllm
@pytest.mark.routers
def test_the_hit_is_predicted_with_a_small_host_tier_and_behind_a_router(tmp_path, traces):
    """The fit is to one roomy worker."""
    load = ["--traces", traces, "--max-context-length", MAX_CONTEXT, "--speedup", 1000, "--warmup", 0]
    load += ["--grace", 600, "--apply-chat-template", "--tokenizer", TOKENIZER]
    serve = Case("vllm", tmp_path).serve

    def hold(name: str, url: str, *what_ifs: str) -> None:
        server = replay(tmp_path / name, url, *load, *MANY, "--flush-cache")["servers"][0]
        prediction = predict(tmp_path / "fitted", tmp_path / f"{name}-predicted", "--like", tmp_path / name, *what_ifs)
        hit = prediction["points"][0]["figures"]["cache_hit"]
        sizes = f"{server['gpu_kv_tokens']} tokens, and {server['host_kv_tokens']} on the host"
        expect(
            abs(hit["error"]) <= 0.03, f"{name} ({sizes}): {hit['value']:.1%} predicted, {hit['measured']:.1%} measured"
        )

    with serve() as engine:
        replay(tmp_path / "fitted", engine.url, *load, *FEW)
    with serve("--kv-offloading-size", HOST_GB, kv_tokens=3 * SMALL) as engine:
        hold("host tier", engine.url)
    with serve(kv_tokens=5 * SMALL) as one, serve(kv_tokens=5 * SMALL) as two:
        for policy in ("round_robin", "consistent_hash"):
            with router("vllm", policy, [one.url, two.url]) as url:
                hold(policy, url, "--router", policy)
