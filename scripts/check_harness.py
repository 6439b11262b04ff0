#!/usr/bin/env python3
"""loadgen beside the AgentX harness on the simulator, and a recorded replay in both. Needs psutil.

    check_harness.py TRACES PEER_ENV/bin/aiperf

TRACES is a folder of WEKA files. Twelve long ones are played, ten times faster than recorded.
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
from benchmark import entries, scaled
from common import LOADGEN, TOKENIZER, expect, failures, harness_command, records, replay, run, server, simulator

from loadgen.workload.corpus import open_corpus

LANES, SECONDS, LIMIT_BYTES = 12, 60, 8e9


def long_traces(source: Path, out: Path) -> Path:
    """Long enough that no lane changes session: the two tools choose the next one differently."""
    out.mkdir()
    for path in sorted(source.glob("*.json")):
        trace = json.loads(path.read_bytes())
        calls = [entry for entry in entries(trace["requests"]) if "in" in entry]
        times = [call["t"] for call in calls]
        steady = len(calls) >= 30 and max(b - a for a, b in pairwise(times)) < 900
        if steady and times[-1] > 40 * SECONDS and max(call["in"] for call in calls) < 200_000:
            (out / path.name).write_text(json.dumps(scaled(trace, 10)))
        if len(list(out.iterdir())) == LANES:
            break
    return out


def bounded(command: list[Any]) -> None:
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        family = [process, *process.children(recursive=True)]
        if sum(each.memory_info().rss for each in family if each.is_running()) > LIMIT_BYTES:
            for each in family:
                each.kill()
        time.sleep(1)


def same_load(aiperf: str, traces: Path, work: Path) -> None:
    figures = []
    for name, prefix in ("harness", None), ("loadgen", [*LOADGEN]):
        with simulator("--tokenizer", TOKENIZER) as url:
            command = harness_command(aiperf, url, "simulated", traces, LANES, SECONDS, work / name, work)
            bounded(command if prefix is None else [*prefix, *command[command.index("profile") :]])
        figures.append(json.loads((work / name / "profile_export_aiperf.json").read_text()))
    expect({row["generation"] for row in records(work / "loadgen", "profile")} == {0}, "no lane changed session")
    means = ("request_count", "input_sequence_length", "output_sequence_length", "theoretical_prefix_cache_hit")
    for name, statistic in *((name, "avg") for name in means), ("inter_token_latency", "p90"):
        theirs, ours = (each[name][statistic] for each in figures)
        expect(abs(ours / theirs - 1) <= 0.03, f"{name} {statistic}: {ours:,.2f} against the harness's {theirs:,.2f}")


def shape(folder: Path) -> dict[str, float]:
    corpus = open_corpus(str(folder))
    turns = [turn for n in range(len(corpus)) for stream in corpus.load(n).streams for turn in stream.turns]
    calls = [entry for n in range(len(corpus)) for entry in entries(corpus.raw(n)["requests"]) if "in" in entry]
    return {
        "input tokens": sum(call["in"] for call in calls),
        "output tokens": sum(call["out"] for call in calls),
        "seconds of waiting": sum(turn.delay_s or 0 for turn in turns),
        "ideal hit": sum(turn.hit_blocks for turn in turns) / sum(turn.total_blocks for turn in turns),
    }


def recording(aiperf: str, work: Path) -> None:
    knobs = ("--count", 1, "--turns", 30, "--wait", 0.4, "--output-tokens", 40, "--subagent-rate", 0)
    run(*LOADGEN, "traces", "synth", "--out", work / "played", *knobs, check=True, capture_output=True)
    whole = ("--conc", 1, "--warmup", 0, "--start", "0,0", "--requests", 30, "--skip-preflight", "--no-metrics")
    with simulator("--tokenizer", TOKENIZER) as upstream:
        with server(*LOADGEN, "record", "--upstream", upstream, "--out", work / "recorded", "--port", "{port}") as url:
            replay(work / "through", url, "--traces", work / "played", "--tokenizer", TOKENIZER, *whole)
            time.sleep(2)
        for (name, played), found in zip(
            shape(work / "played").items(), shape(work / "recorded").values(), strict=True
        ):
            expect(abs(found / played - 1) <= 0.02, f"recorded {name}: {found:,.3f} against {played:,.3f} played")
        bounded(harness_command(aiperf, upstream, "simulated", work / "recorded", 1, 8, work / "again", work))
    count = json.loads((work / "again/profile_export_aiperf.json").read_text())["request_count"]["avg"]
    expect(count, f"the harness loads the recorded trace and plays {count:.0f} requests of it")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        same_load(sys.argv[2], long_traces(Path(sys.argv[1]), Path(folder, "traces")), Path(folder))
        recording(sys.argv[2], Path(folder))
    sys.exit(bool(failures))
