"""A real vLLM or SGLang under test: starting it, reading its own figures, and holding a run folder against them.

Nothing here imports loadgen, so that a misreading there is not repeated here.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tests.live.common import Json, expect, free_port, records, replay, run
from tests.live.installs import HOME, SET_UP

READY_S = 400
MAX_CONTEXT = 24_000
ROOMY, SMALL = 1_600_000, 32_000  # tokens of KV
VLLM_BLOCK = 64
CURVE, K, LENGTH = "minimaxm3_eagle3_gqa", 3, 2.78
TRUE_OF_SHORT_RUNS = ("too few samples for a reliable P90", "drifts through the window", "traces that pass")
ISOLATED = "LOADGEN_CHECK_ISOLATED"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def isolate() -> None:
    """Starts this program again in a network that has only loopback: torch's store listens on every interface."""
    if os.environ.get(ISOLATED):
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        return
    unshare = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or run(*unshare, "true").returncode:
        sys.exit(f"the engines listen on every interface, so this needs `{' '.join(unshare)}` to work")
    sys.stdout.flush()
    os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], os.environ | {ISOLATED: "1"})


def unwind_on_sigterm() -> None:
    """The engines have process groups of their own, which would outlive us."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


class Page:
    """One reading of /metrics."""

    def __init__(self, text: str) -> None:
        self.series = [
            (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^([\w:]+)(\{.*\})? (\S+)$", text, re.MULTILINE)
        ]

    def total(self, metric: str, **wanted: str) -> float:
        return sum(value for name, labels, value in self.series if name == metric and wanted.items() <= labels.items())

    def label(self, metric: str, label: str) -> str:
        return next(labels[label] for name, labels, _ in self.series if name == metric)


class Counts(NamedTuple):
    prompt: float
    generated: float
    gpu_hits: float
    host_hits: float
    drafts: float
    drafted_output: float  # what the steps that drafted gave, with their bonus tokens

    def since(self, earlier: "Counts") -> "Counts":
        return Counts(*(now - then for now, then in zip(self, earlier, strict=True)))


@dataclass
class Engine:
    kind: str  # vllm or sglang
    url: str
    log: Path
    process: subprocess.Popen[bytes]

    def ask(self, path: str, body: Json | None = None, timeout_s: float = 200) -> str:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        with DIRECT.open(request, timeout=timeout_s) as reply:
            return str(reply.read().decode())

    def complete(self, prompt: str, tokens: int = 1) -> Json:
        """The reply's usage."""
        model = json.loads(self.ask("/v1/models"))["data"][0]["id"]
        body = {"model": model, "prompt": prompt, "max_tokens": tokens, "ignore_eos": True}
        usage: Json = json.loads(self.ask("/v1/completions", body))["usage"]
        return usage

    def wait(self) -> None:
        """Until it has generated something, since the first request may compile kernels."""
        deadline = time.monotonic() + READY_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self.ask("/health")
                self.complete("Hello", 8)
                return
            time.sleep(0.5)
        raise RuntimeError(f"{self.log.read_text(errors='replace')[-4000:]}\n{self.kind} did not start; see {self.log}")

    def page(self) -> Page:
        return Page(self.ask("/metrics"))

    def counts(self) -> Counts:
        total = self.page().total
        if self.kind == "vllm":
            drafts = total("vllm:spec_decode_num_drafts_total")
            return Counts(
                prompt=total("vllm:prompt_tokens_total"),
                generated=total("vllm:generation_tokens_total"),
                gpu_hits=total("vllm:prompt_tokens_by_source_total", source="local_cache_hit"),
                host_hits=total("vllm:prompt_tokens_by_source_total", source="external_kv_transfer"),
                drafts=drafts,
                drafted_output=drafts + total("vllm:spec_decode_num_accepted_tokens_total"),
            )
        return Counts(
            prompt=total("sglang:prompt_tokens_total"),
            generated=total("sglang:generation_tokens_total"),
            gpu_hits=total("sglang:cached_tokens_total", cache_source="device"),
            host_hits=total("sglang:cached_tokens_total", cache_source="host"),
            drafts=total("sglang:realtime_spec_verify_calls_total"),
            drafted_output=total("sglang:realtime_tokens_total", mode="decode"),
        )

    def version(self) -> str:
        return str(json.loads(self.ask("/version" if self.kind == "vllm" else "/server_info"))["version"])

    def capacity(self) -> int:
        """Tokens of KV on one rank. vLLM's comes from its log, which loadgen never sees."""
        if self.kind == "sglang":
            return int(json.loads(self.ask("/server_info"))["max_total_num_tokens"])
        return int(re.findall(r"KV cache size: ([\d,]+) tokens", self.log.read_text())[-1].replace(",", ""))


