"""Finding the workers behind a frontend, and their metrics pages."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson

from loadgen import values
from loadgen.engines.metric_names import SeriesMap, is_tracked, map_series
from loadgen.engines.prometheus import PageReader, is_prometheus
from loadgen.model import Fetch
from loadgen.plan import read_option, split_role

MAX_WORKERS = 1024
PAGES = ("/metrics", "/prometheus/metrics")
HOW_TO_ENABLE = "SGLang needs --enable-metrics, llama.cpp --metrics, and TensorRT-LLM return_perf_metrics"
NO_ENGINE_SERIES = "its page has no engine's series; vLLM has none under --disable-log-stats"


class Worker(NamedTuple):
    url: str  # of its metrics page
    role: str | None = None  # prefill, decode or frontend

    @property
    def base(self) -> str:
        """Where its other routes are."""
        return re.sub(r"(/prometheus)?/\w*metrics$", "", self.url)

    @property
    def pages(self) -> list[str]:
        """Where to look: TensorRT-LLM keeps its Prometheus page elsewhere."""
        other = self.url.removesuffix(PAGES[0]) + PAGES[1]
        return [self.url, other] if self.url.endswith(PAGES[0]) and not self.url.endswith(PAGES[1]) else [self.url]


class Scrape(NamedTuple):
    body: bytes | None
    cause: str = ""
    wrong_kind: bool = False  # it answered, but not with metrics


def worker_at(address: str, role: str | None = None) -> Worker:
    url = values.url(re.sub(r"@\d+$", "", address))  # routers list each data-parallel rank
    return Worker(url if url.endswith("metrics") else url.removesuffix("/v1") + PAGES[0], role)


def unique(workers: Iterable[Worker]) -> list[Worker]:
    found: dict[str, Worker] = {}
    for worker in workers:
        if worker.url not in found or found[worker.url].role is None:
            found[worker.url] = worker
    return list(found.values())[:MAX_WORKERS]


def from_environment(env: Mapping[str, str]) -> list[Worker]:
    """srt-slurm's variables. Its endpoints are worker leaders, so they give each metrics URL its role."""

    def listed(name: str, role: str | None) -> list[Worker]:
        items = re.findall(r"[^,\s]+", env.get(name, ""))
        return [read_option(name, lambda item: worker_at(item, role), item) for item in items]

    leaders = listed("SRT_AGG_ENDPOINTS", None) or [
        *listed("SRT_PREFILL_ENDPOINTS", "prefill"),
        *listed("SRT_DECODE_ENDPOINTS", "decode"),
    ]
    roles = {worker.url: worker.role for worker in leaders}
    named = [Worker(worker.url, roles.get(worker.url)) for worker in listed("AIPERF_SERVER_METRICS_URLS", None)]
    return unique(named or ([] if env.get("SRTCTL_FRONTEND_TYPE") == "dynamo" else leaders))


def named_workers(urls: Iterable[str], env: Mapping[str, str]) -> list[Worker]:
    """Those of `--metrics`, else those of the job's environment."""
    from_job = from_environment(env)
    roles = {worker.url: worker.role for worker in from_job}
    listed = [worker_at(url, role) for role, url in map(split_role, urls)]
    return unique(Worker(each.url, each.role or roles.get(each.url)) for each in listed) or from_job


async def find_workers(fetch: Fetch, frontend: str, named: list[Worker]) -> tuple[list[Worker], bool]:
    """What to scrape, and whether it is a router's list, which may grow."""
    own = worker_at(frontend)
    if not named:
        listed = await from_router(fetch, frontend)
        return ([own], False) if listed is None else (listed, True)
    # Only Dynamo's frontend is worth adding: the vLLM router answers with the page of one of its workers.
    if all(worker.url != own.url for worker in named) and b"dynamo_frontend_" in (await fetch(own.url))[1]:
        return [*named, Worker(own.url, "frontend")], False
    return named, False


async def from_router(fetch: Fetch, frontend: str) -> list[Worker] | None:
    """The workers that the SGLang gateway or the vLLM router lists; None if this is no such router."""
    status, body = await fetch(f"{frontend}/workers")
    try:
        entries: Any = orjson.loads(body)["workers"] if status == 200 else None
        roles = ("prefill", "decode")
        return unique(
            worker_at(e["url"], next((r for r in roles if r in str(e.get("worker_type")).lower()), None))
            for e in entries
            if str(e["url"]).startswith("http")
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


async def fetch_page(fetch: Fetch, pages: list[str]) -> Scrape:
    """Tries each page in turn, and moves the one that works to the front."""
    causes = []
    for url in list(pages):
        status, body = await fetch(url)
        if status == 200 and is_prometheus(body):
            pages[:] = [url]
            return Scrape(body)
        if status == 0 or status >= 500:
            return Scrape(None, body.decode(errors="replace"))
        causes.append("not a Prometheus page" if status == 200 else f"HTTP {status}")
    return Scrape(None, f"{causes[0]}; {HOW_TO_ENABLE}", wrong_kind=True)


async def read_page(fetch: Fetch, worker: Worker) -> tuple[SeriesMap, dict[str, float]] | None:
    """The worker's quantities as they stand; None if it gives no page."""
    if (body := (await fetch_page(fetch, worker.pages)).body) is None:
        return None
    series, changed = PageReader(is_tracked).read(body)
    mapping = map_series(series)
    return mapping, mapping.totals(np.array([changed[index] for index in range(len(series))]))


async def read_now(fetch: Fetch, workers: list[Worker]) -> dict[str, tuple[SeriesMap, dict[str, float]] | None]:
    pages = await asyncio.gather(*(read_page(fetch, worker) for worker in workers))
    return {worker.url: page for worker, page in zip(workers, pages, strict=True)}
