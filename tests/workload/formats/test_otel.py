import pytest

from tests.workload.formats import logs
from tests.workload.formats.logs import WORDS
from tests.workload.support import streams


def test_spans_that_overlap_go_on_their_own_streams(read):
    assert streams(read(logs.otel_with_text()), "t", "tokens", "hit_blocks", "after") == [
        [(0, 200, 0, []), (5, 401, 3, [[1]])],
        [(1, 1, 0, [])],
    ]


def test_only_the_model_calls_among_spans_are_played(read):
    counts = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 5}
    corpus = read(
        [
            logs.span(0, 9, counts | {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "c"}),
            logs.span(1, 4, counts),
            logs.span(2, 3, counts, parent_span_id="at1"),
            logs.span(5, 6, counts, status={"code": "STATUS_CODE_ERROR"}),
            logs.span(7, 8, counts | {"gen_ai.conversation.id": "c"}, trace="other"),
        ]
    )
    assert streams(corpus, "t") == [[(0,), (5,)]]
    assert "failed" in corpus.notes[1] and "enclose" in corpus.notes[2]


def test_spans_of_a_trace_each_are_arrivals(read):
    counts = {"gen_ai.usage.prompt_tokens": 100, "gen_ai.usage.completion_tokens": 5}
    assert read([logs.span(t, t + 1, counts, trace=f"t{t}") for t in (3, 1)]).arrivals() == [0, 2]


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": WORDS},
        {"gen_ai.input.messages": [{"role": "tool", "parts": [{"type": "tool_call_response", "response": WORDS}]}]},
        {"gen_ai.input.messages": [{"role": "user", "content": "Hi"}], "gen_ai.system_instructions": WORDS},
        {"gen_ai.input.messages": [{"role": "user", "content": "Hi"}], "gen_ai.tool.definitions": [{"about": WORDS}]},
    ],
)
def test_a_spans_text_is_found_wherever_it_is_kept(read, attributes):
    corpus = read([logs.span(0, 1, attributes | {"gen_ai.completion.0.content": "one two three"})])
    (((tokens, output),),) = streams(corpus, "tokens", "max_tokens")
    assert 200 <= tokens < 210 and (output, corpus.notes) == (3, [])


def test_text_that_falls_short_of_its_count_names_the_option(read):
    span = logs.spoken(0, 1, "Hi")
    span["attributes"]["gen_ai.usage.input_tokens"] = 5000
    assert "--log-prefix" in read([span]).notes[0]
    assert streams(read([span], log_prefix="history"), "tokens") == [[(5000,)]]
