"""loadgen beside the AgentX harness, a recorded replay in both, and the harness's folders in loadgen."""

import json
import os
import tarfile
import time
from pathlib import Path

import pytest

from loadgen.workload.corpus import open_corpus
from tests.live.common import LOADGEN, TOKENIZER, expect, predict, records, replay, run, server, simulator
from tests.live.harness import bounded, entries, harness_command, scaled
from tests.live.installs import AIPERF
from tests.live.real_engine import MAX_CONTEXT, Case
from tests.support import shared

pytestmark = pytest.mark.harness
LANES, TRACES, SECONDS, WARM_TURNS = 4, 32, 120, 3
SESSION_SPAN_S, SESSION_OUTPUT = 12, 2000
SLOW_STEPS = ("--step-time", 0.008)  # so that neither client is short of processor time


def short_traces(source: Path, out: Path) -> Path:
    """Traces of few requests, those with subagents first, each with its times and replies cut to fit a session."""
    found = []
    for path in sorted(source.rglob("*.json")):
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


def exported_inputs(folder: Path) -> dict[tuple[str, int], float]:
    """The prompt tokens of each measured turn, by conversation and position."""
    rows = [row for row in map(json.loads, (folder / "profile_export.jsonl").open()) if not row.get("error")]
    return {
        (about["conversation_id"], about["turn_index"]): row["metrics"]["input_sequence_length"]["value"]
        for row in rows
        if (about := row["metadata"])["benchmark_phase"] == "profiling"
    }


def test_both_send_the_same_load(tmp_path):
    """Real traces are shortened, so that every lane changes session several times."""
    if not (source := os.environ.get("LIVE_TRACES")):
        with tarfile.open(shared("data/traces/weka.tar.xz")) as archive:
            archive.extractall(source := tmp_path / "corpus", filter="data")
    traces = short_traces(Path(source), tmp_path / "traces")
    with simulator("--tokenizer", TOKENIZER, *SLOW_STEPS) as url:
        for name in "harness", "loadgen":
            command = harness_command(AIPERF, url, "simulated", traces, LANES, SECONDS, tmp_path / name, tmp_path)
            command += ["--warmup-requests-per-lane", WARM_TURNS]
            bounded(command if name == "harness" else [*LOADGEN, *command[command.index("profile") :]])
    compare(tmp_path / "harness", tmp_path / "loadgen")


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


def test_the_harness_plays_what_the_proxy_recorded(tmp_path):
    knobs = ("--count", 1, "--turns", 30, "--wait", 0.4, "--output-tokens", 40, "--subagent-rate", 0)
    run(*LOADGEN, "traces", "synth", "--out", tmp_path / "played", *knobs, check=True, capture_output=True)
    whole = ("--conc", 1, "--warmup", 0, "--start", "0,0", "--requests", 30, "--skip-preflight", "--no-metrics")
    with simulator("--tokenizer", TOKENIZER) as upstream:
        with server(
            *LOADGEN, "record", "--upstream", upstream, "--out", tmp_path / "recorded", "--port", "{port}"
        ) as url:
            replay(tmp_path / "through", url, "--traces", tmp_path / "played", "--tokenizer", TOKENIZER, *whole)
            time.sleep(2)
        for (name, played), found in zip(
            shape(tmp_path / "played").items(), shape(tmp_path / "recorded").values(), strict=True
        ):
            expect(abs(found / played - 1) <= 0.02, f"recorded {name}: {found:,.3f} against {played:,.3f} played")
        bounded(
            harness_command(AIPERF, upstream, "simulated", tmp_path / "recorded", 1, 8, tmp_path / "again", tmp_path)
        )
    count = json.loads((tmp_path / "again/profile_export_aiperf.json").read_text())["request_count"]["avg"]
    expect(count, f"the harness loads the recorded trace and plays {count:.0f} requests of it")


def fitting_traces(source, out):
    """Those that fit the engine's window, with their waits cut to a hundredth."""
    out.mkdir()
    for path in sorted(source.glob("*.json")):
        trace = json.loads(path.read_bytes())
        if max(entry.get("in", 0) + entry.get("out", 0) for entry in entries(trace["requests"])) < MAX_CONTEXT - 500:
            (out / path.name).write_text(json.dumps(scaled(trace, 100)))
    return out


@pytest.mark.vllm
def test_its_runs_on_real_vllm_are_reported_with_its_own_figures_and_predicted(tmp_path, traces, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    traces, folders = fitting_traces(traces, tmp_path / "traces"), {conc: tmp_path / f"conc_{conc}" for conc in (2, 4)}
    with Case("vllm", tmp_path).serve(STANDIN_STEP_MS="10", STANDIN_PREFILL_TPS="40000") as engine:
        for conc, folder in folders.items():
            engine.ask("/reset_prefix_cache", {})  # as in a prediction, each run starts with an empty cache
            command = harness_command(AIPERF, engine.url, "tiny", traces, conc, 90, folder, tmp_path)
            command.remove("--no-server-metrics")
            bounded([*command, "--slice-duration", 1, "--warmup-requests-per-lane", 1])
    for folder in folders.values():
        check_report(folder)
    prediction = predict(folders[2], tmp_path / "predicted", "--like", folders[4])
    for name, error in next(iter(prediction["own_errors"].values())).items():
        expect(abs(error) <= 0.25, f"the fit misses its own run's P90 {name} by {error:+.1%}")
    for name, figure in prediction["points"][0]["figures"].items():
        claim = f"{name} at 4 lanes: {figure['value']:,.4f} predicted from 2, {figure['measured']:,.4f} measured"
        expect(figure["low"] <= figure["measured"] <= figure["high"], claim)


def check_report(folder):
    theirs = json.loads((folder / "profile_export_aiperf.json").read_text())
    ours = json.loads(run(*LOADGEN, "report", folder, "--json", capture_output=True).stdout)
    latencies = {"ttft_s": "time_to_first_token", "itl_s": "inter_token_latency", "e2el_s": "request_latency"}
    pairs = {
        f"{name} {statistic}": (1e3 * ours[own][statistic.replace("avg", "mean")], theirs[name][statistic])
        for own, name in latencies.items()
        for statistic in ("p50", "p90", "p99", "avg")
    }
    pairs["requests"] = ours["requests"]["ok"], theirs["request_count"]["avg"]
    pairs["ideal hit"] = 100 * ours["cache"]["ideal_hit"], theirs["theoretical_prefix_cache_hit"]["avg"]
    for kind in "input", "output":  # its own rates are over the whole phase, and InferenceX's over this span
        rate = theirs[f"{kind}_sequence_length"]["sum"] / theirs["benchmark_duration"]["avg"]
        pairs[f"{kind} tok/s"] = ours["throughput"][f"{kind}_tokens_per_s"], rate
    for name, (own, their) in pairs.items():
        within = 1e-5 if "tok/s" in name else 1e-6  # its span ends at the last token, and ours with that reply
        expect(own == pytest.approx(their, rel=within), f"{folder.name}, {name}: {own:,.4f} against {their:,.4f}")
    checks = {name: check["verdict"] for name, check in ours["engines"]["cross_check"].items()}
    expect(set(checks.values()) == {"agree"} and ours["valid"], f"{folder.name} is valid, and the engine's {checks}")
