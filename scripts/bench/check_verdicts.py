"""loadgen's verdicts on simulators whose truth is known. Run it on a quiet machine.

python -m scripts.bench.check_verdicts [compare] [causes] [knee] [canary] [cache]
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.live.common import LOADGEN, Json, expect, failures, replay, run, simulator, small_traces


def output(*arguments: Any) -> Json:
    found: Json = json.loads(run(*LOADGEN, *arguments, "--json", capture_output=True).stdout)
    return found


def compare(work: Path) -> None:
    load = ("--traces", small_traces(work / "traces", 30_000, 40), "--conc", 16, "--duration", 8, "--warmup", 1)
    for name, slowdown in [*((str(n), 1) for n in range(20)), *((f"slow{n}", 1.1) for n in range(3))]:
        with simulator("--step-time", "10ms", "--prefill-rate", 200_000, "--slowdown", slowdown) as url:
            replay(work / name, url, *load)
    alike = [output("compare", work / str(n), work / str(n + 1))["verdict"] for n in range(0, 20, 2)]
    expect(
        alike.count("within noise") >= 9, f"like with like is within noise {alike.count('within noise')} of 10 times"
    )
    slower = [output("compare", work / str(n), work / f"slow{n}")["verdict"] for n in range(3)]
    expect(set(slower) == {"worse"}, f"10% slower is {', '.join(slower)}")


def causes(work: Path) -> None:
    """Each planted cause must be the first that `compare` names, and a repeat must have none."""
    load = ("--traces", small_traces(work / "traces", 40_000, 40), "--conc", 12, "--duration", 12, "--warmup", 1)
    usual = {"--workers": 3, "--step-time": "15ms", "--prefill-rate": 60_000, "--frontend-rate": "1m"}
    planted: dict[str, tuple[str | None, Json]] = {
        "usual": (None, {}),
        "a repeat": (None, {}),
        "a small cache": ("eviction", {"--cache-tokens": 45_000}),
        "round robin": ("routing", {"--router": "round_robin"}),
        "slow prefill": ("prefill", {"--prefill-rate": 24_000}),
        "slow decode": ("decode", {"--step-time": "30ms"}),
        "a slow frontend": ("frontend", {"--frontend-rate": 200_000}),
        "a slow worker": ("worker", {"--slow-worker": 2.5}),
        "a dead worker": ("worker", {"--fault": "die:8"}),
    }
    for name, (code, flags) in planted.items():
        with simulator(*(word for pair in (usual | flags).items() for word in pair)) as url:
            limit = replay(work / name, url, *load)["limited_by"]
        found = output("compare", work / "usual", work / name)["points"][0]["explanation"]
        named = [cause["code"] for cause in found["causes"]]
        expect(named[:1] == ([code] if code else []), f"{name}: limited by {limit['code']}; {found['sentence']}")


def knee(work: Path) -> None:
    for batch in (4, 12, 32, 100):
        with simulator("--max-batch", batch, "--step-time", "25ms", "--sequence-time", 0) as url:
            shape = ("--isl", 200, "--osl", 20, "--duration", 3, "--out", work / str(batch))
            run(*LOADGEN, "stress", "--url", url, *shape, capture_output=True)
        found = json.loads((work / f"{batch}/stress.json").read_text())
        claim = f"a batch of {batch}: knee {found['knee']}, {found['ended_by']['code']}, recovered {found['recovered']}"
        expect(batch / 2 <= (found["knee"] or 0) <= batch * 2, claim)


def canary(work: Path) -> None:
    load = ("--isl", 2000, "--osl", 40, "--conc", 16, "--duration", 4, "--canary")
    with simulator() as url:
        healthy = [replay(work / str(n), url, *load, "--seed", n)["canary"] for n in range(20)]
    quiet = sum(each["status"] == "healthy" for each in healthy)
    expect(
        quiet == 20, f"the canary is quiet in {quiet} of 20 healthy runs, of {sum(h['probes'] for h in healthy)} probes"
    )
    for name, fault, size in ("size", "corrupt:10000", 16_384), ("batch", "corrupt:3000@8", 4096):
        with simulator("--fault", fault) as url:
            bad = replay(work / name, url, *load)["canary"]["smallest_bad"]
        expect(bad and bad["size"] == size, f"with {fault} it names {bad}")


def cache(work: Path) -> None:
    load = ("--conc", 16, "--duration", 20, "--speedup", 100, "--warmup", 1)
    for size in ("500k", "1m", "1500k", "4m"):
        server = ("--itl", "5ms", "--prefill-rate", "1m", "--cache-tokens", size)
        predicted = output("traces", "stats", *load, *server)["cache"][0]["hit"]
        with simulator("--cache-tokens", size) as url:
            measured = replay(work / size, url, *load)["cache"]["actual_hit"]
        expect(abs(measured - predicted) < 0.05, f"a cache of {size}: {measured:.1%} hit, {predicted:.1%} predicted")


if __name__ == "__main__":
    parts = {check.__name__: check for check in (compare, causes, knee, canary, cache)}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder))
    sys.exit(bool(failures))
