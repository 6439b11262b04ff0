"""One run, start to finish: claim its folder, get ready, put the load on, and report from what was written."""

import asyncio
import contextlib
import platform
import secrets
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from loadgen.client.pages import Fetcher
from loadgen.clock import ANCHOR_NS, epoch_ns
from loadgen.engines import health
from loadgen.engines.identity import Server
from loadgen.errors import InputError, RunError
from loadgen.plan import Plan
from loadgen.preflight.canary import Canary
from loadgen.preflight.flush import flush
from loadgen.preflight.probes import Prober
from loadgen.preflight.readiness import wait_for_health
from loadgen.preflight.servers import describe_servers, ranks_to_pin
from loadgen.preflight.setup import prepare
from loadgen.process.channel import CLOSED
from loadgen.process.limits import processes_for, usable_cores
from loadgen.process.threads import in_thread
from loadgen.prompt.bodies import MARKERS
from loadgen.run.journal import Journal
from loadgen.run.live import PinWatch
from loadgen.run.measure import Measurement
from loadgen.run.shards import ShardLink
from loadgen.run.trace_loader import TraceLoader
from loadgen.rundir.folder import Folder
from loadgen.scraper.main import ScrapeOrder
from loadgen.shard.assignment import Assignment
from loadgen.version import __version__

if TYPE_CHECKING:
    from loadgen.run.coordinator import Coordinator


