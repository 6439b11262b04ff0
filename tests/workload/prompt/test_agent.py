"""Bodies with tools, in each API."""

import json
from itertools import pairwise

import pytest

from loadgen.base.errors import InputError
from loadgen.load.endpoints.messages import Messages
from loadgen.plan.options import make_plan
from loadgen.run.preflight.setup import offline_bodies
from loadgen.workload.corpus import open_corpus
from tests.support import shared

APIS = ["chat", "messages", "responses"]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "The weather now", "parameters": SCHEMA}
OPENAI = {
    "tools": [{"type": "function", "function": WEATHER}],
    "messages": [
        {"role": "user", "content": "Is it warm?"},
        {
            "role": "assistant",
            "tool_calls": [
                {"id": city, "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
                for city in ("Oslo", "Rome")
            ],
        },
        {"role": "tool", "tool_call_id": "Oslo", "content": "cold"},
        {"role": "tool", "tool_call_id": "Rome", "content": 'very "warm"'},
        {"role": "assistant", "content": "In Rome."},
    ],
}
ANTHROPIC = {
    "tools": [{"name": "weather", "description": "The weather now", "input_schema": SCHEMA}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Is it warm?"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "tool_use", "id": city, "name": "weather", "input": {"city": city}}
                for city in ("Oslo", "Rome")
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "Oslo", "content": "cold"},
                {"type": "tool_result", "tool_use_id": "Rome", "content": 'very "warm"'},
            ],
        },
        {"role": "assistant", "content": "In Rome."},
    ],
}


def built(path, position=0, **options):
    """The turns of a trace: each one's body, and its planned tokens."""
    bodies, count, _ = offline_bodies(make_plan(**options), print)
    trace = open_corpus(str(path)).load(position, count)
    made = [bodies.build(trace, messages, "", 5) for messages in trace.streams[0].prompts()]
    assert all(body.size == len(b"".join(body.parts)) for body in made)
    return [(json.loads(b"".join(body.parts)), body.tokens) for body in made]


def saved(folder, conversation):
    path = folder / "chat.json"
    path.write_text(json.dumps([conversation]))
    return path


@pytest.mark.parametrize("api", APIS)
def test_a_real_trace_keeps_its_lengths_and_its_prefix_with_tools(api):
    path, key = shared("data/traces/small"), "input" if api == "responses" else "messages"
    plain, agent = built(path, 1, endpoint=api), built(path, 1, endpoint=api, tools=True)  # it has replies in a row
    assert [tokens for _, tokens in agent] == [tokens for _, tokens in plain]
    assert "call00002" in json.dumps(agent[-1][0])
    for (earlier, _), (later, _) in pairwise(agent):
        assert (earlier["tools"], earlier.get("system")) == (later["tools"], later.get("system"))
        assert earlier[key][:-1] == later[key][: len(earlier[key]) - 1]  # the last one loses its filler


@pytest.mark.parametrize("source", [OPENAI, ANTHROPIC])
def test_a_conversation_keeps_its_own_tools_in_any_api(tmp_path, source):
    path = saved(tmp_path, source)
    chat, messages, responses = (built(path, endpoint=api, tools=True)[-1][0] for api in APIS)
    assert (messages["tools"], messages["messages"]) == (ANTHROPIC["tools"], ANTHROPIC["messages"][:-1])
    assert chat["tools"] == OPENAI["tools"] and chat["messages"][2:] == OPENAI["messages"][2:4]
    assert [call | {"type": "function"} for call in OPENAI["messages"][1]["tool_calls"]] == (
        chat["messages"][1]["tool_calls"]
    )
    assert responses["tools"] == [{"type": "function", **WEATHER}]
    assert [(item["type"], item["call_id"]) for item in responses["input"][1:]] == [
        (kind, city) for kind in ("function_call", "function_call_output") for city in ("Oslo", "Rome")
    ]
    assert "tools" not in built(path)[-1][0]


def test_calls_with_no_ids_and_no_definitions_are_given_both(tmp_path):
    said = [("human", "Warm?"), ("function_call", '{"name": "weather", "arguments": {"city": "Oslo"}}')]
    said += [("observation", "cold"), ("observation", "it answers no call"), ("gpt", "No.")]
    path = saved(tmp_path, {"conversations": [{"from": role, "value": text} for role, text in said]})
    (first, _), (last, _) = built(path, tools=True)
    _, call, result, stray = last["messages"]
    assert first["tools"] == last["tools"] and [tool["function"]["name"] for tool in last["tools"]] == ["weather"]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"] != ""
    assert stray == {"role": "user", "content": "it answers no call"}


def test_min_tokens_follows_the_limit_and_goes_with_ignore_eos():
    assert Messages("m", {"max_tokens": 3}).fields(9)["min_tokens"] == 3
    assert "min_tokens" not in Messages("m").fields(9, ignore_eos=None)
    assert "min_tokens" not in Messages("m", {"min_tokens": None}).fields(9)


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "completions", "tools": True},
        {"tools": True, "extra_body": {"tools": []}},
        {"endpoint": "responses", "extra_body": {"input": "x"}},
    ],
)
def test_options_that_cannot_go_together_are_refused(options):
    with pytest.raises(InputError, match=r"--tools needs|is set by loadgen"):
        make_plan(**options)
