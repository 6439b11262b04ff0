"""Traces of awkward shapes, at any number of requests. Their size in bytes is in proportion to that number."""


def request(t, ids, api_time=0.5, model="m", tokens=None):
    tokens = 64 * len(ids) if tokens is None else tokens
    return {"t": t, "model": model, "in": tokens, "out": 100, "hash_ids": ids, "api_time": api_time}


def forks(n):
    return [request(i, [1, i + 2]) for i in range(n)]


def forks_at_once(n):
    return [request(0, [1, i + 2]) for i in range(n)]


def forks_backwards(n):
    return [request(n - i, [1, i + 2]) for i in range(n)]


def forks_of_a_long_prompt(n):
    return [request(0, list(range(1, n))), *(request(i, [1, n + i]) for i in range(1, n))]


def stale_forks(n):
    return [request(4000 * i, [1, i + 2, 0, 0]) for i in range(n)]


def unrelated_chains(n):
    return [request(i, [i + 1, 0]) for i in range(n)]


def equal_prompts_in_flight(n):
    return [request(i, [1, 2], api_time=n / 2) for i in range(n)]


def many_models(n):
    return [request(i, [1, 2], model=f"m{i}") for i in range(n)]


def long_preamble(n):
    return [request(0, list(range(10, n))), *(request(i, [1, 2]) for i in range(1, n))]


def subagents(n):
    def child(i):
        return {"t": i, "type": "subagent", "duration_ms": 1000 * (n - i), "requests": [request(i, [2, i + 3])]}

    return [child(i) if i % 2 else request(i, [1]) for i in range(n)]


def streams_in_step(n):
    return [request(t, [i + 1] * (t + 1)) for t in range(2) for i in range(n // 2)]


def staggered_streams(n):
    return [request(i, [i + 1], api_time=n / 4) for i in range(n)]


def long_chain(n):
    return [request(i, [1, 2, 3]) for i in range(n)]


def long_chain_of_partial_blocks(n):
    return [request(i, [1, 2], tokens=100) for i in range(n)]


def compactions(n):
    return [request(i, [1, *range(i - i % 10 + 2, i + 3)]) for i in range(n)]


def compactions_backwards(n):
    return [request(i, [1, *range(i - i % 10 + 2, i + 3)]) for i in reversed(range(n))]


def no_hashes(n):
    return [request(i, [], tokens=100) for i in range(n)]


SHAPES = (
    forks,
    forks_at_once,
    forks_backwards,
    forks_of_a_long_prompt,
    stale_forks,
    unrelated_chains,
    equal_prompts_in_flight,
    many_models,
    long_preamble,
    subagents,
    streams_in_step,
    staggered_streams,
    long_chain,
    long_chain_of_partial_blocks,
    compactions,
    compactions_backwards,
    no_hashes,
)
