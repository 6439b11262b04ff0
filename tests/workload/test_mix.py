import json
from collections import Counter

import msgspec
import pytest

import loadgen
from loadgen.plan.options import make_plan
from loadgen.results.schema import Summary
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.mix import corpus_for
from tests.support import Mock, growing, replay
from tests.workload.support import row, write


@pytest.fixture
def sources(tmp_path):
    """Their traces have the same names and ids."""
    agents = growing(tmp_path / "agents", count=3, turns=4, blocks=200, step=100, out=7, system_tokens=640)
    return str(agents), str(growing(tmp_path / "chats", count=2, turns=1, blocks=12, out=9, system_tokens=640))


def corpus_of(*traces):
    plan = make_plan(traces=traces)
    return corpus_for(plan, plan.traces)


@pytest.mark.parametrize("weights", [("", ":3"), (":0.25", ":0.75"), (":25", ":75")])
def test_each_source_has_its_share_of_any_run_of_sessions(sources, weights):
    corpus = corpus_of(*map("".join, zip(sources, weights, strict=True)))
    traces = [corpus.load(index) for index in range(len(corpus))]
    for first in range(len(traces) - 3):
        assert Counter(trace.source for trace in traces[first : first + 4]) == {sources[0]: 1, sources[1]: 3}
    assert len({(trace.source, trace.id) for trace in traces}) == 5
    assert corpus.digest == corpus_of(sources[0], sources[1] + ":3").digest != corpus_of(*sources).digest


def test_one_source_stays_a_string_and_a_path_with_a_colon_is_not_cut(tmp_path, sources):
    assert make_plan(traces=[tmp_path]).saved()["traces"] == str(tmp_path)
    timed = str(growing(tmp_path / "run-12:30"))
    assert (corpus_of(timed, sources[0]).sources, corpus_of(timed, sources[0]).weights) == ((timed, sources[0]), [1, 1])


def test_arrival_logs_keep_their_times_unless_they_have_weights(tmp_path):
    one, other = (
        str(write(tmp_path / f"{ms}.jsonl", [row(512, [1], timestamp=t) for t in (0, ms)])) for ms in (700, 300)
    )
    assert corpus_of(one, other).arrivals() == pytest.approx([0, 0, 0.3, 0.7])
    weighted = corpus_of(one, f"{other}:2")
    assert weighted.arrivals() is None and "arrival times are not used" in weighted.notes[0]


@pytest.mark.parametrize(
    ("suffix", "words"), [("", "given twice"), ("/../chats:0", "above 0"), ("x:2", "No such file")]
)
def test_a_wrong_mix_is_refused(sources, refused, suffix, words):
    assert words in refused("traces", "stats", sources[0], sources[0] + suffix)


def test_the_figures_and_objectives_of_each_source_show_who_suffers(tmp_path, sources):
    plan = make_plan(traces=[sources[0], f"{sources[1]}:3"], conc=1, requests=70, warmup=0, slo="ttft.p90<100ms")
    rehearse(plan, corpus_for(plan, plan.traces), Settings(prefill_rate=20_000), tmp_path / "run")
    summary = loadgen.load_run(tmp_path / "run").summary
    agents, chats = summary["sources"]
    assert msgspec.convert(summary, Summary) == summary and (agents["name"], chats["name"]) == sources
    assert [(each["slo"]["passed"], each["tokens"]["output"]["mean"]) for each in (agents, chats)] == [
        (False, 7),
        (True, 9),
    ]
    assert agents["requests"]["ok"] + chats["requests"]["ok"] == 70
    rates = [each["throughput"]["output_tokens_per_s"] for each in (agents, chats, summary)]
    assert rates[0] + rates[1] == pytest.approx(rates[2])


def test_a_replay_plays_every_source_with_text_of_its_own_and_can_be_repeated(tmp_path, sources, command):
    flags = "--traces", sources[0], "--traces", sources[1], "--conc", 2, "--warmup", 0, "--start", "0,0"
    with Mock() as mock:
        ran = replay(tmp_path / "run", mock.url, *flags, "--requests", 12, "--max-traces", 1)
        systems = {(body["max_completion_tokens"], body["messages"][0]["content"]) for _, body in mock.load()}
        again = replay(tmp_path / "again", None, "--config", tmp_path / "run")
    assert sorted(tokens for tokens, _ in systems) == [7, 9] and len({text for _, text in systems}) == 2
    assert {(r["source"], r["output_tokens"]) for r in ran.records("profile")} == set(zip(sources, (7, 9), strict=True))
    assert json.loads((again.path / "run.json").read_text())["plan"]["traces"] == list(sources)
    assert "P90 TTFT" in ran.done.stdout and "Sources" in (ran.path / "report.html").read_text()
