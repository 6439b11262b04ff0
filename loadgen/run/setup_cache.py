"""What is prepared during a job's first run and kept for the others."""

import asyncio
from dataclasses import dataclass
from functools import cached_property

from loadgen.engines.health import Served
from loadgen.engines.identity import Server
from loadgen.plan.options import Plan
from loadgen.run.inputs import Inputs
from loadgen.run.preflight.canary import Canary
from loadgen.run.preflight.probes import Prober
from loadgen.run.preflight.setup import Setup, load_vocabulary, prepare
from loadgen.run.process.threads import in_thread
from loadgen.run.trace_loader import TraceLoader


@dataclass
class Prepared:
    """The setup, with what is made from it once."""

    setup: Setup
    traces: TraceLoader
    canary: Canary | None = None  # once it has learned the idle server's answers

    @cached_property
    def digest(self) -> asyncio.Future[str]:
        """Of the traces. It is computed in the background, from the first time that it is asked for."""
        return in_thread(lambda: self.setup.corpus.digest, background=True)


class SetupCache:
    """Makes the setup on first use. A tokenizer that the user named loads while the server is still starting."""

    def __init__(self, plan: Plan, inputs: Inputs) -> None:
        self._inputs = inputs
        self._prepared: dict[tuple[str, ...], Prepared] = {}
        self.loading = None if plan.tokenizer is None else in_thread(lambda: load_vocabulary(plan, inputs.files))

    async def get(
        self, plan: Plan, models: list[Served], prober: Prober, servers: asyncio.Future[list[Server]]
    ) -> Prepared:
        """Servers of one model and API share a setup, so that they are sent the same prompts."""
        if (key := (plan.endpoint, *(model.name for model in models))) not in self._prepared:
            inputs = self._inputs
            setup = await prepare(plan, inputs.corpus, models, inputs.files, self.loading, prober, servers)
            self._prepared[key] = Prepared(setup, TraceLoader(setup.corpus, setup.count))
        return self._prepared[key]

    def close(self) -> None:
        for prepared in self._prepared.values():
            prepared.traces.close()
