import pytest

from loadgen.workload.corpus import open_corpus
from loadgen.workload.sessions.messages import prompt_sizes
from tests.support import shared
from tests.workload.support import streams


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("aiperf_sessions.jsonl", ([13, 12, 7], 2_337_655, 32_357)),
        ("aiperf_messages.jsonl", ([2, 1], 44, 130)),
        ("guidellm_trace.jsonl", ([1, 1], 768, 192)),
        ("burstgpt_1_head.csv", ([1] * 29, 17_722, 10_280)),
        ("sharegpt_tools.json", ([4], 803, 180)),
        ("tracelab_rounds.jsonl", ([10, 9], 514_012, 11_335)),
    ],
)
def test_public_samples(name, expected):
    corpus = open_corpus(str(shared("data/formats/public", name)))
    traces = [corpus.load(index) for index in range(len(corpus))]
    prompts = sum(sum(prompt_sizes(trace.streams[0], trace.block_size)) for trace in traces)
    outputs = sum(turn.max_tokens for trace in traces for turn in trace.streams[0].turns)
    assert ([len(trace.streams[0].turns) for trace in traces], prompts, outputs) == expected


def test_the_public_dag_and_spans():
    dag = open_corpus(str(shared("data/formats/public/aiperf_small.dag.jsonl")))
    assert (len(dag), streams(dag, "messages", "max_tokens")) == (1, [[(2, 10)], *[[(4, 10), (6, 10)]] * 2])
    spans = open_corpus(str(shared("data/formats/public/inference_perf_otel.json")))
    assert streams(spans, "t", "messages") == [[(0, 1), (3, 3), (6, 5)]]
