"""What a simulator is asked to be."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from loadgen.base.clock import Timeline
from loadgen.base.errors import InputError
from loadgen.engines.roles import WorkerRole
from loadgen.plan import values as v
from loadgen.plan.declare import Trait, option
from loadgen.simulation.model.deployment import Deployment
from loadgen.simulation.model.engine import PREFILL_CHUNK_TOKENS, Engine, EngineConfig
from loadgen.simulation.model.frontend import Frontend
from loadgen.simulation.model.routing import POLICIES, Router
from loadgen.simulation.model.timing import StepCost
from loadgen.simulation.model.worker import VirtualWorker
from loadgen.simulation.server.faults import Fault, Faults, read_fault

DIALECTS = ("vllm", "sglang", "trtllm", "atom", "dynamo", "llamacpp")
MOST_WORKERS = 1024
_option = partial(option, "simulator")


def _policy(value: Any) -> str:
    return v.choice(*POLICIES)(str(value).replace("-", "_"))


@dataclass(frozen=True)
class Settings:
    """The options of `loadgen sim`."""

    # fmt: off
    host: str = _option("127.0.0.1", v.text, "HOST", "the address to listen on")
    port: int = _option(8000, v.whole(0, 65535), "N", "0 takes any free port")
    model: str = _option("simulated", v.text, "NAME", "the name it serves")
    tokenizer: str | None = _option(None, v.text, "NAME", "count with this tokenizer (default: the built-in word rule)")
    max_context: int | None = _option(None, v.whole(1), "TOKENS", "refuse longer requests (default: no limit)")
    cache_tokens: int = _option(8_000_000, v.whole(1), "TOKENS", "KV capacity of a worker")
    host_tokens: int = _option(0, v.whole(0), "TOKENS", "KV capacity of a worker's host tier")
    host_rate: int = _option(1_000_000, v.whole(1), "PER_S", "tokens a second that are loaded from the host tier")
    max_batch: int = _option(256, v.whole(1), "N", "requests that a worker runs at once; the rest queue")
    chunk_tokens: int = _option(PREFILL_CHUNK_TOKENS, v.whole(1), "TOKENS", "the most that one step prefills")
    long_prefill_tokens: int = _option(0, v.whole(0), "TOKENS",
        "the most that a step prefills of one request, or 0 for no such cap")
    frontend_time: float = _option(0.0, v.seconds, "TIME", "what the network and the frontend add to any request")
    frontend_rate: float = _option(math.inf, v.whole(1), "PER_S",
        "prompt tokens a second that a frontend thread renders and tokenizes (default: it takes no time)")
    frontend_threads: int = _option(1, v.whole(1, 4096), "N", "prompts that a worker's frontend takes at once")
    prefill_rate: float = _option(1_000_000, v.whole(1), "PER_S", "uncached prompt tokens a second, with no context")
    attention_rate: float = _option(math.inf, v.number(1, 1e18), "PER_S",
        "pairs of a prefilled token and one before it, a second (default: context costs prefill nothing)")
    step_time: float = _option(0.004, v.seconds, "TIME", "a decode step with an empty batch")
    sequence_time: float = _option(0.00005, v.seconds, "TIME", "what each running request adds to a step")
    kv_read_rate: float = _option(math.inf, v.whole(1), "PER_S",
        "tokens of context a second that decode reads (default: context costs decode nothing)")
    schedule_time: float = _option(0.0, v.seconds, "TIME",
        "the CPU's work for a step. It overlaps the GPU's, so it is the least that a step takes")
    launch_time: float = _option(0.0, v.seconds, "TIME",
        "the least that a step with prefill takes: without a CUDA graph, the CPU launches each kernel")
    slowdown: float = _option(1.0, v.number(0.001), "X", "multiply every simulated time")
    slow_worker: float = _option(1.0, v.number(0.001), "X", "multiply the last worker's steps by this too")
    k: int | None = _option(None, v.whole(1, 64), "K", "speculate with this many draft tokens")
    acceptance: tuple[float, ...] = _option((), v.listed(v.number(1, 65)), "AL[,AL]",
        "the mean tokens a step, for all workers or for each")
    workers: int = _option(1, v.whole(1, MOST_WORKERS), "N", "simulated workers; more than one get a router")
    prefill_workers: int = _option(0, v.whole(0, MOST_WORKERS), "N",
        "how many of the workers only prefill; the others then only decode")
    transfer_rate: float = _option(1_000_000, v.whole(1), "PER_S",
        "tokens of KV a second that a decode worker fetches from the prefill workers")
    router: str | None = _option(None, _policy, "POLICY",
        "round_robin, consistent_hash (the default) or sticky_least_loaded")
    dialect: str = _option("vllm", v.choice(*DIALECTS), "ENGINE", f"whose metric names to use: {', '.join(DIALECTS)}")
    fault: tuple[Fault, ...] = _option((), v.listed(read_fault), "KIND[:VALUE]",
        "429, 500, reset, stall, cut-off, garbage, endless-line or slow-read, each with a share of requests "
        "(default 0.05); restart:SECONDS; die:SECONDS; corrupt:TOKENS[@BATCH]; or all[:SHARE]. "
        "May be repeated", Trait.REPEATS)
    call_tools: bool = _option(False, v.switch, "",
        "answer a request that has tools with a call of one, which a real agent would run (default: plain text)")
    seed: int = _option(0, v.whole(0), "N", "for faults, acceptance and the hash of the router")
    # fmt: on

    def check(self) -> None:
        """Raises InputError for options that do not fit together."""
        if bool(self.k) != bool(self.acceptance):
            raise InputError("--k and --acceptance go together")
        if self.k and max(self.acceptance) > self.k + 1:
            raise InputError(f"--acceptance cannot pass K + 1, which is {self.k + 1}")
        if len(self.acceptance) not in (0, 1, self.workers):
            raise InputError("--acceptance needs one value, or one for each worker")
        if self.prefill_workers >= self.workers:
            raise InputError("--prefill-workers must be fewer than --workers, which counts the decode workers too")
        if self.prefill_workers and self.dialect != "vllm":
            raise InputError(
                "--prefill-workers needs --dialect vllm: the other engines hand a request over differently"
            )

    def role_of(self, worker: int) -> WorkerRole | None:
        if not self.prefill_workers:
            return None
        return "prefill" if worker < self.prefill_workers else "decode"

    def make_engine(self, worker: int) -> Engine:
        slowdown = self.slowdown * (self.slow_worker if worker == self.workers - 1 else 1)
        config = EngineConfig(
            cache_tokens=self.cache_tokens,
            max_batch=self.max_batch,
            cost=StepCost(
                self.step_time,
                self.prefill_rate,
                self.sequence_time,
                slowdown,
                self.kv_read_rate,
                self.attention_rate,
                self.schedule_time,
                self.launch_time,
            ),
            chunk_tokens=self.chunk_tokens,
            long_prefill_tokens=self.long_prefill_tokens,
            host_tokens=0 if self.role_of(worker) == "decode" else self.host_tokens,
            host_rate=self.host_rate / self.slowdown,
            transfer_rate=self.transfer_rate / self.slowdown,
            acceptance_length=self.acceptance[worker % len(self.acceptance)] if self.acceptance else None,
            one_draw_per_batch=self.dialect == "sglang",
            seed=self._seed_of(worker),
        )
        return Engine(config)

    def make_frontend(self) -> Frontend:
        return Frontend(self.frontend_time * self.slowdown, self.frontend_rate / self.slowdown, self.frontend_threads)

    def make_deployment(self, timeline: Timeline) -> Deployment:
        workers = [
            VirtualWorker(self.make_frontend(), self.make_engine(each), timeline) for each in range(self.workers)
        ]
        return Deployment(workers, self.make_routers(lambda worker: workers[worker].load))

    def make_faults(self, worker: int) -> Faults:
        return Faults(self.fault, self._seed_of(worker))

    def make_routers(self, load: Callable[[int], int]) -> list[Router]:
        """One for the prefill workers if there are any, and one for the workers that answer."""
        pools = range(self.prefill_workers), range(self.prefill_workers, self.workers)
        return [Router(self.router or "consistent_hash", pool, load, self.seed) for pool in pools if pool]

    def _seed_of(self, worker: int) -> int:
        return self.seed * 1000 + worker
