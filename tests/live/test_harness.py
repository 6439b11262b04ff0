#!/usr/bin/env python3
"""loadgen beside the AgentX harness on the simulator, and a recorded replay in both. Needs psutil.

    check_harness.py TRACES PEER_ENV/bin/aiperf [KEEP_IN]

TRACES is a folder of WEKA files. Some are shortened and played, so that every lane changes session several times.
It takes about seven minutes.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from benchmark import entries, scaled
from common import LOADGEN, TOKENIZER, expect, failures, harness_command, records, replay, run, server, simulator

from loadgen.workload.corpus import open_corpus

LANES, TRACES, SECONDS, WARM_TURNS, LIMIT_BYTES = 4, 32, 120, 3, 8e9
SESSION_SPAN_S, SESSION_OUTPUT = 12, 2000
SLOW_STEPS = ("--step-time", 0.008)  # so that neither client is short of processor time


def short_traces(source: Path, out: Path) -> Path:
    """Traces of few requests, those with subagents first, each with its times and replies cut to fit a session."""
    found = []
    for path in sorted(source.glob("*.json")):
        trace = json.loads(path.read_bytes())
        calls = [entry for entry in entries(trace["requests"]) if "in" in entry]
        has_subagents = any(entry["type"] == "subagent" for entry in trace["requests"])
        if 6 <= len(calls) <= (60 if has_subagents else 20) and max(call["in"] for call in calls) < 110_000:
            found.append((not has_subagents, path.name, trace, calls))
    out.mkdir()
    for _, name, trace, calls in sorted(found)[:TRACES]:
        share = min(1, SESSION_OUTPUT / sum(call["out"] for call in calls))
        for call in calls:
            call["out"] = max(2, round(call["out"] * share))
        (out / name).write_text(json.dumps(scaled(trace, max(1, max(call["t"] for call in calls) / SESSION_SPAN_S))))
    return out


def bounded(command: list[Any]) -> None:
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        family = [process, *process.children(recursive=True)]
        if sum(each.memory_info().rss for each in family if each.is_running()) > LIMIT_BYTES:
            for each in family:
                each.kill()
        time.sleep(1)


def exported_inputs(folder: Path) -> dict[tuple[str, int], float]:
    """The prompt tokens of each measured turn, by conversation and position."""
    rows = [row for row in map(json.loads, (folder / "profile_export.jsonl").open()) if not row.get("error")]
    return {
        (about["conversation_id"], about["turn_index"]): row["metrics"]["input_sequence_length"]["value"]
        for row in rows
        if (about := row["metadata"])["benchmark_phase"] == "profiling"
    }


def same_load(aiperf: str, traces: Path, work: Path) -> None:
    with simulator("--tokenizer", TOKENIZER, *SLOW_STEPS) as url:
        for name in "harness", "loadgen":
            command = harness_command(aiperf, url, "simulated", traces, LANES, SECONDS, work / name, work)
            command += ["--warmup-requests-per-lane", WARM_TURNS]
            bounded(command if name == "harness" else [*LOADGEN, *command[command.index("profile") :]])
    compare(work / "harness", work / "loadgen")


def compare(harness: Path, loadgen: Path) -> None:
    rows = records(loadgen, "profile")
    changes = [len({row["generation"] for row in rows if row["lane"] == lane}) - 1 for lane in range(LANES)]
    expect(min(changes) >= 2, f"the lanes changed session {changes} times")
    their_turns, our_turns = exported_inputs(harness), exported_inputs(loadgen)
    their_traces, our_traces = ({name.partition("::")[0] for name, _ in turns} for turns in (their_turns, our_turns))
    only_one = sorted(their_traces ^ our_traces)
    expect(not only_one, f"both played {len(their_traces & our_traces)} traces; only one played {only_one}")
    both = their_turns.keys() & our_turns.keys()
    gaps = sorted(our_turns[turn] - their_turns[turn] for turn in both)
    print(f"       {len(both)} turns in both, of {len(our_turns)} and the harness's {len(their_turns)}")
    print(f"       their prompts are longer here by {gaps[0]:+.0f} to {gaps[-1]:+.0f} tokens")
    figures = [json.loads((folder / "profile_export_aiperf.json").read_text()) for folder in (harness, loadgen)]
    means = ("request_count", "input_sequence_length", "output_sequence_length", "theoretical_prefix_cache_hit")
    rates = ("output_token_throughput", "total_token_throughput")
    for name, statistic in *((name, "avg") for name in (*means, *rates)), ("inter_token_latency", "p90"):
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
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(sys.argv[3] if len(sys.argv) == 4 else scratch)
        work.mkdir(parents=True, exist_ok=True)
        same_load(sys.argv[2], short_traces(Path(sys.argv[1]), work / "traces"), work)
        recording(sys.argv[2], work)
    sys.exit(bool(failures))
