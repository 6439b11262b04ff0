"""One thing to try against each cause, chosen by the evidence and by the server's present settings."""

import contextlib
import math
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from loadgen.plan.command import ServerCommand
from loadgen.plan.options import Plan
from loadgen.plan.values import server_root
from loadgen.results.diagnosis.knobs import Changes, EngineKnobs, changed
from loadgen.results.diagnosis.schema import LimitCode
from loadgen.results.figures.schema import WorkerFigures
from loadgen.results.schema import RunFigures

SMALL_CHUNK, AMPLE_CHUNK = 2048, 8192
"""Beyond the second, a real H100 prefilled no faster, and stalled more replies."""
HOST_TIER_GIB = 64
LARGER_BATCH = "; tokens come more slowly in a larger batch"
BUSY_FRONTEND = 0.3  # requests in it at a time, from which they wait for each other
FAST_LINK_BYTES_PER_S = 5e9


class RunOrigin(NamedTuple):
    """How a run was started, and where it is stored."""

    plan: Plan
    folder: Path


class Remedy(NamedTuple):
    """One thing to try, and the command that would test it."""

    text: str | None
    ab_command: str | None


class _Advice(NamedTuple):
    text: str
    changes: Changes | None = None


class _Case(NamedTuple):
    figures: RunFigures
    workers: list[WorkerFigures]  # those that the cause is in
    knobs: EngineKnobs
    plan: Plan | None

    @property
    def another_worker(self) -> str:
        role = self.workers[0]["role"] if self.workers else None
        return f"add a {role} worker" if role else "add a worker"


def workers_for(figures: RunFigures, code: LimitCode) -> list[WorkerFigures]:
    """The engines in which this cause can lie."""
    other_side = "prefill" if code in ("decode", "decode_queue", "first_step") else "decode"
    workers = figures["engines"]["workers"]
    return [w for w in workers if w["role"] not in (other_side, "frontend") and w["engine"] not in (None, "dynamo")]


def fullest(workers: list[WorkerFigures]) -> WorkerFigures | None:
    """The one with the longest queue."""
    return max(workers, key=lambda each: ((queue := each.get("waiting")) and queue["mean"]) or 0, default=None)


def remedy(figures: RunFigures, code: LimitCode, origin: RunOrigin | None) -> Remedy:
    if (advise := _ADVICE.get(code)) is None:
        return Remedy(_FIXED.get(code), None)
    workers, command = workers_for(figures, code), None
    worker = fullest(workers)
    servers = [each for each in figures["servers"] if worker is None or worker["url"].startswith(each["url"] + "/")]
    if origin and origin.plan.serve and _is_direct(origin.plan, figures):
        with contextlib.suppress(ValueError):  # A key that was hidden may have taken a quote with it.
            command = ServerCommand.parse(origin.plan.serve)
    knobs = EngineKnobs(servers[0] if servers else None, command)
    if code == "unknown" and figures["predicted"]:  # There is no engine to ask.
        return Remedy(None, None)
    text, changes = advise(_Case(figures, workers, knobs, origin.plan if origin else None))
    if not (origin and command and changes and (candidate := changed(command, changes))):
        return Remedy(text, None)
    words = ["loadgen", "ab", str(command), str(candidate), "--config", str(origin.folder.absolute())]
    return Remedy(text, shlex.join(words))


def _is_direct(plan: Plan, figures: RunFigures) -> bool:
    """Whether the load went to the engines themselves, and not to a router before them."""
    engines = {server["url"] for server in figures["servers"] if server["engine"] != "dynamo"}
    return bool(engines) and engines == set(map(server_root, plan.urls))


def _raised(knobs: EngineKnobs, knob: str, to: float, why: str = "") -> _Advice:
    flag, now = knobs.flag(knob), knobs.number(knob)
    value, was = (f"{each:.15g}" for each in (to, now))
    return _Advice(f"raise {flag} {f'from {was} ' if now else ''}to {value}{why}", {flag: value})


def _prefix_cache(case: _Case) -> _Advice:
    if case.knobs.engine == "vllm":
        return _Advice(
            "--enable-prefix-caching", {"--no-enable-prefix-caching": False, "--enable-prefix-caching": True}
        )
    if case.knobs.engine == "sglang":
        return _Advice("drop --disable-radix-cache", {"--disable-radix-cache": False})
    by_trtllm = case.knobs.engine == "trtllm"
    return _Advice("kv_cache_config.enable_block_reuse: true" if by_trtllm else "switch prefix caching on")


