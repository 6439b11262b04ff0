"""Asking the engines behind a frontend what they are."""

import asyncio
import contextlib
from dataclasses import replace

from loadgen.client.pages import Fetcher
from loadgen.engines import discovery
from loadgen.engines.discovery import Worker
from loadgen.engines.identity import Server, describe
from loadgen.errors import RunError
from loadgen.plan import Plan

TIMEOUT_S = 2.0  # an engine that is slower to answer stays undescribed, rather than delay the start


async def describe_servers(plan: Plan, url: str, named: list[Worker]) -> list[Server]:
    with contextlib.closing(Fetcher(replace(plan, url=url), TIMEOUT_S)) as fetch:
        workers, _ = await discovery.find_workers(fetch, url, named)
        return await asyncio.gather(*(describe(fetch, worker, not plan.no_metrics) for worker in workers))


def ranks_to_pin(servers: list[Server]) -> int:
    """For `--affinity rank`: as many as every engine has."""
    counts = [server["ranks"] for server in servers if server["ranks"] and server["role"] != "frontend"]
    if not counts:
        cause = "the server shows no data-parallel ranks in its metrics or at /server_info"
        raise RunError("preflight", f"--affinity rank: {cause}")
    return min(counts)
