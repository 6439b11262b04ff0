"""The server model, by arithmetic."""

import math
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.base.clock import Timeline
from loadgen.simulation.model.cache import PrefixCache, Prompt, chain_blocks
from loadgen.simulation.model.engine import PREFILL_CHUNK_TOKENS, Engine, EngineConfig, EngineRequest
from loadgen.simulation.model.frontend import Frontend
from loadgen.simulation.model.routing import Router
from loadgen.simulation.model.timing import StepCost
from loadgen.simulation.model.worker import VirtualWorker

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


def test_a_running_request_keeps_its_blocks_and_an_ended_one_loses_its_tail_first():
    cache, prompts = PrefixCache(400), [chain_blocks([n, n], [100, 100], 1) for n in range(3)]
    cache.pin(prompts[0])
    cache.store(prompts[1])
    cache.store(chain_blocks([9], [100]))
    assert [cache.hit_tokens(prompt) for prompt in prompts] == [200, 100, 0]


def test_context_costs_prefill_and_decode():
    engine = Engine(EngineConfig(10**6, 8, StepCost(0, math.inf, kv_read_rate=1000, attention_rate=10**4)))
    add(engine, [1, 2])
    assert (step(engine), step(engine), step(engine)) == (200 * 100 / 10**4, 0.201, 0.202)


def test_a_host_tier_gives_back_what_the_gpu_lost_at_its_own_speed():
    engine = Engine(EngineConfig(210, 8, StepCost(0, 1000, host_rate=10**4), host_tokens=1000))
    seconds = []
    for blocks in [1, 2], [3, 4], [1, 2]:
        request = add(engine, blocks, max_tokens=1)
        seconds.append(step(engine))
    assert (request.cached, seconds) == (100, [0.2, 0.2, 0.1 + 0.01])


def test_a_frontend_takes_as_many_prompts_at_once_as_it_has_threads():
    frontend = Frontend(0.5, 100, threads=2)
    assert [frontend.ready_s(0, 100) for _ in range(3)] == [1.5, 1.5, 2.5]


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(1, 900), st.integers(1, 60)), min_size=1, max_size=8))
def test_jumps_give_the_times_of_single_steps(requests):
    def ends(most_steps):
        now_ns, ended = 0, {}
        timeline = Timeline(lambda: now_ns)
        worker = VirtualWorker(
            Frontend(0, math.inf, 1), Engine(EngineConfig(1500, 3, COST, chunk_tokens=500)), timeline
        )
        for number, (sent_ms, tokens, reply) in enumerate(requests):
            request = EngineRequest(Prompt([], [], tokens), reply, lambda _, n=number: ended.update({n: now_ns}))
            timeline.at(sent_ms * 10**6 + 1, lambda _, request=request: worker.submit(request))
        with mock.patch("loadgen.simulation.model.engine.MOST_STEPS_ALIKE", most_steps):
            while (now_ns := timeline.next_due_ns()) is not None:
                timeline.fire()
        return ended

    assert ends(256) == ends(1)


def test_round_robin_ignores_keys_and_hashing_needs_them():
    for router, key in (Router("round_robin", 3), "a"), (Router("consistent_hash", 3), None):
        assert [router.choose(key) for _ in range(4)] == [0, 1, 2, 0]


def test_hashing_spreads_keys_and_moves_them_only_to_a_new_worker():
    three, four = ([Router("consistent_hash", n).choose(f"s{key}") for key in range(600)] for n in (3, 4))
    assert min(Counter(four).values()) > 120 and len(set(four)) == 4
    assert all(after in (before, 3) for before, after in zip(three, four, strict=True))
