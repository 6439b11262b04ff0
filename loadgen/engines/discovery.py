"""Finding the workers behind a frontend, and their metrics pages."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import orjson

from loadgen.base.model import NO_CONNECTION, Fetch, Json
from loadgen.engines.counters import Counts
from loadgen.engines.metric_names import SeriesMap, is_tracked, map_series
from loadgen.engines.prometheus import PageReader, is_prometheus
from loadgen.engines.roles import ENGINE_ROLES, WorkerRole, as_role
from loadgen.plan import values
from loadgen.plan.declare import read_option
from loadgen.plan.options import split_role

MAX_WORKERS = 1024
USUAL_PAGE, TRTLLM_PAGE = "/metrics", "/prometheus/metrics"
HOW_TO_ENABLE = "SGLang needs --enable-metrics, llama.cpp --metrics, and TensorRT-LLM return_perf_metrics"
NO_ENGINE_SERIES = "its page has no engine's series; vLLM has none under --disable-log-stats"


class Worker(NamedTuple):
    """An engine or a frontend whose metrics are scraped."""

    url: str  # of its metrics page
    role: WorkerRole | None = None

    @property
    def base(self) -> str:
        """Where its other routes are."""
        return re.sub(r"(/prometheus)?/\w*metrics$", "", self.url)

    @property
    def pages(self) -> list[str]:
        """Where to look: TensorRT-LLM keeps its Prometheus page elsewhere."""
        if self.url.endswith(USUAL_PAGE) and not self.url.endswith(TRTLLM_PAGE):
            return [self.url, self.url.removesuffix(USUAL_PAGE) + TRTLLM_PAGE]
        return [self.url]


class Scrape(NamedTuple):
    """One try at a metrics page: its body, or why there is none."""

    body: bytes | None
    cause: str = ""
    wrong_kind: bool = False  # it answered, but not with metrics
    refused: bool = False  # nothing listens there


class Discovered(NamedTuple):
    """The workers to scrape."""

    workers: list[Worker]
    from_router: bool  # a router's list may grow


class PageReading(NamedTuple):
    """A worker's quantities at one moment."""

    series_map: SeriesMap
    totals: Counts


def worker_at(address: str, role: WorkerRole | None = None) -> Worker:
    url = values.url(re.sub(r"@\d+$", "", address))  # routers list each data-parallel rank
    return Worker(url if url.endswith("metrics") else url.removesuffix("/v1") + USUAL_PAGE, role)


def unique(workers: Iterable[Worker]) -> list[Worker]:
    """One for each URL, with the first role that any gave it."""
    found: dict[str, Worker] = {}
    for worker in workers:
        if worker.url not in found or found[worker.url].role is None:
            found[worker.url] = worker
    return list(found.values())[:MAX_WORKERS]


def from_environment(env: Mapping[str, str]) -> list[Worker]:
    """srt-slurm's variables. Its endpoints are worker leaders, so they give each metrics URL its role."""

    def listed(name: str, role: WorkerRole | None) -> list[Worker]:
        items = re.findall(r"[^,\s]+", env.get(name, ""))
        return [read_option(name, lambda item: worker_at(item, role), item) for item in items]

    leaders = listed("SRT_AGG_ENDPOINTS", None) or [
        *listed("SRT_PREFILL_ENDPOINTS", "prefill"),
        *listed("SRT_DECODE_ENDPOINTS", "decode"),
    ]
    roles = {worker.url: worker.role for worker in leaders}
    named = [Worker(worker.url, roles.get(worker.url)) for worker in listed("AIPERF_SERVER_METRICS_URLS", None)]
    if named or env.get("SRTCTL_FRONTEND_TYPE") == "dynamo":
        return unique(named)
    return unique(leaders)


def named_workers(urls: Iterable[str], env: Mapping[str, str]) -> list[Worker]:
    """Those of `--metrics`, else those of the job's environment."""
    from_job = from_environment(env)
    roles = {worker.url: worker.role for worker in from_job}
    listed = [worker_at(url, as_role(role)) for role, url in map(split_role, urls)]
    return unique(Worker(each.url, each.role or roles.get(each.url)) for each in listed) or from_job


async def find_workers(fetch: Fetch, frontend: str, named: list[Worker]) -> Discovered:
    """Those that were named, else those that the router lists, else the frontend itself."""
    own = worker_at(values.server_root(frontend))
    if not named:
        listed = await from_router(fetch, frontend)
        return Discovered([own], from_router=False) if listed is None else Discovered(listed, from_router=True)
    # Only Dynamo's frontend is worth adding: the vLLM router answers with the page of one of its workers.
    if all(worker.url != own.url for worker in named) and b"dynamo_frontend_" in (await fetch(own.url))[1]:
        return Discovered([*named, Worker(own.url, "frontend")], from_router=False)
    return Discovered(named, from_router=False)


async def from_router(fetch: Fetch, frontend: str) -> list[Worker] | None:
    """The workers that the SGLang gateway or the vLLM router lists; None if this is no such router."""
    status, body = await fetch(f"{values.server_root(frontend)}/workers")
    if status != 200:
        return None
    try:
        entries = orjson.loads(body)["workers"]
        return unique(_listed_worker(entry) for entry in entries if str(entry["url"]).startswith("http"))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _listed_worker(entry: Json) -> Worker:
    kind = str(entry.get("worker_type")).lower()
    return worker_at(entry["url"], next((role for role in ENGINE_ROLES if role in kind), None))


async def fetch_page(fetch: Fetch, pages: list[str]) -> Scrape:
    """Tries each page in turn, and moves the one that works to the front."""
    causes = []
    for url in list(pages):
        status, body = await fetch(url)
        if status == 200 and is_prometheus(body):
            pages[:] = [url]
            return Scrape(body)
        if status >= 500:
            return Scrape(None, body.decode(errors="replace"), refused=status == NO_CONNECTION)
        causes.append("not a Prometheus page" if status == 200 else f"HTTP {status}")
    return Scrape(None, f"{causes[0]}; {HOW_TO_ENABLE}", wrong_kind=True)


async def read_page(fetch: Fetch, worker: Worker) -> PageReading | None:
    """The worker's quantities as they stand; None if it gives no page."""
    if (body := (await fetch_page(fetch, worker.pages)).body) is None:
        return None
    series, changed = PageReader(is_tracked).read(body)
    series_map = map_series(series)
    return PageReading(series_map, series_map.totals(np.array([changed[index] for index in range(len(series))])))


async def read_now(fetch: Fetch, workers: list[Worker]) -> dict[str, PageReading | None]:
    """By the URL of each worker."""
    pages = await asyncio.gather(*(read_page(fetch, worker) for worker in workers))
    return {worker.url: page for worker, page in zip(workers, pages, strict=True)}