def _eviction(case: _Case) -> _Advice:
    knobs = case.knobs
    in_use = any(w["host_capacity_tokens"] or w.get("offload_hits") or w.get("host_kv_usage") for w in case.workers)
    if in_use or knobs.value("host_tier") or (knobs.engine == "vllm" and knobs.number("host_size")):
        knob = next(filter(knobs.number, ("host_size", "host_ratio")), None)
        if knob is None:
            return _Advice(f"make the host tier larger, or {case.another_worker}")
        return _raised(knobs, knob, 2 * knobs.number(knob), ", since the host tier is too small as well")
    if knobs.engine == "vllm":
        flag = knobs.flag("host_size")
        has_connector = knobs.server and "kv_transfer.kv_connector" in knobs.server["settings"]
        if has_connector or any(worker["role"] for worker in case.workers):  # The flag would replace that connector.
            return _Advice("add a host tier: an OffloadingConnector in --kv-transfer-config, within a MultiConnector")
        return _Advice(f"add a host tier with {flag} {HOST_TIER_GIB} (in GiB)", {flag: str(HOST_TIER_GIB)})
    if flag := knobs.flag("host_tier"):
        return _Advice(f"add a host tier with {flag}", {flag: True})
    by_trtllm = knobs.engine == "trtllm"
    return _Advice(
        "add a host tier with kv_cache_config.host_cache_size" if by_trtllm else "give the KV cache more memory"
    )


def _routing(case: _Case) -> _Advice:
    if len(case.workers) == 1 and case.workers[0]["rank_count"] > 1:
        if case.plan and "rank" in case.plan.affinity:
            return _Advice("the server did not keep to --affinity rank; route by session with a router before it")
        return _Advice("pin sessions to ranks with loadgen's --affinity rank, or with a router")
    if case.plan and not case.plan.affinity:
        return _Advice("drop loadgen's --affinity none, so that the router can tell the sessions apart")
    if any(server["engine"] == "dynamo" for server in case.figures["servers"]):
        return _Advice("pin sessions with the frontend's --router-session-affinity-ttl-secs")
    return _Advice("route by session, as with the routers' --policy consistent_hash or manual")


def _room(case: _Case) -> _Advice:
    """More seats help only where the seats are what is full."""
    worker = fullest(case.workers)
    room, knobs = worker and worker["room"], case.knobs
    if worker and room and room["full"] == "kv":
        return _larger_kv_cache(case)
    if not (worker and room and room["full"] == "batch"):
        return _prefill(case) if worker and worker["role"] != "decode" else _Advice(case.another_worker)
    if not knobs.flag("batch"):
        return _Advice("raise the engine's limit on running requests")
    return _raised(knobs, "batch", _growth(case) * (knobs.number("batch") or room["running"] or 1), LARGER_BATCH)


def _growth(case: _Case) -> int:
    """The power of two that makes room for the longest queue. A KV cache that is still full preempts replies."""
    if (worker := fullest(case.workers)) is None or (room := worker["room"]) is None:
        return 2
    longest = ((queue := worker.get("waiting")) and queue["max"] / worker["rank_count"]) or 1
    return 1 << math.ceil(math.log2(1 + longest / (room["running"] or 1)))


def _larger_kv_cache(case: _Case) -> _Advice:
    knobs = case.knobs
    if cap := next(filter(knobs.number, ("kv_blocks", "kv_size")), None):
        return _raised(knobs, cap, _growth(case) * knobs.number(cap), ", if the GPU has the memory")
    if 0 < (share := knobs.number("memory_share")) <= 0.8:
        return _raised(knobs, "memory_share", round(share + 0.1, 3), ", if the GPU has the memory")
    if knobs.value("kv_dtype") in ("auto", "bfloat16", "bf16", "float16"):
        flag = knobs.flag("kv_dtype")
        return _Advice(f"hold twice the tokens with {flag} fp8_e4m3, and check the accuracy", {flag: "fp8_e4m3"})
    return _Advice(f"give the KV cache more GPU memory, or {case.another_worker}")


def _prefill(case: _Case) -> _Advice:
    figures, chunk = case.figures, case.knobs.number("chunk")
    uncached = (figures["tokens"]["input"]["mean"] or 0) * (1 - (figures["cache"]["actual_hit"] or 0))
    if 0 < chunk <= SMALL_CHUNK and chunk < uncached:
        return _raised(case.knobs, "chunk", AMPLE_CHUNK, ", at the price of longer gaps in the other replies")
    split = figures["ttft_split_s"] or {}
    if (split.get("prefill") or 0) > (split.get("queue") or 0):
        return _Advice(f"prefill each prompt on more GPUs{_with(case.knobs, 'gpus', 'a higher ')}")
    return _Advice(case.another_worker)


def _with(knobs: EngineKnobs, knob: str, article: str = "") -> str:
    return f", with {article}{flag}" if (flag := knobs.flag(knob)) else ""


