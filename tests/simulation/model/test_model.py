"""The server model, by arithmetic."""

import math
from collections import Counter, OrderedDict
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.base.clock import Timeline
from loadgen.simulation.model.cache import PrefixCache, chain_blocks
from loadgen.simulation.model.engine import PREFILL_CHUNK_TOKENS, Engine, EngineConfig
from loadgen.simulation.model.frontend import Frontend
from loadgen.simulation.model.request import EngineRequest
from loadgen.simulation.model.routing import Router
from loadgen.simulation.model.timing import StepCost
from loadgen.simulation.server.settings import Settings

COST = StepCost(empty_step_s=0.01, prefill_rate=1000, per_request_s=0.001)
SERVER = Settings(step_time=0.01, sequence_time=0, prefill_rate=1000)
CLOCKS = {}


def add(engine, blocks, max_tokens=5, size=100):
    request = EngineRequest(chain_blocks(blocks, [size] * len(blocks)), max_tokens, lambda _: None)
    engine.add(request)
    return request


def step(engine):
    now_ns = CLOCKS.get(engine, 0)
    CLOCKS[engine] = now_ns + engine.begin_step(now_ns)
    engine.end_step(CLOCKS[engine])
    return pytest.approx((CLOCKS[engine] - now_ns) / 1e9)


def served(settings, *requests):
    """Each request is (milliseconds, blocks of 100 tokens, reply). Gives their routes, and the engines."""
    now_ns, routes = 0, []
    timeline = Timeline(lambda: now_ns)
    deployment = settings.make_deployment(timeline)

    def send(blocks, reply, _):
        routes.append(deployment.route(EngineRequest(chain_blocks(blocks, [100] * len(blocks)), reply), str(blocks[0])))
        deployment.submit(routes[-1])

    for sent_ms, blocks, reply in requests:
        timeline.at(sent_ms * 10**6 + 1, partial(send, blocks, reply))
    while (due_ns := timeline.next_due_ns()) is not None:
        now_ns = due_ns
        timeline.fire()
    return routes, [worker.engine for worker in deployment.workers]


def ttft_ms(route):
    return round((route.request.first_token_ns - route.prefill.sent_ns) / 1e6)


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
    ("cache_tokens", "max_batch", "running"), [(10_000, 2, 2), (303, 8, 3), (302, 8, 2), (1, 8, 1)]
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
    assert (request.generated, engine.cache.held_tokens) == (5000, 0)


def test_a_running_request_keeps_its_blocks_and_an_ended_one_loses_its_tail_first():
    cache, prompts = PrefixCache(402), [chain_blocks([n, n], [100, 100], 1) for n in range(3)]
    cache.pin(prompts[0])
    cache.store(prompts[1])
    cache.store(chain_blocks([9], [100]))
    assert [cache.look_up(prompt)[0] for prompt in prompts] == [200, 100, 0]


def test_context_costs_prefill_and_decode():
    engine = Engine(EngineConfig(10**6, 8, StepCost(0, math.inf, kv_read_rate=1000, attention_rate=10**4)))
    add(engine, [1, 2])
    assert (step(engine), step(engine), step(engine)) == (200 * 100 / 10**4, 0.201, 0.202)


def test_a_host_tier_gives_back_what_the_gpu_lost_and_stalls_no_decode():
    server = replace(SERVER, cache_tokens=450, host_tokens=1000, host_rate=2000)
    routes, _ = served(server, (0, [1, 2, 3], 1), (1000, [4, 5, 6, 7], 1), (2000, [8], 40), (2200, [1, 2, 3], 1))
    assert (routes[3].request.from_host, ttft_ms(routes[3])) == (200, 100 + 110)
    assert routes[2].request.longest_gap_ns == 110 * 10**6


