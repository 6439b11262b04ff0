"""One run, start to finish: claim its folder, get ready, and put the load on."""

import asyncio
import contextlib
import math
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from loadgen.base.clock import ANCHOR_NS
from loadgen.base.console import Console
from loadgen.base.errors import InputError, RunError
from loadgen.base.reasons import Stop, blame
from loadgen.engines.health import Served
from loadgen.engines.identity import Server
from loadgen.inferencex.phase_log import PhaseLog
from loadgen.load.client.pages import Fetcher
from loadgen.plan.options import Plan
from loadgen.results.folder.folder import Folder
from loadgen.results.folder.info import SetupInfo
from loadgen.run.description import describe_bodies, describe_run, describe_setup
from loadgen.run.inputs import Inputs
from loadgen.run.journal import Journal
from loadgen.run.live import PinWatch
from loadgen.run.measure import Measurement
from loadgen.run.preflight.canary import Canary, CanaryResult
from loadgen.run.preflight.flush import flush
from loadgen.run.preflight.probes import Prober
from loadgen.run.preflight.readiness import wait_for_health
from loadgen.run.preflight.servers import describe_servers, rank_pinning
from loadgen.run.preflight.setup import Setup
from loadgen.run.process.channel import Closed, Unwritable
from loadgen.run.process.limits import processes_for
from loadgen.run.process.threads import in_thread
from loadgen.run.profilers import Profilers
from loadgen.run.scraper.link import ScraperLink
from loadgen.run.scraper.messages import FromScraper, NoPower, ScrapeOrder, WorkersFound, WorkerTotals
from loadgen.run.setup_cache import Prepared, SetupCache
from loadgen.run.shard.assignment import Assignment
from loadgen.run.shards import ShardLink, Shards
from loadgen.workload.corpus import trace_order
from loadgen.workload.prompt.bodies import MARKERS

if TYPE_CHECKING:
    from loadgen.run.prometheus import Exporter

T = TypeVar("T")
EXIT_WAIT_S = 3.0  # A server that is dying fails its requests a moment before it exits.
FIRST_ROUND_S = 60.0  # several times what the scraper's own timeouts add up to


@dataclass(frozen=True)
class Resources:
    """What a job lends to each of its runs."""

    inputs: Inputs
    setup_cache: SetupCache
    shards: Shards
    scraper: ScraperLink
    console: Console
    exporter: "Exporter | None"
    check_setup: Callable[[SetupInfo], None]  # may refuse what the preflight settled
    logs_phases: bool  # in the AgentX harness's words


class _Ready(NamedTuple):
    prepared: Prepared
    assignment: Assignment
    links: list[ShardLink]


