"""What the checks and benchmarks share: servers on loopback that end with their block, runs, and verdicts."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
LOADGEN = [sys.executable, "-m", "loadgen"]
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
Json = dict[str, Any]
failures: list[str] = []


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def run(*command: Any, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), text=True, **options)


@contextlib.contextmanager
def server(*command: Any, port: int | None = None, ready: str = "/health", **options: Any) -> Iterator[str]:
    """`{port}` in the command becomes a free one."""
    port = port or free_port()
    words, url = [str(word).replace("{port}", str(port)) for word in command], f"http://127.0.0.1:{port}"
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        for _ in range(600 * bool(ready)):
            if process.poll() is not None:
                sys.exit(f"{' '.join(words)} ended with status {process.returncode}")
            with contextlib.suppress(OSError), urllib.request.urlopen(url + ready, timeout=5):
                break
            time.sleep(0.1)
        yield url
    finally:
        process.kill()
        process.wait()


def simulator(*flags: Any, port: int | None = None) -> contextlib.AbstractContextManager[str]:
    return server(*LOADGEN, "sim", "--port", "{port}", *flags, port=port)


def replay(out: Path, url: str, *flags: Any) -> Json:
    done = run(*LOADGEN, "replay", "--url", url, "--out", out, *flags, capture_output=True)
    if not (out / "summary.json").exists():
        sys.exit(done.stderr)
    summary: Json = json.loads((out / "summary.json").read_text())
    return summary


def records(out: Path, *phases: str) -> list[Json]:
    return [row for row in map(json.loads, (out / "requests.jsonl").open()) if row["phase"] in phases]


def small_traces(out: Path, max_context: int = 1500, output_tokens: int = 6) -> Path:
    """Synthetic sessions that a CPU engine can read."""
    sizes = ("--system-tokens", 64, "--first-tokens", max_context // 8, "--new-tokens", max_context // 20)
    shape = ("--max-context", max_context, "--output-tokens", output_tokens, "--wait", 0.05, "--turns", 8)
    run(*LOADGEN, "traces", "synth", "--out", out, "--count", 8, *sizes, *shape, check=True, capture_output=True)
    return out


def harness_command(
    aiperf: str, url: str, model: str, traces: Path, conc: int, seconds: int, out: Any, work: Path
) -> list[Any]:
    """The AgentX harness with a cold cache. It takes gigabytes, and more with every lane."""
    waits = [f"AIPERF_{name}_TIMEOUT=1800" for name in ("DATASET_CONFIGURATION", "SERVICE_PROFILE_CONFIGURE")]
    flags = f"""profile --scenario inferencex-agentx-mvp --unsafe-override --url {url} --endpoint-type chat
        --streaming --model {model} --tokenizer {TOKENIZER} --custom-dataset-type weka_trace --concurrency {conc}
        --allow-dataset-wrap --benchmark-duration {seconds} --random-seed 42 --trajectory-start-min-ratio 0.25
        --trajectory-start-max-ratio 0.75 --use-server-token-count --no-gpu-telemetry --no-server-metrics --ui none"""
    cache = f"AIPERF_DATASET_MMAP_CACHE_DIR={tempfile.mkdtemp(dir=work)}"
    return ["env", *waits, cache, aiperf, *flags.split(), "--input-file", traces, "--output-artifact-dir", out]


def expect(holds: object, claim: str) -> None:
    print(f"{'ok    ' if holds else 'FAILED'} {claim}", flush=True)
    failures.extend([] if holds else [claim])
