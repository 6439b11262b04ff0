"""What the live tests and the benchmarks share: servers on loopback that end with their block, runs, and verdicts.

It does without pytest, which a benchmark's host may lack.
"""

import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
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
                raise RuntimeError(f"{' '.join(words)} ended with status {process.returncode}")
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
        raise RuntimeError(done.stderr)
    summary: Json = json.loads((out / "summary.json").read_text())
    return summary


def predict(fitted: Path, out: Path, *flags: Any) -> Json:
    done = run(*LOADGEN, "predict", fitted, "--out", out, "--json", *flags, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    prediction: Json = json.loads(done.stdout)
    return prediction


def records(out: Path, *phases: str) -> list[Json]:
    return [row for row in map(json.loads, (out / "requests.jsonl").open()) if row["phase"] in phases]


def small_traces(out: Path, max_context: int = 1500, output_tokens: int = 6) -> Path:
    """Synthetic sessions that a CPU engine can read."""
    sizes = ("--system-tokens", 64, "--first-tokens", max_context // 8, "--new-tokens", max_context // 20)
    shape = ("--max-context", max_context, "--output-tokens", output_tokens, "--wait", 0.05, "--turns", 8)
    run(*LOADGEN, "traces", "synth", "--out", out, "--count", 8, *sizes, *shape, check=True, capture_output=True)
    return out


def expect(holds: object, claim: str) -> None:
    """Prints the claim with its figures. One that does not hold fails the test or the benchmark at its end."""
    print(f"{'ok    ' if holds else 'FAILED'} {claim}", flush=True)
    failures.extend([] if holds else [claim])