class Replay:
    """One run. Whatever stops it, its folder says why."""

    def __init__(self, resources: Resources, plan: Plan, url: str, out: Path, wait_s: float) -> None:
        self._plan, self._url, self._wait_s = plan, url, wait_s
        self.healthy = False
        self._resources, self._inputs, self._console = resources, resources.inputs, resources.console
        self._shape = self._inputs.shape(plan)
        self._nonce = secrets.randbelow(MARKERS)
        self._journal = Journal(Folder(out, describe_run(plan, self._inputs)), self._console)
        self._prober = Prober(plan, url, self._nonce, self._journal.probe)
        self._pins = None if self._inputs.golden is None else PinWatch(self._inputs.golden)
        self._found: asyncio.Future[WorkersFound] = asyncio.get_running_loop().create_future()
        self._readying: asyncio.Task[_Ready] | None = None
        self._measurement: Measurement | None = None
        self._interrupted = self._loading = self._ended = False

    async def run(self, server_exit: asyncio.Task[None] | None = None) -> None:
        """`server_exit` ends, after interrupting this run, if a server that we started has exited."""
        scraper, journal = self._resources.scraper, self._journal
        scraper.listener = self._hear_scraper
        try:
            self._readying = asyncio.create_task(self._get_ready())
            await asyncio.wait([self._readying])
            if not self._interrupted:
                await self._measure(*self._readying.result())
        except RunError as error:
            journal.stop(error.code, str(error))
        except InputError:
            await scraper.sample_now(last=True)
            journal.folder.discard()
            raise
        finally:
            self._prober.client.close()
        if server_exit and {"breakdown", "setup"} & set(map(blame, journal.stops)):
            await asyncio.wait([server_exit], timeout=EXIT_WAIT_S)
        await scraper.sample_now(last=True)
        journal.folder.release_reserve()
        journal.event("end", contents=journal.folder.contents())
        self._ended = True
        await self._close_profilers()  # It can take minutes, which are no part of the run.

    async def _close_profilers(self) -> None:
        if self._measurement is not None and (profilers := self._measurement.profilers):
            await self._with_progress(profilers.close(lambda: self._interrupted), "the profilers to write their files")

    def interrupt(self, stop: Stop) -> None:
        """End at once, because the job does."""
        self._interrupted = True
        if self._measurement is not None and self._loading:
            self._measurement.stop(*stop)
        elif self._readying is not None and not self._ended:
            self._journal.stop(*stop)
            self._readying.cancel()

    async def _get_ready(self) -> _Ready:
        plan, journal, url, shards = self._plan, self._journal, self._url, self._resources.shards
        models = await wait_for_health(plan, url, self._wait_s, self._console.say)
        self.healthy = True
        if plan.samples_anything:
            send_totals = self._pins is not None or self._console.live
            scraping = ScrapeOrder(plan, url, journal.folder.path, self._inputs.workers, ANCHOR_NS, send_totals)
            self._resources.scraper.channel.send(scraping)
        prepared, servers = await self._prepare(models)
        setup = prepared.setup
        journal.describe(servers=servers)
        pinning = rank_pinning(plan, servers)
        journal.describe(setup=describe_setup(plan, setup, self._shape), bodies=describe_bodies(setup), pinning=pinning)
        self._resources.check_setup(journal.folder.info.setup)
        for text in setup.warnings:
            journal.warn(text)
        if plan.require_metrics:
            await self._require_metrics()
        if plan.canary:
            await self._learn_canary(prepared)
        if plan.flush_cache:
            await self._flush_caches(servers)
        await in_thread(prepared.traces.check)
        links = await shards.wait_for_all(plan.join_timeout)
        processes = shards.tasks * processes_for(plan, math.ceil(plan.conc / shards.tasks))
        order, bodies = trace_order(plan, setup.corpus), setup.bodies
        prepared.traces.order = order
        if plan.shuffle:  # A system message comes before the session's marker, so its text must be new too.
            bodies = replace(bodies, seed=self._nonce)
        folder, arrivals = journal.folder.path.absolute(), setup.corpus.arrivals(order)
        assignment = Assignment(plan, url, folder, bodies, self._nonce, len(order), arrivals, pinning)
        return _Ready(prepared, assignment, links[: min(plan.conc, plan.requests or plan.conc, processes)])

    async def _prepare(self, models: list[Served]) -> tuple[Prepared, list[Server]]:
        servers = asyncio.create_task(describe_servers(self._plan, self._url, self._inputs.workers))
        try:
            work = self._resources.setup_cache.get(self._plan, models, self._prober, servers)
            return await self._with_progress(work, "the preflight's trial requests and the tokenizer"), await servers
        finally:
            servers.cancel()

    async def _require_metrics(self) -> None:
        if not (await asyncio.wait([self._found], timeout=FIRST_ROUND_S))[0]:
            raise RunError("metrics_missing", "--require-metrics: the scraper is stopped or stuck")
        found = self._found.result()
        problems = [f"{url} ({cause})" for url, cause in found.problems.items() if cause]
        if problems or not found.problems:
            raise RunError("metrics_missing", f"--require-metrics: none at {', '.join(problems) or 'any worker'}")

    async def _learn_canary(self, prepared: Prepared) -> None:
        if self._inputs.golden is not None:
            self._journal.warn("the canary is skipped: with acceptance pinned, the text is meaningless by design")
        elif prepared.canary is None or (self._plan.serve and prepared.canary.found_corrupt):
            prepared.canary = Canary(prepared.setup)
            await self._with_progress(prepared.canary.learn(self._prober), "the idle server's answers to the canary")

    async def _flush_caches(self, servers: list[Server]) -> None:
        servers = [server for server in servers if server["role"] != "frontend"]
        with contextlib.closing(Fetcher(self._plan)) as fetch:
            causes = await asyncio.gather(*(flush(fetch, server) for server in servers))
        for server, cause in zip(servers, causes, strict=True):
            self._journal.event("flush", url=server["url"], emptied=cause is None)
            if cause is not None:
                self._journal.warn(f"--flush-cache: the cache of {server['url']} was not emptied: {cause}")

    async def _with_progress(self, work: Coroutine[Any, Any, T], what: str) -> T:
        task, began = asyncio.create_task(work), monotonic()
        try:
            while not (await asyncio.wait([task], timeout=1))[0]:
                self._console.progress(f"waiting {monotonic() - began:.0f} s for {what}")
        finally:
            task.cancel()
            await asyncio.wait([task])
        return task.result()

    async def _measure(self, prepared: Prepared, assignment: Assignment, links: list[ShardLink]) -> None:
        resources, journal, setup = self._resources, self._journal, prepared.setup
        load = self._shape.describe()
        model = f"SIMULATED {setup.model}" if setup.simulated else setup.model
        url = self._plan.url or self._url
        self._console.announce(f"{load} of {setup.corpus.name} against {model} at {url}, into {journal.folder.path}")
        patrol = None if prepared.canary is None or not self._plan.canary else partial(self._patrol, prepared.canary)
        measurement = Measurement(assignment, links, prepared.traces, resources.scraper, journal, self._console, patrol)
        self._measurement, resources.shards.listener = measurement, measurement.hear
        measurement.profilers = Profilers(self._plan, journal.folder.info.servers, journal)
        if resources.logs_phases:
            measurement.phase_log = PhaseLog(journal.folder.path, self._plan, self._console.say)
        prepared.digest.add_done_callback(partial(self._note_digest, setup))
        self._loading = True
        await measurement.run(resources.exporter)
        self._loading = False
        if not self._interrupted:
            await asyncio.wait([prepared.digest])

    def _note_digest(self, setup: Setup, digest: asyncio.Future[str]) -> None:
        if not digest.cancelled() and digest.exception() is None:
            self._journal.describe(setup=describe_setup(self._plan, setup, self._shape, digest.result()))

    async def _patrol(self, canary: Canary, measurement: Measurement) -> None:
        def tell(result: CanaryResult) -> None:
            self._journal.event("canary", **{name: x for name, x in result._asdict().items() if x is not None})

        await canary.patrol(self._prober, self._plan.duration, lambda: measurement.control.in_flight, tell)

    def _hear_scraper(self, message: FromScraper | Closed) -> None:
        match message:
            case WorkersFound(problems):
                if not self._found.done():
                    self._found.set_result(message)
                for url, cause in problems.items():
                    if cause:
                        self._journal.warn(f"no metrics at {url}: {cause}")
            case NoPower(meter, cause):
                self._journal.warn(f"no power reading from {meter}: {cause}")
            case Closed():
                if not self._found.done():
                    self._found.set_result(WorkersFound({}))
                self._journal.warn("the scraper died, so the engines' figures end here")
            case Unwritable(error) if self._measurement is not None:
                self._measurement.unwritable(error)
            case WorkerTotals(worker, series_map, totals) if self._measurement is not None:
                if self._measurement.panel is not None:
                    self._measurement.panel.hear(message)
                if self._pins and (mismatch := self._pins.mismatch(worker.url, worker.role, series_map, totals)):
                    self._measurement.stop("acceptance_mismatch", mismatch)
