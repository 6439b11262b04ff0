"""Asking the engines behind a frontend what they are."""

import asyncio
import contextlib
from dataclasses import replace

from loadgen.base.errors import RunError
from loadgen.engines import discovery
from loadgen.engines.discovery import Worker
from loadgen.engines.identity import Server, describe
from loadgen.load.client.pages import Fetcher
from loadgen.plan.options import Plan

TIMEOUT_S = 2.0  # an engine that does not answer within this stays undescribed, rather than delay the start
SECOND_TIMEOUT_S = 15.0


async def describe_servers(plan: Plan, url: str, named: list[Worker]) -> list[Server]:
    plan = replace(plan, url=plan.url or url)
    with contextlib.closing(Fetcher(plan, TIMEOUT_S)) as fetch:
        workers, _ = await discovery.find_workers(fetch, url, named)
        return await asyncio.gather(*(_describe(plan, fetch, worker) for worker in workers))


async def _describe(plan: Plan, fetch: Fetcher, worker: Worker) -> Server:
    server = await describe(fetch.redacted, worker, not plan.no_metrics)
    if server["engine"] == "vllm" and server["model"] is None:  # its first /server_info takes several seconds
        with contextlib.closing(Fetcher(plan, SECOND_TIMEOUT_S)) as patient_fetch:
            return await describe(patient_fetch.redacted, worker, not plan.no_metrics)
    return server


def ranks_to_pin(servers: list[Server]) -> int:
    """For `--affinity rank`: as many as every engine has."""
    counts = [server["ranks"] for server in servers if server["ranks"] and server["role"] != "frontend"]
    if not counts:
        cause = "the server shows no data-parallel ranks in its metrics or at /server_info"
        raise RunError("preflight", f"--affinity rank: {cause}")
    return min(counts)
