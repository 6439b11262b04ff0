#!/usr/bin/env python3
"""Discovery, scraping and the blame for cache misses, behind real routers.

check_routers.py                 needs `pip install sglang-router vllm-router`
check_routers.py --dynamo PYTHON a Python with ai-dynamo; run it in a network namespace that has only lo,
                                 since Dynamo opens ports on every interface
"""

import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

from common import TOKENIZER, Json, expect, failures, free_port, replay, server, simulator, small_traces

PINNING = {"sglang": "manual", "vllm": "consistent_hash"}


def router(kind: str, policy: str, workers: list[str]) -> contextlib.AbstractContextManager[str]:
    own = ("--host", "127.0.0.1", "--port", "{port}", "--prometheus-host", "127.0.0.1")
    command = (sys.executable, "-m", f"{kind}_router.launch_router", *own, "--prometheus-port", free_port())
    return server(*command, "--policy", policy, "--worker-urls", *workers, ready="/readiness")


def agreement(name: str, summary: Json, workers: int) -> None:
    engines = summary["engines"]
    scraped = sum(worker["samples"] > 1 for worker in engines["workers"])
    expect(
        scraped == workers and engines["cross_check"] and not summary["requests"]["failed"],
        f"{name}: {scraped} pages scraped, no failure",
    )
    for counter, check in engines["cross_check"].items():
        counts = f"{check['engines']:,.0f} against the client's {check['client']:,.0f}"
        expect(check["verdict"] == "agree", f"{name}: {counter} {counts}")


def blame(out: Path, traces: Path) -> None:
    load = ("--traces", traces, "--conc", 7, "--warmup", 2, "--requests", 300, "--speedup", 10)
    for kind, pinning in PINNING.items():
        for policy, cache, cause in (
            ("round_robin", "8m", "routing"),
            (pinning, "8m", "none"),
            (pinning, "30k", "eviction"),
        ):
            flags = ("--dialect", kind, "--cache-tokens", cache)
            with simulator(*flags) as one, simulator(*flags) as two, router(kind, policy, [one, two]) as url:
                name = f"{kind}-router, {policy}, cache {cache}"
                agreement(name, summary := replay(out / name, url, *load), 2)
                lost = {key: value for key, value in summary["cache"]["lost_tokens"].items() if value}
                expect(
                    summary["limited_by"]["code"] == cause,
                    f"{name}: limited by {summary['limited_by']['code']}; {lost}",
                )


def restart(out: Path) -> None:
    """The second worker is killed between two sessions, so that the totals can be exact."""
    port, done = free_port(), threading.Event()

    def second_worker() -> None:
        with simulator(port=port):
            while not (out / "restart/shards").exists():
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
            summary = replay(out / "restart", url, *load)
            done.set()
    thread.join()
    found = [(len(worker["gaps"]), worker["restarts"]) for worker in summary["engines"]["workers"]]
    expect(sorted(found) == [(0, 0), (1, 1)], f"a killed worker: gaps and restarts {found}")
    agreement("a killed worker", summary, 2)


def dynamo(python: str, out: Path, traces: Path) -> None:
    from huggingface_hub import snapshot_download

    model = snapshot_download(TOKENIZER, allow_patterns=["*.json"], local_files_only=True)
    hosts = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")
    env = (
        os.environ
        | dict.fromkeys(hosts, "127.0.0.1")
        | {"DYN_DISCOVERY_BACKEND": "file", "DYN_FILE_KV": str(out / "kv")}
    )
    mocker = (python, "-m", "dynamo.mocker", "--model-path", model, "--model-name", "smol", "--max-model-len", 32768)
    frontend = (python, "-m", "dynamo.frontend", "--http-host", "127.0.0.1", "--http-port", "{port}")
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(
            server(*frontend, "--router-mode", "kv", "--router-session-affinity-ttl-secs", 600, env=env)
        )
        workers = [
            stack.enter_context(server(*mocker, port=port, ready="/metrics", env=env | {"DYN_SYSTEM_PORT": str(port)}))
            for port in (8401, 8402)
        ]
        load = (
            "--traces",
            traces,
            "--conc",
            4,
            "--warmup",
            1,
            "--requests",
            60,
            "--tokenizer",
            TOKENIZER,
            "--wait",
            60,
        )
        agreement("Dynamo's frontend alone", replay(out / "frontend", url, *load), 1)
        agreement("Dynamo with its mockers", replay(out / "mockers", url, *load, "--metrics", ",".join(workers)), 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sessions = small_traces(Path(folder, "traces"), max_context=20_000, output_tokens=12)
        if sys.argv[1:2] == ["--dynamo"]:
            dynamo(sys.argv[2], Path(folder), sessions)
        else:
            blame(Path(folder), sessions)
            restart(Path(folder))
    sys.exit(bool(failures))