@contextlib.contextmanager
def started(kind: str, command: Sequence[Any], log: Path, env: dict[str, str]) -> Iterator[Engine]:
    """`{port}` in the command becomes a free one. The caller waits, so that several can load at once."""
    port = free_port()
    words = [str(word).replace("{port}", str(port)) for word in command]
    with log.open("w") as file:
        process = subprocess.Popen(words, stdout=file, stderr=file, env=os.environ | env, start_new_session=True)
    try:
        yield Engine(kind, f"http://127.0.0.1:{port}", log, process)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class Run:
    """A run folder, and what the engine counted from before its first request to after its last."""

    name: str
    folder: Path
    engine: Engine
    counted: Counts

    def __post_init__(self) -> None:
        self.summary: Json = json.loads((self.folder / "summary.json").read_text())
        self.worker: Json = next(iter(self.summary["engines"]["workers"]), {})
        self.server: Json = next(iter(self.summary.get("servers", [])), {})

    def expect(self, holds: object, claim: str) -> None:
        expect(holds, f"{self.name}: {claim}")

    def same(self, what: str, ours: float | None, theirs: float, within: float = 0) -> None:
        shown = "nothing" if ours is None else f"{round(ours, 4):,.10g}"
        allowed = f" (within {round(within, 4):,.10g})" if within else ""
        agrees = ours is not None and abs(ours - theirs) <= within + 1e-9
        self.expect(agrees, f"{what}: loadgen {shown}, the engine {round(theirs, 4):,.10g}{allowed}")

    def check_valid(self, *true_warnings: str) -> None:
        """Any warning is false unless it is listed. A warning that the caller lists must be there."""
        summary, allowed = self.summary, [*TRUE_OF_SHORT_RUNS, *true_warnings]
        requests = summary["requests"]
        sound = summary["valid"] and not requests["failed"] and not requests["overflowed"]
        self.expect(sound, f"valid, with {requests['ok']} successes and no failure {summary['invalid_explanations']}")
        if requests["cancelled"]:
            allowed.append("cancelled at the end")
        if summary["acceptance"]["golden"]:
            allowed.append("--thinking: no switch is known")  # SmolLM2's template has none
        false = [text for text in summary["warnings"] if not any(part in text for part in allowed)]
        self.expect(not false, f"no false warning {false}")
        for part in true_warnings:
            self.expect(any(part in text for text in summary["warnings"]), f"it warns {part!r}")

    def measured(self) -> Counts:
        """The engine's counts, less the usage that it gave for the preflight and the warm-up."""
        rows = records(self.folder, "probe", "warmup")
        prompt, generated, cached = (
            sum(row[field] or 0 for row in rows) for field in ("input_tokens", "output_tokens", "cached_tokens")
        )
        return self.counted.since(Counts(prompt, generated, cached, 0, 0, 0))

    def engine_hit(self) -> float:
        theirs = self.measured()
        return (theirs.gpu_hits + theirs.host_hits) / theirs.prompt

    def check_tokens(self) -> None:
        """Exactly, unless a request was cut off: the engine may have counted any part of that one."""
        summary, worker, theirs = self.summary, self.worker, self.measured()
        rows = records(self.folder, "profile")
        done, cut = [row for row in rows if not row["error"]], [row for row in rows if row["error"]]
        as_planned = all(
            (row["input_tokens"], row["output_tokens"], row.get("finish_reason"))
            == (row["planned_input_tokens"], row["planned_output_tokens"], "length")
            for row in done
        )
        self.expect(done and as_planned, f"all {len(done)} prompts and replies had their planned length")
        cut_prompt = sum(row["planned_input_tokens"] for row in cut)
        cut_output = sum(row["planned_output_tokens"] for row in cut)
        late = 0.01 if cut else 0  # between loadgen's last scrape and the engine's noticing the hang-up
        self.same("client's prompt tokens", summary["tokens"]["input_total"], theirs.prompt, cut_prompt)
        self.same("client's output tokens", summary["tokens"]["output_total"], theirs.generated, cut_output)
        self.same("worker's prompt tokens", worker["prompt_tokens"], theirs.prompt, late * theirs.prompt)
        self.same("worker's output tokens", worker["generated_tokens"], theirs.generated, late * theirs.generated)
        hit = self.engine_hit()
        self.same("worker's hit rate", worker["hit_rate"], hit, late)
        self.same("total hit rate", summary["engines"]["totals"]["hit_rate"], hit, late)
        self.same("client's hit rate", summary["cache"]["actual_hit"], hit, cut_prompt / theirs.prompt)

    def check_server(self, ranks: int = 1, caching: bool = True, k: int | None = None) -> None:
        engine, server = self.engine, self.server
        self.same("worker's KV capacity", self.worker["capacity_tokens"], engine.capacity())
        self.same("server's KV capacity", server.get("gpu_kv_tokens"), engine.capacity())
        named = [server.get(field) for field in ("engine", "version", "ranks", "prefix_caching")]
        named.append((server.get("speculation") or {}).get("k"))
        real = [engine.kind, engine.version(), ranks, caching, k]
        self.expect(named == real, f"engine, version, ranks, prefix caching and K: loadgen {named}, really {real}")
        stored = json.loads((self.folder / "run.json").read_text()).get("servers") or [{}]
        self.expect(stored[0].get("version") == engine.version(), "run.json names the version too")

    def check_diagnosis(self, *codes: str) -> None:
        found = self.summary["limited_by"]
        self.expect(found["code"] in codes, f"limited by {' or '.join(codes)}: {found['code']} ({found['reason']})")

    def check_no_loss(self) -> None:
        """Which stage takes the time depends on the host's speed; whether the cache holds the sessions does not."""
        hit, ideal = self.engine_hit(), self.summary["cache"]["ideal_hit"]
        # It can pass the ideal, since sessions of one trace share their system message.
        self.expect(hit > max(0, ideal - 0.02), f"the engine hit {hit:.1%}, of an ideal {ideal:.1%}")
        self.check_no_blame()
        if self.worker["waiting"]["mean"] >= 1:  # stages are ranked by cost, so a standing queue need not be first
            self.expect("queueing" in self.causes(), f"a standing queue is named: {self.causes()}")

    def causes(self) -> set[str]:
        found = self.summary["limited_by"]
        return {cause["code"] for cause in (found, *found["others"])}

    def check_no_blame(self) -> None:
        named = self.causes()
        self.expect(named <= {"none", "queueing", "frontend", "prefill", "decode"}, f"no fault is blamed: {named}")

    def check_split(self) -> None:
        split, mean_s = self.summary["ttft_split_s"] or {}, self.summary["ttft_s"]["mean"]
        known = {part: round(seconds, 4) for part, seconds in split.items() if seconds is not None}
        self.expect(known.keys() == {"outside", "frontend", "queue", "prefill"}, f"TTFT splits into {known}")
        self.same("the sum of the split, in ms", 1e3 * sum(known.values()), 1e3 * mean_s, 1)

    def check_verified(self) -> None:
        acceptance, counted = self.summary["acceptance"], self.counted
        self.expect(acceptance["status"] == "verified", f"the pin is {acceptance['status']}: {acceptance['reason']}")
        length = counted.drafted_output / max(1, counted.drafts)
        self.same(f"AL over {counted.drafts:,.0f} drafts", acceptance["measured"], length, 0.005)
        self.same("worker's AL", self.worker["acceptance_length"], length, 0.005)