class Replay:
    def __init__(self, bench: "Coordinator", plan: Plan, out: Path, wait_s: float) -> None:
        self._bench, self._plan, self._wait_s = bench, plan, wait_s
        self._nonce = secrets.randbelow(MARKERS)
        about = {
            "created_ns": epoch_ns(),
            "versions": {"loadgen": __version__, "python": platform.python_version()},
            "host": {"name": platform.node(), "machine": platform.machine(), "cores": usable_cores()},
            "seed": plan.seed,
            "plan": plan.saved(),
            "golden": bench.golden and bench.golden._asdict(),
            "setup": {"simulated": plan.url is None},
        }
        self._journal = Journal(Folder(out, about), bench.console)
        self._prober = Prober(plan, bench.url, self._nonce, self._journal.probe)
        self._pins = bench.golden and PinWatch(bench.golden)
        self._found: asyncio.Future[dict[str, str | None]] = asyncio.get_running_loop().create_future()
        self._readying: asyncio.Task[tuple[Assignment, list[ShardLink]]] | None = None
        self._measurement: Measurement | None = None

    async def run(self) -> None:
        bench, journal = self._bench, self._journal
        bench.scraper.listener = self._hear_scraper
        try:
            self._readying = asyncio.create_task(self._get_ready())
            await asyncio.wait([self._readying])
            if not (self._readying.cancelled() or bench.stopped):
                await self._measure(*self._readying.result())
        except RunError as error:
            journal.stop(error.code, str(error))
        except InputError:
            await bench.scraper.ask("end")
            journal.folder.discard()
            raise
        finally:
            self._prober.client.close()
        await bench.scraper.ask("end")
        journal.folder.release_reserve()
        journal.event("end")

    def stop(self, code: str, reason: str) -> None:
        if self._measurement is not None:
            self._measurement.stop(code, reason)
        elif self._readying is not None:
            self._journal.stop(code, reason)
            self._readying.cancel()

    async def _get_ready(self) -> tuple[Assignment, list[ShardLink]]:
        bench, plan, journal = self._bench, self._plan, self._journal
        models = await wait_for_health(plan, bench.url, self._wait_s, bench.console.say)
        if not plan.no_metrics:
            scraping = ScrapeOrder(
                plan, bench.url, journal.folder.path, bench.workers, ANCHOR_NS, bench.golden is not None
            )
            bench.scraper.channel.send("begin", scraping)
        describing = asyncio.create_task(describe_servers(plan, bench.url, bench.workers))
        try:
            if bench.setup is None:
                work = self._set_up(models, describing)
                await self._patiently(work, "the preflight's trial requests and the tokenizer")
            servers = await describing
        finally:
            describing.cancel()
        journal.describe(servers=servers)
        ranks = ranks_to_pin(servers) if "rank" in plan.affinity else 1
        assert bench.setup is not None and bench.shelf is not None
        setup, shelf = bench.setup, bench.shelf
        corpus, open_loop = setup.corpus, bench.open_loop
        traces = {"name": corpus.name, "format": corpus.format, "count": len(corpus), "digest": None}
        journal.describe(setup=setup.about | {"traces": traces, "latency_from": "due" if open_loop else "send"})
        for text in setup.warnings:
            journal.warn(text)
        if plan.require_metrics:
            await self._require_metrics()
        if plan.canary and bench.golden is not None:
            journal.warn("the canary is skipped: with acceptance pinned, the text is meaningless by design")
        elif plan.canary and bench.canary is None:
            bench.canary = Canary(setup)
            await self._patiently(bench.canary.learn(self._prober), "the idle server's answers to the canary")
        if plan.flush_cache:
            await self._flush_caches(servers)
        await in_thread(shelf.check)
        members = await bench.crew.muster(plan.join_timeout)
        processes = bench.tasks * processes_for(plan, -(-plan.conc // bench.tasks))
        folder, times = journal.folder.path.absolute(), corpus.arrivals()
        job = Assignment(plan, bench.url, folder, setup.bodies, self._nonce, len(corpus), open_loop, times, ranks)
        return job, members[: min(plan.conc, plan.requests or plan.conc, processes)]

    async def _set_up(self, models: list[health.Served], servers: asyncio.Future[list[Server]]) -> None:
        bench = self._bench
        setup = await prepare(self._plan, bench.corpus, models, bench.files, bench.loading, self._prober, servers)
        bench.setup, bench.shelf = setup, TraceLoader(setup.corpus, setup.count)

    async def _measure(self, job: Assignment, members: list[ShardLink]) -> None:
        bench, journal = self._bench, self._journal
        assert bench.setup is not None and bench.shelf is not None
        about = journal.folder.about["setup"]
        load = f"arrivals, up to {job.plan.conc} sessions at once," if job.open_loop else f"{job.plan.conc} lanes"
        target = f"{'SIMULATED ' * journal.simulated}{about['model']} at {bench.url}"
        bench.console.say(f"{load} of {about['traces']['name']} against {target}, into {journal.folder.path}")
        beside = self._patrol if bench.canary else None
        self._measurement = Measurement(job, members, bench.shelf, bench.scraper, journal, bench.console, beside)
        bench.crew.listener = self._measurement.hear
        bench.digest = bench.digest or in_thread(bench.setup.corpus.digest, background=True)
        bench.digest.add_done_callback(self._note_digest)
        await self._measurement.run(bench.exporter)
        if not bench.stopped:
            await asyncio.wait([bench.digest])

    def _note_digest(self, digest: asyncio.Future[str]) -> None:
        if not digest.cancelled() and digest.exception() is None:
            about = self._journal.folder.about["setup"]
            self._journal.describe(setup=about | {"traces": about["traces"] | {"digest": digest.result()}})

    async def _patrol(self, measurement: Measurement) -> None:
        assert self._bench.canary is not None
        tell = partial(self._journal.event, "canary")
        await self._bench.canary.patrol(
            self._prober, self._plan.duration, lambda: measurement.conductor.in_flight, tell
        )

    async def _patiently(self, work: Coroutine[Any, Any, None], what: str) -> None:
        task, began = asyncio.create_task(work), monotonic()
        try:
            while not (await asyncio.wait([task], timeout=1))[0]:
                self._bench.console.progress(f"waiting {monotonic() - began:.0f} s for {what}")
        finally:
            task.cancel()
            await asyncio.wait([task])
        task.result()

    async def _flush_caches(self, servers: list[Server]) -> None:
        servers = [server for server in servers if server["role"] != "frontend"]
        with contextlib.closing(Fetcher(self._plan)) as fetch:
            causes = await asyncio.gather(*(flush(fetch, server) for server in servers))
        for server, cause in zip(servers, causes, strict=True):
            self._journal.event("flush", url=server["url"], emptied=cause is None)
            if cause is not None:
                self._journal.warn(f"--flush-cache: the cache of {server['url']} was not emptied: {cause}")

    async def _require_metrics(self) -> None:
        problems = [f"{url} ({cause})" for url, cause in (await self._found).items() if cause]
        if problems or not self._found.result():
            raise RunError("metrics_missing", f"--require-metrics: none at {', '.join(problems) or 'any worker'}")

    def _hear_scraper(self, verb: str, *arguments: Any) -> None:
        if verb in ("found", CLOSED) and not self._found.done():
            self._found.set_result(arguments[0] if arguments else {})
        if verb == "found":
            for url, cause in arguments[0].items():
                if cause:
                    self._journal.warn(f"no metrics at {url}: {cause}")
        elif verb == CLOSED:
            self._journal.warn("the scraper died, so the engines' figures end here")
        elif self._measurement is None:
            return
        elif verb == "unwritable":
            self._measurement.unwritable(arguments[0])
        elif self._pins and (mismatch := self._pins.mismatch(*arguments)):
            self.stop("acceptance_mismatch", mismatch)
