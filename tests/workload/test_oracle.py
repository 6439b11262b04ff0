"""Our reading of traces against the AgentX harness's own."""

import json
import lzma

import pytest

from loadgen.load.schedule.session import first_unsent
from loadgen.load.schedule.starts import start_ms
from loadgen.workload.corpus import open_corpus
from loadgen.workload.describe import describe
from loadgen.workload.formats.weka import read_trace
from tests.support import shared


@pytest.fixture(scope="module")
def real():
    return open_corpus(str(shared("data/traces/weka.tar.xz")))


def comparable(plan):
    """Side streams' names and the order within `after` are free."""
    streams = [
        stream | {"id": None, "turns": [turn | {"after": sorted(turn["after"])} for turn in stream["turns"]]}
        for stream in plan["streams"]
    ]
    return plan | {"streams": streams}


def check(corpus, oracle):
    with lzma.open(shared("data", oracle)) as file:
        expected = {plan["trace"]: plan for plan in map(json.loads, file)}
    assert len(corpus) == len(expected)
    turns = 0
    for plan in (describe(corpus.load(index)) for index in range(len(corpus))):
        assert comparable(plan) == comparable(expected[plan["trace"]])
        turns += sum(len(stream["turns"]) for stream in plan["streams"])
    return len(corpus), turns


def test_all_real_traces(real):
    assert check(real, "peer_plans.jsonl.xz") == (607, 40_828)


def test_all_edge_traces():
    assert check(open_corpus(str(shared("data/traces/edge"))), "peer_plans_edge.jsonl.xz")[0] == 150


def faster(entry):
    """As the traces were when the harness's starts were logged: every time divided by 1000."""
    times = {key: entry[key] / 1000 for key in ("t", "api_time") if entry.get(key)}
    times |= {"duration_ms": round(entry["duration_ms"] / 1000)} if entry.get("duration_ms") else {}
    return entry | times | ({"requests": list(map(faster, entry["requests"]))} if "requests" in entry else {})


def test_lanes_start_where_the_harness_does(real):
    traces = [read_trace(faster(real.raw(position)), "test") for position in range(32)]
    logged = map(json.loads, shared("data/peer_starts.jsonl").read_text().splitlines())
    for lane, (trace, theirs) in enumerate(zip(traces, logged, strict=True)):
        at_ms = start_ms(42, (0.25, 0.75), lane, trace)
        turn = first_unsent(trace, at_ms)[0] % len(trace.streams[0].turns)  # it logs 0 for a root that has ended
        assert (trace.id, turn) == (theirs["trace"], theirs["root_next_turn"])
