"""Running the AgentX harness, and shaping traces in its format."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from tests.live.common import TOKENIZER, Json

LIMIT_BYTES = 8e9


def harness_command(
    aiperf: Any, url: str, model: str, traces: Path, conc: int, seconds: int, out: Any, work: Path
) -> list[Any]:
    """The AgentX harness with a cold cache. It takes gigabytes, and more with every lane."""
    waits = [f"AIPERF_{name}_TIMEOUT=1800" for name in ("DATASET_CONFIGURATION", "SERVICE_PROFILE_CONFIGURE")]
    flags = f"""profile --scenario inferencex-agentx-mvp --unsafe-override --url {url} --endpoint-type chat
        --streaming --model {model} --tokenizer {TOKENIZER} --custom-dataset-type weka_trace --concurrency {conc}
        --allow-dataset-wrap --benchmark-duration {seconds} --random-seed 42 --trajectory-start-min-ratio 0.25
        --trajectory-start-max-ratio 0.75 --use-server-token-count --no-gpu-telemetry --no-server-metrics --ui none"""
    cache = f"AIPERF_DATASET_MMAP_CACHE_DIR={tempfile.mkdtemp(dir=work)}"
    return ["env", *waits, cache, aiperf, *flags.split(), "--input-file", traces, "--output-artifact-dir", out]


def bounded(command: list[Any]) -> None:
    """Runs the command, and ends it if it takes more memory than the limit."""
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        family = [process, *process.children(recursive=True)]
        if sum(each.memory_info().rss for each in family if each.is_running()) > LIMIT_BYTES:
            for each in family:
                each.kill()
        time.sleep(1)


def entries(requests: list[Json]) -> Iterator[Json]:
    for request in requests:
        yield request
        yield from entries(request.get("requests", []))


def scaled(trace: Json, speedup: float) -> Json:
    for entry in entries(trace["requests"]):
        entry.update({key: entry[key] / speedup for key in ("t", "api_time", "think_time", "ttft") if entry.get(key)})
        entry.update({"duration_ms": round(entry["duration_ms"] / speedup)} if entry.get("duration_ms") else {})
    return trace
