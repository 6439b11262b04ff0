"""Discovery, scraping and the blame for cache misses, behind real routers."""

import contextlib
import os
import threading
import time

import pytest
from huggingface_hub import snapshot_download

from tests.live.common import TOKENIZER, expect, free_port, replay, server, simulator, small_traces
from tests.live.installs import DYNAMO_PYTHON
from tests.live.routers import agreement, router

PINNING = {"sglang": "manual", "vllm": "consistent_hash"}


@pytest.fixture
def sessions(tmp_path):
    return small_traces(tmp_path / "traces", max_context=20_000, output_tokens=12)


@pytest.mark.routers
@pytest.mark.parametrize("kind", PINNING)
@pytest.mark.parametrize(
    ("pinned", "cache", "cause"), [(False, "8m", "routing"), (True, "8m", "none"), (True, "30k", "eviction")]
)
def test_misses_are_blamed_on_their_cause(tmp_path, sessions, kind, pinned, cache, cause):
    load = ("--traces", sessions, "--conc", 7, "--warmup", 2, "--requests", 300, "--speedup", 10)
    policy, flags = PINNING[kind] if pinned else "round_robin", ("--dialect", kind, "--cache-tokens", cache)
    with simulator(*flags) as one, simulator(*flags) as two, router(kind, policy, [one, two]) as url:
        summary = replay(tmp_path / "run", url, *load)
    name, found = f"{kind}-router, {policy}, cache {cache}", summary["limited_by"]["code"]
    agreement(name, summary, 2)
    lost = {key: value for key, value in summary["cache"]["lost_tokens"].items() if value}
    expect(found == cause, f"{name}: limited by {found}; {lost}")


@pytest.mark.routers
def test_a_restarted_worker_is_counted_exactly(tmp_path):
    """The second worker is killed between two sessions, so that the totals can be exact."""
    port, done = free_port(), threading.Event()

    def second_worker() -> None:
        with simulator(port=port):
            while not (tmp_path / "restart/shards").exists():
                time.sleep(0.05)
            time.sleep(3)
        time.sleep(1)
        with simulator(port=port):
            done.wait()

    (thread := threading.Thread(target=second_worker)).start()
    with simulator() as one:
        time.sleep(1)
        with router("vllm", "round_robin", [one, f"http://127.0.0.1:{port}"]) as url:
            load = ("--isl", 500, "--osl", 20, "--rate", 1, "--burst", 8, "--arrival", "even", "--duration", 18)
            summary = replay(tmp_path / "restart", url, *load)
            done.set()
    thread.join()
    found = [(len(worker["gaps"]), worker["restarts"]) for worker in summary["engines"]["workers"]]
    expect(sorted(found) == [(0, 0), (1, 1)], f"a killed worker: gaps and restarts {found}")
    agreement("a killed worker", summary, 2)


@pytest.mark.dynamo
def test_dynamo_is_scraped_at_its_frontend_and_its_workers(tmp_path, sessions):
    model = snapshot_download(TOKENIZER, allow_patterns=["*.json"], local_files_only=True)
    hosts = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")
    env = (
        os.environ
        | dict.fromkeys(hosts, "127.0.0.1")
        | {"DYN_DISCOVERY_BACKEND": "file", "DYN_FILE_KV": str(tmp_path / "kv")}
    )
    mocker = (
        DYNAMO_PYTHON,
        "-m",
        "dynamo.mocker",
        "--model-path",
        model,
        "--model-name",
        "smol",
        "--max-model-len",
        32768,
    )
    frontend = (DYNAMO_PYTHON, "-m", "dynamo.frontend", "--http-host", "127.0.0.1", "--http-port", "{port}")
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(
            server(*frontend, "--router-mode", "kv", "--router-session-affinity-ttl-secs", 600, env=env)
        )
        workers = [
            stack.enter_context(server(*mocker, port=port, ready="/metrics", env=env | {"DYN_SYSTEM_PORT": str(port)}))
            for port in (8401, 8402)
        ]
        load = ("--traces", sessions, "--conc", 4, "--warmup", 1, "--requests", 60, "--tokenizer", TOKENIZER)
        load += ("--wait", 60)
        agreement("Dynamo's frontend alone", replay(tmp_path / "frontend", url, *load), 1)
        agreement(
            "Dynamo with its mockers", replay(tmp_path / "mockers", url, *load, "--metrics", ",".join(workers)), 3
        )
