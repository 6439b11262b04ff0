"""A long run against a simulator with every fault on: memory and open files must stay flat. Linux; needs psutil.

python -m scripts.bench.soak [MINUTES]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.live.common import LOADGEN, expect, failures, simulator, small_traces


def own_mb(process: psutil.Process) -> float:
    """Without mapped files, whose proportional share moves as other programs start and end."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon:")) * 1024 / 1e6


def main(work: Path, seconds: int) -> None:
    load = f"--conc 32 --warmup 0 --start 0,0 --duration {seconds} --request-timeout 5 --failure-limit 1 --canary"
    traces, samples = small_traces(work / "traces", max_context=30_000, output_tokens=60), []
    with simulator("--fault", "all", "--cache-tokens", "1m", "--step-time", "10ms") as url:
        command = [*LOADGEN, "replay", "--url", url, "--traces", str(traces), "--out", str(work / "run"), *load.split()]
        process = psutil.Popen([*command, "--cancel-rate", "2%"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for _ in range(seconds // 2):
            time.sleep(2)
            family = [process, *process.children()]
            samples.append((sum(map(own_mb, family)), sum(p.num_fds() for p in family)))
        process.wait()
    summary, fifth = json.loads((work / "run/summary.json").read_text()), len(samples) // 5
    print(summary["requests"], {error["kind"]: error["count"] for error in summary["errors"]})
    for name, values in zip(("MB", "open files"), zip(*samples, strict=True), strict=True):
        early, late = statistics.median(values[fifth : 2 * fifth]), statistics.median(values[-fifth:])
        expect(late <= 1.1 * early, f"{name}: {early:.0f} in the second fifth, {late:.0f} in the last")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), round(60 * float(sys.argv[1])) if sys.argv[1:] else 1200)
    sys.exit(bool(failures))
