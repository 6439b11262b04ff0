"""Measuring a server's real acceptance length on real prompts, from its engines' counters."""

import asyncio
import contextlib
import os
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypedDict

from loadgen.base.console import Console
from loadgen.base.errors import InputError, RunError
from loadgen.base.model import Json
from loadgen.engines import discovery
from loadgen.engines.counters import acceptance_length, read_counters
from loadgen.engines.roles import generates
from loadgen.golden.curve_file import estimate
from loadgen.load.client.pages import Fetcher
from loadgen.plan.options import Plan
from loadgen.results.figures.stats import student_t
from loadgen.run.preflight.probes import Prober
from loadgen.run.preflight.readiness import wait_for_health
from loadgen.run.preflight.servers import describe_servers
from loadgen.run.preflight.setup import Setup, load_vocabulary, prepare
from loadgen.run.process.threads import in_thread
from loadgen.workload.fixed import fixed_corpus
from loadgen.workload.prompt.bodies import MARKERS
from loadgen.workload.prompt.format import named_files

SETTLE_POLL_S, SETTLE_POLLS = 0.5, 14  # ATOM renews its page every 5 s


class PointEvidence(TypedDict):
    """How a point was measured, as its curve file keeps it."""

    interval: list[float] | None  # 95%, over prompts
    prompts: int
    drafts: int
    max_tokens: int
    sampling: Json
    simulated: bool
    chat_template_kwargs: Json


@dataclass
class Collection:
    """The options of `golden measure`."""

    plan: Plan
    prompts: list[str]
    k: int
    max_tokens: int
    console: Console

    async def run(self, on_model: Callable[[str], object]) -> tuple[float, PointEvidence]:
        """The length, and the evidence for it. `on_model` may refuse before any load is sent."""
        plan, url, files = self.plan, str(self.plan.url), named_files(self.plan)
        if len(plan.urls) > 1:
            raise InputError("--url: a curve is measured on one server")
        models = await wait_for_health(plan, url, plan.wait, self.console.say)
        prober = Prober(plan, url, secrets.randbelow(MARKERS), lambda _: None)
        with contextlib.closing(Fetcher(plan)) as fetch, contextlib.closing(prober.client):
            loading = in_thread(lambda: load_vocabulary(plan, files)) if plan.tokenizer else None
            named = discovery.named_workers(plan.metrics, os.environ)
            servers = asyncio.create_task(describe_servers(plan, url, named))
            setup = await prepare(plan, fixed_corpus(1, 1, 0), models, files, loading, prober, servers)
            on_model(setup.model)
            workers, _ = await discovery.find_workers(fetch, url, named)
            workers = [worker for worker in workers if generates(worker.role)]

            async def counters() -> Counter[str]:
                pages = await discovery.read_now(fetch, workers)
                if missing := [name for name, page in pages.items() if page is None]:
                    raise RunError("metrics_missing", f"no metrics at {', '.join(missing)}; see --metrics")
                return sum((Counter(read_counters(*page)) for page in pages.values() if page), Counter())

            readings, tokens = [await counters()], 0
            for start in range(0, len(self.prompts), plan.conc):
                self.console.progress(f"prompt {start + 1} of {len(self.prompts)}")
                bodies = [
                    setup.prompt_format.body("u", [text], self.max_tokens, ignore_eos=None)
                    for text in self.prompts[start : start + plan.conc]
                ]
                for reply in await asyncio.gather(
                    *(prober.send("golden", setup.prompt_format.endpoint, body) for body in bodies)
                ):
                    if reply.error is not None:
                        raise RunError(
                            "golden_measure", f"a prompt from number {start + 1} on failed: {reply.error.message}"
                        )
                    tokens += reply.output_tokens or 0
                readings.append(await counters())
                if (
                    not readings[-1]["drafts"]
                    and readings[-1]["generated_tokens"] > readings[0]["generated_tokens"] + 100
                ):
                    break
            for _ in range(SETTLE_POLLS):
                if readings[-1]["generated_tokens"] - readings[0]["generated_tokens"] >= tokens:
                    break
                await asyncio.sleep(SETTLE_POLL_S)
                readings[-1] = await counters()
        return self._judge(readings, tokens, setup)

    def _judge(self, readings: list[Counter[str]], tokens: int, setup: Setup) -> tuple[float, PointEvidence]:
        changes = [{name: float(b[name] - a[name]) for name in b} for a, b in pairwise(readings)]
        if any(value < 0 for change in changes for value in change.values()):
            raise RunError("golden_measure", "a worker restarted during the measurement")
        batches = [(c["drafts"], c["drafts"] * found) for c in changes if (found := acceptance_length(c)) is not None]
        if not batches:
            raise RunError(
                "golden_measure", "the engines counted no draft: is speculation on, and are its counters exposed?"
            )
        total = readings[-1] - readings[0]
        length, error = estimate(batches)
        drafted = total["draft_tokens"] / total["drafts"]
        if (drafted and abs(drafted - self.k) > 0.5) or length > self.k + 1:
            raise InputError(
                f"--k is {self.k}, but the server drafts {drafted or length - 1:.1f} tokens a step or more"
            )
        if total["generated_tokens"] > 1.05 * tokens + 100:
            raise RunError(
                "golden_measure", "the engines generated more than was asked for: the server has other traffic"
            )
        spread = None if error is None else error * student_t(len(batches) - 1)
        return length, {
            "interval": None if spread is None else [round(length - spread, 3), round(length + spread, 3)],
            "prompts": len(self.prompts),
            "drafts": int(total["drafts"]),
            "max_tokens": self.max_tokens,
            "sampling": self.plan.saved()["extra_body"],
            "simulated": setup.simulated,
            "chat_template_kwargs": self.plan.shown(setup.prompt_format.kwargs),
        }
