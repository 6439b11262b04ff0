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
from loadgen.results.folder.info import RankPinning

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


def rank_pinning(plan: Plan, servers: list[Server]) -> RankPinning:
    """For `--affinity rank`: as many ranks as every engine has."""
    if "rank" not in plan.affinity:
        return RankPinning()
    counts = [server["ranks"] for server in servers if server["ranks"] and server["role"] != "frontend"]
    if not counts:
        cause = "the server shows no data-parallel ranks in its metrics or at /server_info"
        raise RunError("preflight", f"--affinity rank: {cause}")
    # ATOM is also known by its /server_info, for when its metrics are not read.
    is_atom = any(each["engine"] == "atom" or {"model_id", "dp_size"} <= each["settings"].keys() for each in servers)
    if is_atom and plan.endpoint not in ("chat", "completions"):
        raise RunError("preflight", "--affinity rank: ATOM takes a rank only with --endpoint chat or completions")
    return RankPinning(min(counts), in_body=is_atom)
