"""The server model, by arithmetic."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from loadgen.servermodel.estimate import EngineEstimate

from loadgen.servermodel.cache import PrefixCache, StackedCaches, chain_blocks
from loadgen.servermodel.engine import PREFILL_CHUNK_TOKENS, Engine, EngineConfig, EngineRequest
from loadgen.servermodel.routing import Router
from loadgen.servermodel.timing import StepCost

COST = StepCost(empty_step_s=0.01, prefill_rate=1000, per_request_s=0.001)


def add(engine, blocks, max_tokens=5, size=100):
    request = EngineRequest(chain_blocks(blocks, [size] * len(blocks)), max_tokens, lambda _: None)
    engine.add(request)
    return request


def step(engine):
    seconds = engine.begin_step()
    engine.end_step()
    return pytest.approx(seconds)


def test_a_step_costs_its_batch_and_the_prompt_tokens_that_were_not_cached():
    engine = Engine(EngineConfig(10_000, 8, COST))
    add(engine, [1, 2, 3])
    assert (step(engine), step(engine)) == (0.311, 0.011)
    second = add(engine, [1, 2, 4])
    assert (step(engine), second.cached) == (0.112, 200)


def test_a_long_prefill_takes_several_steps_and_delays_each_decode():
    engine = Engine(EngineConfig(10**6, 8, COST))
    short, long = add(engine, [1]), add(engine, [2, 3], size=PREFILL_CHUNK_TOKENS)
    assert [step(engine) for _ in range(3)] == [16.396, 16.396, 0.112]
    assert (short.generated, long.generated) == (3, 1)


@pytest.mark.parametrize(
    ("cache_tokens", "max_batch", "running"), [(10_000, 2, 2), (315, 8, 3), (314, 8, 2), (1, 8, 1)]
)
def test_requests_wait_for_the_batch_limit_and_for_kv_room(cache_tokens, max_batch, running):
    engine = Engine(EngineConfig(cache_tokens, max_batch, COST))
    for block in range(4):
        add(engine, [block])
    step(engine)
    assert (len(engine.running), len(engine.waiting)) == (running, 4 - running)


def test_speculation_reaches_its_acceptance_length_and_never_passes_max_tokens():
    engine = Engine(EngineConfig(10**6, 8, COST, acceptance_length=2.5))
    request = add(engine, [1], max_tokens=5000)
    while not engine.idle:
        step(engine)
    assert 1 + engine.counters.accepted / engine.counters.drafts == pytest.approx(2.5, abs=0.03)
    assert (request.generated, engine.held_tokens) == (5000, 0)


@given(st.lists(st.lists(st.integers(1, 3), max_size=6), max_size=25))
def test_stacked_caches_hit_exactly_as_one_cache_of_each_size_does(prompts):
    capacities, numbers = [1, 3, 5, 8, 13, 21, 1000], {}
    stacked, caches = StackedCaches(capacities), [PrefixCache(capacity) for capacity in capacities]
    for blocks in prompts:
        prompt = chain_blocks(blocks, blocks, uncached_tokens=1)  # a block's id is also its size
        numbered = np.array([numbers.setdefault(key, len(numbers)) for key in prompt.keys], np.int64)
        hits = stacked.use(numbered, np.array(prompt.sizes, np.int64), len(blocks))
        assert hits.tolist() == [cache.hit_tokens(prompt) for cache in caches]
        for cache in caches:
            cache.store(prompt)


def test_the_estimate_prefills_in_order_and_waits_for_room():
    engine = EngineEstimate(2000, StepCost(empty_step_s=1, prefill_rate=1000))
    assert [engine.add(0, 1000, cached, 10) for cached in (0, 500, 0)] == [(1, 11), (1.5, 11.5), (12, 22)]


def test_round_robin_ignores_keys_and_hashing_needs_them():
    for router, key in (Router("round_robin", 3), "a"), (Router("consistent_hash", 3), None):
        assert [router.choose(key) for _ in range(4)] == [0, 1, 2, 0]


def test_hashing_spreads_keys_and_moves_them_only_to_a_new_worker():
    three, four = ([Router("consistent_hash", n).choose(f"s{key}") for key in range(600)] for n in (3, 4))
    assert min(Counter(four).values()) > 120 and len(set(four)) == 4
    assert all(after in (before, 3) for before, after in zip(three, four, strict=True))
