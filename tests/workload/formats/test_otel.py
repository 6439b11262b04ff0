import json

import pytest

from tests.workload.formats import logs
from tests.workload.formats.logs import WORDS
from tests.workload.support import streams, write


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


def test_text_that_falls_short_of_its_count_is_played_by_the_count(read):
    span = logs.spoken(0, 1, WORDS)
    for counted, played in (210, 200), (5000, 5000):
        span["attributes"]["gen_ai.usage.input_tokens"] = counted
        assert streams(read([span]), "tokens") == [[(played,)]]
        assert streams(read([span], log_prefix="history"), "tokens") == [[(counted,)]]


TOOL = {"name": "list_pods", "description": "Lists them.", "parameters": {"type": "object"}}
GEN_AI = {
    "gen_ai.tool.definitions": json.dumps([TOOL]),
    "gen_ai.input.messages": [
        {"role": "user", "parts": [{"type": "text", "content": "Which?"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "list_pods", "arguments": {}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "three"}]},
    ],
}
OPENLLMETRY = {
    **{f"llm.request.functions.0.{key}": value for key, value in TOOL.items()},
    "llm.request.functions.0.parameters": json.dumps(TOOL["parameters"]),
    "gen_ai.prompt.0.role": "user",
    "gen_ai.prompt.0.content": "Which?",
    "gen_ai.prompt.1.role": "assistant",
    "gen_ai.prompt.1.tool_calls.0.id": "c1",
    "gen_ai.prompt.1.tool_calls.0.name": "list_pods",
    "gen_ai.prompt.10.role": "tool",
    "gen_ai.prompt.10.content": "three",
}
OPENINFERENCE = {
    "llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": TOOL}),
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.text": "Which?",
    "llm.input_messages.1.message.role": "assistant",
    "llm.input_messages.1.message.tool_calls.0.tool_call.id": "c1",
    "llm.input_messages.1.message.tool_calls.0.tool_call.function.name": "list_pods",
    "llm.input_messages.2.message.role": "tool",
    "llm.input_messages.2.message.content": "three",
}


@pytest.mark.parametrize("attributes", [GEN_AI, OPENLLMETRY, OPENINFERENCE])
def test_a_span_keeps_its_own_tools_under_any_librarys_names(tmp_path, command, attributes):
    path = write(tmp_path / "t.jsonl", [logs.span(0, 1, attributes)])
    assert "Lists them." in command("traces", "plan", path, "--body", 0).stdout
    body = json.loads(command("traces", "plan", path, "--body", 0, "--tools").stdout)
    question, reply, result = body["messages"]
    assert body["tools"] == [{"type": "function", "function": TOOL}] and question["content"].endswith("Which?")
    assert reply["tool_calls"][0]["function"]["name"] == "list_pods"
    assert result == {"role": "tool", "content": "three", "tool_call_id": "c1"}


@pytest.mark.parametrize("side_model", ["big", "small"])
def test_side_calls_keep_out_of_the_conversation_and_in_their_order(read, side_model):
    def counted(t, tokens, cached, model):
        counts = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.cached_tokens": cached}
        return logs.span(t, t + 1, counts | {"gen_ai.usage.output_tokens": 5, "gen_ai.request.model": model})

    main = [counted(10 * k, 6400 + 640 * k, k and 5760 + 640 * k, "big") for k in range(3)]
    corpus = read([*main, counted(4, 300, 0, side_model), counted(14, 310, 0, side_model)])
    assert streams(corpus, "hit_blocks", "after") == [
        [(0, []), (100, [[1, 0]]), (110, [[1, 1]])],
        [(0, [[0]]), (1, [[2]])],
    ]
    assert corpus.load(0).streams[1].offset_s == 3


def test_one_call_traced_twice_with_a_span_between_is_played_once(read):
    counts = {"gen_ai.usage.input_tokens": 100}
    between = logs.span(1, 8, {"gen_ai.operation.name": "http"}, parent_span_id="at0")
    assert len(streams(read([logs.span(0, 9, counts), between, logs.span(2, 7, counts, parent_span_id="at1")]))) == 1


def test_a_history_in_one_growing_message_hits(read):
    assert streams(read([logs.spoken(0, 1, WORDS), logs.spoken(2, 3, WORDS * 2)]), "hit_blocks") == [[(0,), (3,)]]