def test_the_cap_on_a_long_prefill_shortens_the_gaps_and_lets_a_short_prompt_pass():
    requests = (0, [1], 200), (200, list(range(2, 12)), 1), (205, [12], 1)
    plain, capped = (served(replace(SERVER, long_prefill_tokens=cap), *requests)[0] for cap in (0, 100))
    assert [routes[0].request.longest_gap_ns // 10**6 for routes in (plain, capped)] == [1010, 210]
    assert [[ttft_ms(route) for route in routes[1:]] for routes in (plain, capped)] == [[1010, 1115], [1200, 315]]


def test_the_newest_request_is_preempted_when_replies_fill_the_cache_and_computes_again_what_it_lost():
    (first, second), [engine] = served(replace(SERVER, cache_tokens=260), (0, [1], 100), (0, [2], 100))
    assert (engine.counters.preemptions, first.request.longest_gap_ns, second.request.cached) == (1, 10**7, 0)
    assert second.request.longest_gap_ns == (70 * 10 + 10 + 100 + 30) * 10**6
    assert (engine.counters.gaps.total(), engine.cache.held_tokens) == (198, 0)


@pytest.mark.parametrize(("cap", "preempts"), [(0, False), (100, True)])
def test_capped_prompts_that_each_fit_are_let_in_together_and_then_preempted(cap, preempts):
    server = replace(SERVER, cache_tokens=1000, long_prefill_tokens=cap)
    routes, [engine] = served(server, (0, list(range(7)), 2), (0, list(range(10, 17)), 2))
    assert bool(engine.counters.preemptions) == preempts and all(route.request.finished for route in routes)


def test_a_prefix_that_running_requests_share_takes_room_once():
    engine = Engine(EngineConfig(450, 8, COST))
    for block in range(4):
        add(engine, [9, block])
    step(engine)
    assert (len(engine.running), engine.cache.held_tokens) == (3, 403)


def test_a_decode_worker_fetches_what_it_lacks_and_no_prefill_stalls_it():
    server = replace(SERVER, workers=2, prefill_workers=1, transfer_rate=2000, frontend_time=0.02, launch_time=0.05)
    routes, (prefill, decode) = served(server, (0, [1, 2], 200), (1001, [1, 2, 3, 4, 5], 2))
    assert [route.request.transferred for route in routes] == [199, 299] and routes[1].prefill.cached == 200
    assert ttft_ms(routes[0]) == round(20 + 210 + 20 + 99.5 + 10) and routes[0].request.longest_gap_ns == 10**7
    assert (prefill.counters.generated, decode.counters.generated) == (2, 202)


def test_a_prefill_worker_holds_kv_until_it_has_been_fetched():
    server = replace(SERVER, workers=2, prefill_workers=1, transfer_rate=100, cache_tokens=350)
    (first, second), _ = served(server, (0, [1, 2], 1), (0, [3, 4], 1))
    assert second.prefill.scheduled_ns == first.request.scheduled_ns == 1 + (210 + 1990) * 10**6


@given(st.lists(st.tuples(st.lists(st.integers(0, 2), min_size=1, max_size=6), st.integers(0, 3)), max_size=40))
def test_the_tree_holds_what_a_plain_list_of_blocks_would(requests):
    cache, free, users, running = PrefixCache(120), OrderedDict(), Counter(), []
    for blocks, most_running in requests:
        prompt = chain_blocks(blocks, [10] * len(blocks), 1)
        found, pinned = (10 * sum(key in among for key in prompt.keys) for among in (free | users, users))
        assert cache.look_up(prompt) == (found, pinned)
        cache.pin(prompt)
        running.append(prompt)
        users.update(prompt.keys)
        free = OrderedDict((key, None) for key in free if key not in users)
        while free and 10 * (len(free) + len(users)) + len(running) > 120:
            free.popitem(last=False)
        while len(running) > most_running:
            cache.release(ended := running.pop(0))
            users -= Counter(ended.keys)
            free.update((key, None) for key in reversed(ended.keys) if key not in users)
            while free and 10 * (len(free) + len(users)) + len(running) > 120:
                free.popitem(last=False)
        assert cache.held_tokens == 10 * len(users) + len(running)


def test_a_frontend_takes_as_many_prompts_at_once_as_it_has_threads():
    frontend = Frontend(0.5, 100, threads=2)
    assert [frontend.ready_ns(0, 100) / 1e9 for _ in range(3)] == [1.5, 1.5, 2.5]


@pytest.mark.parametrize("changes", [{}, {"host_tokens": 5000}, {"workers": 2, "prefill_workers": 1}])
@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(1, 5), st.integers(1, 200)), min_size=1, max_size=8))
def test_jumps_give_the_times_of_single_steps(changes, requests):
    limits = {"cache_tokens": 800, "max_batch": 3, "chunk_tokens": 300, "long_prefill_tokens": 200}
    server = replace(SERVER, sequence_time=0.001, host_rate=3000, transfer_rate=3000, **limits, **changes)

    def times(most_steps):
        with mock.patch("loadgen.simulation.model.engine.MOST_STEPS_ALIKE", most_steps):
            routes, engines = served(server, *((ms, [size] * size, reply) for ms, size, reply in requests))
        assert all(route.request.finished for route in routes) and not any(each.cache.held_tokens for each in engines)
        return [(r.request.first_token_ns, r.request.last_token_ns, r.request.longest_gap_ns) for r in routes]

    assert times(256) == times(1)


def router(policy, workers, loads=None):
    return Router(policy, range(workers), (loads or [0] * workers).__getitem__)


def test_round_robin_ignores_keys_and_hashing_needs_them():
    for each, key in (router("round_robin", 3), "a"), (router("consistent_hash", 3), None):
        assert [each.choose(key) for _ in range(4)] == [0, 1, 2, 0]


def test_hashing_spreads_keys_and_moves_them_only_to_a_new_worker():
    three, four = ([router("consistent_hash", n).choose(f"s{key}") for key in range(600)] for n in (3, 4))
    assert min(Counter(four).values()) > 120 and len(set(four)) == 4
    assert all(after in (before, 3) for before, after in zip(three, four, strict=True))


def test_a_new_key_goes_to_the_least_loaded_worker_and_stays():
    sticky = router("sticky_least_loaded", 3, loads := [2, 0, 1])
    assert sticky.choose("a") == 1
    loads[1] = 9
    assert (sticky.choose("a"), sticky.choose("b")) == (1, 2)
