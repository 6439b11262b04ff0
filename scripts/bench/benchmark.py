"""loadgen's speed and memory targets, each as a ratio measured in this one run. Linux; needs gcc and psutil.

    python -m scripts.bench.benchmark TRACES [--aiperf AIPERF] [--vllm-rs PATH] [--baseline LOADGEN] [PART...]

TRACES is a folder of WEKA files. The parts are peer, rust, stamps, floor, endpoints, start, lanes, growth and
report; the default is all. vLLM's Rust client is vllm/vllm-rs in its wheel.
The part baseline, which runs only when named, holds this loadgen against another build.
Every client runs under yardstick.py, on one core, against witness.c.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.live.common import LOADGEN, TOKENIZER, Json, expect, failures
from tests.live.harness import entries, harness_command, scaled

HERE = Path(__file__).parent
SPEEDUP = 1000  # so that lanes stream all the time instead of waiting


def workload(source: Path, out: Path, count: int, max_context: int = 10**9) -> Path:
    """The first traces that fit, with their times divided."""
    if out.exists():
        return out
    out.mkdir()
    for path in sorted(source.glob("*.json")):
        trace = json.loads(path.read_bytes())
        if max(entry.get("in", 0) + entry.get("out", 0) for entry in entries(trace["requests"])) > max_context:
            continue
        (out / path.name).write_text(json.dumps(scaled(trace, SPEEDUP), separators=(",", ":")))
        if not (count := count - 1):
            break
    return out


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, work: Path) -> None:
        self.traces, self.work = arguments.traces, work
        self.aiperf, self.vllm_rs, self.other_build = arguments.aiperf, arguments.vllm_rs, arguments.baseline
        self.full, self.light = (
            workload(self.traces, work / "full", 40),
            workload(self.traces, work / "light", 40, 64_000),
        )

    def measure(self, name: str, command: list[Any], *witness: Any) -> Json:
        yardstick = [sys.executable, HERE / "yardstick.py", "--limit-mb", 8000, *witness, "--", *command]
        done = subprocess.run(list(map(str, yardstick)), capture_output=True, text=True)
        figures: Json = json.loads(done.stdout)
        files = Path(shutil.move(figures.pop("files"), self.work))
        for summary in files.glob("out/summary.json"):
            figures["summary"] = json.loads(summary.read_text())
            figures["invalid_reasons"] = figures["summary"]["invalid_reasons"]
        print(f"{name}: {json.dumps({key: value for key, value in figures.items() if key != 'summary'})}", flush=True)
        return figures | {"out": files / "out"}

    def loadgen(
        self,
        name: str,
        traces: Path | None,
        conc: int,
        seconds: float,
        *flags: Any,
        witness: tuple[Any, ...] = (),
        program: list[str] = LOADGEN,
    ) -> Json:
        source = ["--traces", traces] if traces else []
        load = ["--conc", conc, "--duration", seconds, "--warmup", 0, "--out", "{out}", *source, *flags]
        return self.measure(name, [*program, "replay", "--url", "{url}", "--tokenizer", TOKENIZER, *load], *witness)

    def harness(self, name: str, traces: Path, conc: int, seconds: int) -> Json:
        command = harness_command(str(self.aiperf), "{url}", "witness", traces, conc, seconds, "{out}", self.work)
        return self.measure(name, command)

    def target(self, name: str, value: float, least: float = 0, most: float = float("inf")) -> None:
        expect(least <= value <= most, f"{name}: {value:.2f} (target {f'>= {least}' if least else f'<= {most}'})")

    def peer(self) -> None:
        errors = {"ttft_error_p90_ms": 10, "ttft_error_p99_ms": 10}
        for traces, conc, costs in (self.full, 32, (40, 20, 7)), (self.light, 128, (15, 10, 5)):
            ours = self.loadgen(f"loadgen, {traces.name}", traces, conc, 30)
            theirs = self.harness(f"harness, {traces.name}", traces, conc, 30)
            targets = dict(zip(("first_request_s", "peak_mb", "cpu_us_per_token"), costs, strict=True)) | errors
            for key, least in targets.items():
                self.target(f"{traces.name}: harness / loadgen, {key}", theirs[key] / ours[key], least)

    def rust(self) -> None:
        """8k prompts and 400 tokens, five to a lane. The clients take turns, and the median of three runs counts."""
        for conc in 32, 512:
            theirs = f"""{self.vllm_rs} bench serve --backend openai-chat --base-url {{url}} --model witness
                --endpoint /v1/chat/completions --tokenizer {TOKENIZER} --dataset-name random --random-input-len 8000
                --random-output-len 400 --ignore-eos --max-concurrency {conc} --num-prompts {5 * conc} --disable-tqdm"""
            shape = ("--isl", 8000, "--osl", 400, "--requests", 5 * conc)
            runs = [
                (
                    self.loadgen(f"loadgen, {conc} lanes", None, conc, 600, *shape),
                    self.measure("vllm-rs", theirs.split()),
                )
                for _ in range(3)
            ]
            ours, rust = (
                statistics.median(run["cpu_us_per_token"] for run in side) for side in zip(*runs, strict=True)
            )
            self.target(f"{conc} lanes: loadgen / vllm-rs, CPU a token ({ours} and {rust} µs)", ours / rust, most=1)

    def stamps(self) -> None:
        for name, conc, host in ("128 lanes", 128, ()), ("32 lanes beside a busy loop", 32, ("--busy",)):
            ours = self.loadgen(name, self.light, conc, 30, witness=host)
            for token in ("first", "last"):
                self.target(f"{name}: {token} token's P99 error, ms", ours[f"{token}_stamp_error_p99_ms"], most=0.5)
            expect(ours["summary"]["valid"], f"{name}: valid")
        self.loadgen("512 lanes, which has no target", self.light, 512, 30)
        for name, conc, *flags in ("32 lanes", 32), ("a rate", 256, "--rate", 0.5, "--grace", 60):
            ours = self.loadgen(f"scripted stalls, {name}", self.light, conc, 40, *flags, witness=("--stalls",))
            for statistic in ("p50", "p99", "max"):
                ratio = ours["summary"]["chunk_gap_s"][statistic] / ours[f"gap_{statistic}_s"]
                self.target(f"{name}: {statistic} gap, error in %", 100 * abs(ratio - 1), most=2)
            self.target(
                f"{name}: the worst of {ours['stalls']} stalls, error in %", 100 * ours["stall_error_max"], most=2
            )
        ours = self.loadgen("a client that is stopped", self.light, 32, 15, "--grace", 2, witness=("--freeze",))
        expect(
            "client_starved" in ours["invalid_reasons"], "a client that is stopped for a second at a time is invalid"
        )

    def baseline(self) -> None:
        """The builds take turns, and the median of five runs counts: single runs on a shared host differ by half."""
        builds = {"this": LOADGEN, "baseline": [str(self.other_build)]}
        for traces, conc in (self.full, 32), (self.light, 128):
            runs: dict[str, list[Json]] = {name: [] for name in builds}
            for name in [*builds] * 5:
                runs[name].append(self.loadgen(name, traces, conc, 12, "--grace", 1, program=builds[name]))
            for key in ("cpu_us_per_token", "first_request_s"):
                ours, theirs = (statistics.median(run[key] for run in runs[name]) for name in builds)
                self.target(f"{traces.name}: this / baseline, {key}", ours / theirs, most=1.1)

    def floor(self) -> None:
        ours = self.loadgen("loadgen, 512 lanes", self.light, 512, 20)
        bare = self.measure("bare reader, 512 streams", [sys.executable, HERE / "bare_reader.py", "{url}", 512, 20])
        self.target("loadgen / bare reader, CPU a token", ours["cpu_us_per_token"] / bare["cpu_us_per_token"], most=1.5)

    def endpoints(self) -> None:
        """The endpoints take turns, and the median of three runs counts."""
        costs: dict[str, list[float]] = {"chat": [], "messages": [], "responses": []}
        for name in [*costs] * 3:
            ours = self.loadgen(name, self.light, 128, 10, "--grace", 1, "--endpoint", name)
            self.target(f"{name}, failed requests", ours["summary"]["requests"]["failed"], most=0)
            costs[name].append(ours["cpu_us_per_token"])
        chat = statistics.median(costs.pop("chat"))
        for name, cost in zip(costs, map(statistics.median, costs.values()), strict=True):
            self.target(f"{name} / chat, CPU a token ({cost} and {chat} µs)", cost / chat, most=1.3)

    def start(self) -> None:
        folder, lines = workload(self.traces, self.work / "every", 10**9), self.work / "every.jsonl"
        with lines.open("wb") as file:
            file.writelines(path.read_bytes() + b"\n" for path in sorted(folder.iterdir()))
        seconds = {
            path.name: min(
                self.loadgen(f"start, {path.name}", path, 32, 0.5, "--grace", 2)["first_request_s"] for _ in range(3)
            )
            for path in (self.full, folder, lines)
        }
        for name in (folder.name, lines.name):
            self.target(f"first request, {name} / 40 traces", seconds[name] / seconds["full"], most=1.5)

    def lanes(self) -> None:
        every = workload(self.traces, self.work / "every", 10**9)
        for conc, ttft_ms, gap_ms in (1024, 2000, 100), (4096, 10_000, 400):
            slow = ("--ttft-ms", ttft_ms, "--gap-ms", gap_ms)
            ours = self.loadgen(f"loadgen, {conc} lanes", every, conc, 60, "--grace", 10, witness=slow)
            self.target(f"{conc} lanes, failed requests", ours["summary"]["requests"]["failed"], most=0)
            self.target(f"{conc} lanes, peak GB", ours["peak_mb"] / 1000, most=1 if conc == 1024 else 8)

    def growth(self) -> None:
        peaks = []
        for requests in (2000, 20_000):
            flags = ("--requests", requests, "--extra-body", '{"max_completion_tokens": 4}')
            ours = self.loadgen(f"{requests} requests", self.light, 64, 600, *flags, witness=("--ttft-ms", 100))
            peaks.append(ours["peak_under_load_mb"])
        self.target("memory under load, ten times the requests", peaks[1] / peaks[0], most=1.1)

    def report(self) -> None:
        out = self.loadgen("a run to repeat", self.light, 64, 5, "--grace", 2)["out"]
        path = out / "shards/0/records.jsonl"
        records = [line for line in path.read_bytes().splitlines(keepends=True) if b'"phase":"profile"' in line]
        with path.open("wb") as file:
            file.writelines(
                records[n % len(records)].replace(b'"session":"s', b'"session":"%d-' % (n // 5000))
                for n in range(10**6)
            )
        began = time.monotonic()
        subprocess.run([*LOADGEN, "report", out], stdout=subprocess.DEVNULL)
        self.target("report of a million requests, seconds", time.monotonic() - began, most=30)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["peer", "rust", "stamps", "floor", "endpoints", "start", "lanes", "growth", "report"],
    )
    parser.add_argument("--aiperf", help="the aiperf of an environment with agentx-harness==1.0.12")
    parser.add_argument("--vllm-rs", help="vLLM's Rust client")
    parser.add_argument("--baseline", help="the loadgen of another build")
    arguments = parser.parse_intermixed_args()
    for part, option in ("peer", "aiperf"), ("rust", "vllm_rs"), ("baseline", "baseline"):
        if part in arguments.parts and not getattr(arguments, option):
            parser.error(f"the part `{part}` needs --{option.replace('_', '-')}")
    subprocess.run([*LOADGEN, "prefetch", "--tokenizer", TOKENIZER], check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory(prefix="loadgen-benchmark-") as work:
        benchmark = Benchmark(arguments, Path(work))
        for part in arguments.parts:
            getattr(benchmark, part)()
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