@dataclass
class Case:
    """One test's servers and runs, whose logs and folders go to `out`."""

    kind: str
    out: Path
    traces: Path | None = None

    @property
    def home(self) -> Path:
        return HOME / self.kind

    @contextlib.contextmanager
    def serve(self, *flags: Any, kv_tokens: int | None = ROOMY, **env: str) -> Iterator[Engine]:
        """At a lower priority, since the client may share its cores."""
        command = ["nice", SET_UP / self.kind / "serve.sh", self.home, "{port}", *flags]
        if self.kind == "vllm":
            command.append("--enable-prompt-tokens-details")
            if kv_tokens:
                command += ["--num-gpu-blocks-override", kv_tokens // VLLM_BLOCK, "--max-model-len", MAX_CONTEXT]
        else:
            command += ["--enable-metrics", "--enable-cache-report"]
            if kv_tokens:
                command += ["--max-total-tokens", kv_tokens]
        began, log = time.monotonic(), self.out / f"{self.kind}-{len(list(self.out.glob('*.log')))}.log"
        with started(self.kind, command, log, {"VLLM_SERVER_DEV_MODE": "1", **env}) as engine:
            engine.wait()
            print(f"       {self.kind} {engine.version()} was ready in {time.monotonic() - began:.0f} s", flush=True)
            yield engine

    def play(self, engine: Engine, name: str, *flags: Any) -> Run:
        """The served name hides the model, so loadgen has to find the tokenizer from what the engine tells."""
        folder, before = self.out / f"{self.kind}-{name.replace(' ', '-')}", engine.counts()
        replay(folder, engine.url, "--apply-chat-template", "--require-metrics", "--wait", 30, *flags)
        return Run(f"{self.kind} {name}", folder, engine, engine.counts().since(before))

    def replay(self, engine: Engine, name: str, conc: int, requests: int, *flags: Any) -> Run:
        """A number of requests with time to end, so that none is cut off however slow the host is."""
        workload = ("--traces", self.traces, "--max-context-length", MAX_CONTEXT, "--speedup", 1000, "--warmup", 0)
        load = ("--conc", conc, "--requests", requests, "--duration", 600, "--grace", 600)
        return self.play(engine, name, *workload, *load, *flags)


def golden(curve: str = CURVE, k: int = K) -> list[Any]:
    return ["--golden", curve, "--k", k, "--thinking", "on"]
