"""Real routers: starting one, and holding the workers' counters behind it against the client's."""

import contextlib

from tests.live.common import Json, expect, free_port, server
from tests.live.installs import ROUTERS_PYTHON


def router(kind: str, policy: str, workers: list[str]) -> contextlib.AbstractContextManager[str]:
    own = ("--host", "127.0.0.1", "--port", "{port}", "--prometheus-host", "127.0.0.1")
    command = (ROUTERS_PYTHON, "-m", f"{kind}_router.launch_router", *own, "--prometheus-port", free_port())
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