def _frontend(case: _Case) -> _Advice:
    figures, knobs = case.figures, case.knobs
    split = figures["ttft_split_s"] or {}
    frontend_s = max(split.get("frontend") or 0, split.get("decode_frontend") or 0)
    at_a_time = frontend_s * figures["requests"]["ok"] / max(1e-9, figures["measured_s"])
    if at_a_time / max(1, len(case.workers)) < BUSY_FRONTEND * (knobs.number("frontends") or 1):
        return _Advice("give the frontend faster cores; requests seldom wait for each other there")
    if any(server["engine"] == "dynamo" for server in figures["servers"]) or not knobs.flag("frontends"):
        return _Advice("run more frontend processes")
    now = knobs.number("frontends") or max((worker["rank_count"] for worker in case.workers), default=1)
    return _raised(knobs, "frontends", 2 * now, ", to render and tokenize in more processes")


def _transfer(case: _Case) -> _Advice:
    roles = {worker["role"] for worker in case.figures["engines"]["workers"]}
    if "decode" not in roles and not (case.figures["ttft_split_s"] or {}).get("transfer"):
        return _Advice("give the GPU's KV cache more memory, or check the link over which KV arrives")
    if (transfer_rate(case.figures) or 0) < FAST_LINK_BYTES_PER_S:
        return _Advice("check that KV moves over RDMA or NVLink rather than TCP")
    if case.knobs.value("kv_dtype") in ("auto", "bfloat16", "bf16", "float16"):
        return _Advice(f"move half the bytes with {case.knobs.flag('kv_dtype')} fp8_e4m3, and check the accuracy")
    return _Advice("give the workers more links, or place each pair in one NVLink domain")


def transfer_rate(figures: RunFigures) -> float | None:
    """That of the slowest worker, in bytes a second."""
    return min(filter(None, (worker["transfer_bytes_per_s"] for worker in figures["engines"]["workers"])), default=None)


def decode_prefills(figures: RunFigures) -> float:
    """The share of their prompts that the decode workers computed themselves, if it is more than a last block."""
    decoding = [w for w in figures["engines"]["workers"] if w["role"] == "decode" and w.get("offload_hits") is not None]
    given = sum((w.get("gpu_hits") or 0) + (w.get("offload_hits") or 0) for w in decoding)
    share = 1 - given / queries if (queries := sum(w.get("prefix_queries") or 0 for w in decoding)) else 0
    return share if share > 0.1 else 0


def _first_step(case: _Case) -> _Advice:
    if decode_prefills(case.figures):
        return _Advice("read the decode workers' logs for KV that did not arrive")
    return _Advice(case.another_worker)


def _network(case: _Case) -> _Advice:
    if case.plan and _is_direct(case.plan, case.figures):
        return _Advice("measure from a host nearer to the server, with no proxy between")
    return _Advice("measure again without the router, or from a host nearer to the server")


def _unplaced(case: _Case) -> _Advice:
    engines = case.figures["engines"]
    verdicts = {check["verdict"] for check in engines["cross_check"].values()}
    if "more" in verdicts:
        return _Advice("keep other traffic and retries off the engines, since their timings hold those too")
    roles = {worker["role"] for worker in engines["workers"] if worker["samples"]}
    if "fewer" in verdicts or len(roles & {"prefill", "decode"}) == 1 or not any(w["samples"] for w in case.workers):
        return _Advice("name every worker in --metrics, with its metrics switched on")
    return _Advice("switch the engine's tracing on, and look a slow request up by its traceparent")


def _decode(case: _Case) -> _Advice:
    knobs = case.knobs
    speculates = case.figures["acceptance"]["measured"] or (knobs.server and knobs.server["speculation"])
    if speculates or knobs.value("speculation"):
        return _Advice(f"decode on more GPUs{_with(knobs, 'gpus', 'a higher ')}")
    return _Advice(f"use speculative decoding{_with(knobs, 'speculation')}")


_ADVICE: dict[LimitCode, Callable[[_Case], _Advice]] = {
    "no_prefix_cache": _prefix_cache,
    "eviction": _eviction,
    "routing": _routing,
    "queueing": _room,
    "kv_full": _larger_kv_cache,
    "decode_queue": _room,
    "frontend": _frontend,
    "prefill": _prefill,
    "transfer": _transfer,
    "first_step": _first_step,
    "decode": _decode,
    "network": _network,
    "unknown": _unplaced,
}
_FIXED: dict[LimitCode, str] = {
    "client": "give the client more cores or more --procs",
    "errors": "read the server's log from the time of the first error",
    "backlog": "raise loadgen's --conc, or lower the rate",
    "router": "add a worker, or let the router pass requests on sooner if the workers have room",
}
