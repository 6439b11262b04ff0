"""What scraping 32 workers of 2,000 series costs, when a tenth of the series change every second. Needs psutil.

python -m scripts.bench.benchmark_scrape [SECONDS]
"""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from aiohttp import web

from tests.live.common import LOADGEN, expect, failures, run, server

WORKERS, SERIES = 32, 2000
WARM_S = 15  # a series costs more the first time it is seen


async def serve_pages(port: int) -> None:
    """Synthetic pages: half of the series are integer counters, and half are gauges with every digit in use."""
    rng = random.Random(0)
    names = [
        f'vllm:m{n // 20}{"_total" * (n % 2)}{{engine="0",model_name="org/model",bucket="{n}"}} ' for n in range(SERIES)
    ]
    values = [[0.0] * SERIES for _ in range(WORKERS)]
    lines = [[f"{name}0" for name in names] for _ in range(WORKERS)]

    async def page(request: web.Request) -> web.Response:
        worker = int(request.match_info["worker"])
        for n in rng.sample(range(SERIES), SERIES // 10):
            values[worker][n] = values[worker][n] + rng.randrange(1, 5000) if n % 2 else rng.random()
            lines[worker][n] = f"{names[n]}{values[worker][n]}"
        return web.Response(text="\n".join(lines[worker]))

    app = web.Application()
    app.router.add_get("/{worker}/metrics", page)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    await asyncio.Event().wait()


def measure(out: Path, url: str, seconds: float, *flags: str) -> tuple[float, float, float]:
    """The client's P99 loop lag in ms; and the last child's share of a core, and the file's MB an hour."""
    load = [
        "--isl",
        "2000",
        "--osl",
        "200",
        "--conc",
        "32",
        "--duration",
        str(WARM_S + seconds),
        "--tokenizer",
        "builtin",
    ]
    command = [*LOADGEN, "replay", "--url", url, "--out", str(out), *load, *flags]
    process, file = (
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        out / "metrics.jsonl.gz",
    )
    readings = []
    for pause in (WARM_S, seconds):
        time.sleep(pause)
        readings.append((sum(process.children()[-1].cpu_times()[:2]), file.stat().st_size if file.exists() else 0))
    process.wait()
    summary = json.loads((out / "summary.json").read_text())
    assert all(worker["samples"] > seconds for worker in summary["engines"]["workers"])
    cpu_s, size = (after - before for before, after in zip(*readings, strict=True))
    return summary["client"]["loop_lag_s"]["p99"] * 1e3, cpu_s / seconds, size / seconds * 3600 / 1e6


def main(work: Path, seconds: float) -> None:
    run("gcc", "-O2", "-o", work / "witness", Path(__file__).with_name("witness.c"), check=True)
    with (
        server(work / "witness", "{port}", 200, 10, work / "truth.log") as url,
        server(sys.executable, "-m", __spec__.name, "--serve", "{port}", ready="/0/metrics") as pages,
    ):
        alone_ms, _, _ = measure(work / "alone", url, seconds, "--no-metrics")
        workers = ",".join(f"{pages}/{n}/metrics" for n in range(WORKERS))
        lag_ms, share, megabytes = measure(work / "scraped", url, seconds, "--metrics", workers)
    expect(share < 1 / 3, f"the scraper takes {share:.1%} of a core")
    expect(lag_ms - alone_ms < 1, f"P99 loop lag is {lag_ms:.1f} ms with it and {alone_ms:.1f} ms without")
    expect(megabytes < 100, f"its file grows by {megabytes:.0f} MB an hour")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        asyncio.run(serve_pages(int(sys.argv[2])))
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), float(sys.argv[1]) if sys.argv[1:] else 45)
    sys.exit(bool(failures))
