"""The official clients against the simulator, through the recording proxy, and the replay of what it wrote."""

import contextlib
import json
import urllib.error
import urllib.request

import anthropic
import openai
import pytest

from loadgen.workload.corpus import open_corpus
from tests.jobs.record.test_proxy import KEY, TEXT, proxy, recorded
from tests.support import Mock, cli, finish, replay, simulator, start
from tests.workload.support import tallied

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
READ = {"name": "read", "description": "Reads a file"}
SYSTEM, TOKENS, TURNS = TEXT * 4, 24, 3


@pytest.fixture(scope="module")
def server():
    with simulator("--model", "m", "--call-tools") as url:
        yield url


def openai_client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, _strict_response_validation=True)


def anthropic_client(url):
    return anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, _strict_response_validation=True)


def chat_turns(url, task=TEXT):
    """Like the two below, it yields each call's arguments, and its prompt and output tokens."""
    history = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    ask = {"model": "m", "max_tokens": TOKENS, "stream_options": {"include_usage": True}}
    tools = [{"type": "function", "function": READ | {"parameters": SCHEMA}}]
    for _ in range(TURNS):
        with openai_client(url).chat.completions.stream(messages=history, tools=tools, **ask) as stream:
            reply = stream.get_final_completion()
        (call,) = reply.choices[0].message.tool_calls
        yield json.loads(call.function.arguments), reply.usage.prompt_tokens, reply.usage.completion_tokens
        history += [reply.choices[0].message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": TEXT}]


def messages_turns(url, task=TEXT):
    history = [{"role": "user", "content": task}]
    ask = {"model": "m", "max_tokens": TOKENS, "system": SYSTEM, "tools": [READ | {"input_schema": SCHEMA}]}
    for _ in range(TURNS):
        with anthropic_client(url).messages.stream(messages=history, **ask) as stream:
            reply = stream.get_final_message()
        (call,), usage = reply.content, reply.usage
        yield call.input, usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens
        result = {"type": "tool_result", "tool_use_id": call.id, "content": TEXT}
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def responses_turns(url):
    history = [{"role": "user", "content": TEXT}]
    tools = [{"type": "function", "parameters": SCHEMA, **READ}]
    ask = {"model": "m", "max_output_tokens": TOKENS, "instructions": SYSTEM, "tools": tools}
    for _ in range(TURNS):
        with openai_client(url).responses.stream(input=history, **ask) as stream:
            reply = stream.get_final_response()
        (call,) = reply.output
        yield json.loads(call.arguments), reply.usage.input_tokens, reply.usage.output_tokens
        history += [call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": TEXT}]


@pytest.mark.parametrize(
    ("api", "turns"), [("chat", chat_turns), ("messages", messages_turns), ("responses", responses_turns)]
)
def test_a_tool_conversation_recorded_and_replayed_gives_back_its_lengths(tmp_path, server, api, turns):
    with proxy(server, tmp_path / "traces") as url:
        arguments, prompts, outputs = zip(*turns(url), strict=True)
    assert [len(each["path"].split()) for each in arguments] == list(outputs) == [TOKENS] * TURNS
    (requests,) = recorded(tmp_path / "traces")
    assert [(request["in"], request["out"]) for request in requests] == list(zip(prompts, outputs, strict=True))
    load = ("--conc", 1, "--warmup", 0, "--start", "0,0", "--requests", TURNS)
    ran = replay(tmp_path / "run", server, "--traces", tmp_path / "traces", "--endpoint", api, "--tools", *load)
    rows = ran.records("profile")
    assert [row["input_tokens"] for row in rows] == pytest.approx(prompts, rel=0.02)
    assert [(row["input_tokens"], row["output_tokens"]) for row in rows] == [
        (row["planned_input_tokens"], TOKENS) for row in rows
    ]
    assert rows[-1]["cached_tokens"] == pytest.approx(prompts[-2], abs=3 * 64)
    changed = ran.summary["unofficial_explanations"]["rules_changed"]
    assert "--tools" in changed and (api in changed) == (api != "chat") and ran.summary["simulated"]


@pytest.mark.parametrize(("api", "turns"), [("chat", chat_turns), ("messages", messages_turns)])
def test_the_replay_of_two_sessions_with_one_system_prompt_has_their_cache_hit(tmp_path, api, turns):
    with simulator("--model", "m", "--call-tools") as server:
        with proxy(server, tmp_path / "traces") as url:
            calls = [call for task in ("Fix", "Test") for call in turns(url, f"{task} {TEXT}")]
        load = ("--conc", 1, "--warmup", 0, "--start", "0,0", "--requests", len(calls), "--endpoint", api)
        replayed = replay(tmp_path / "run", server, "--traces", tmp_path / "traces", *load).summary["cache"]
    corpus = open_corpus(str(tmp_path / "traces"))
    check = tallied(corpus).check()
    assert len(corpus) == 2 and check["logged_hit"] > 0.7
    assert [replayed["actual_hit"], check["played_hit"]] == pytest.approx([check["logged_hit"]] * 2, abs=0.02)


def test_the_official_clients_read_text_streamed_and_whole(server):
    history, claude, gpt = [{"role": "user", "content": "Hi"}], anthropic_client(server), openai_client(server)
    with claude.messages.stream(model="m", max_tokens=3, messages=history) as stream:
        text = "".join(stream.text_stream)
    assert len(text.split()) == 3
    assert claude.messages.create(model="m", max_tokens=3, messages=history).content[0].text == text
    assert gpt.chat.completions.create(model="m", max_tokens=3, messages=history).choices[0].message.content == text
    assert gpt.responses.create(model="m", max_output_tokens=3, input="Hi").output_text == text
    with gpt.responses.stream(model="m", max_output_tokens=3, input="Hi") as stream:
        events = list(stream)
    assert "".join(event.delta for event in events if event.type.endswith(".delta")) == text
    assert events[-1].response.incomplete_details.reason == "max_output_tokens"


def test_a_stored_response_is_continued_and_all_that_is_not_recorded_is_counted(tmp_path):
    def answer(exchange):
        usage = {"input_tokens": 2000 if "previous_response_id" in exchange.body else 1000, "output_tokens": 7}
        response = {"id": "r1", "object": "response", "status": "completed", "error": None, "usage": usage}
        exchange.whole(500 if exchange.body.get("model") == "broken" else 200, response)

    requests = [("responses", {"input": TEXT}), ("responses", {"input": "Go on", "previous_response_id": "r1"})]
    requests += [("responses", {"input": "Go on", "previous_response_id": "r0"}), ("responses", {"model": "broken"})]
    requests += [("responses", {}), (f"{KEY}/embeddings", {}), (f"{KEY}/embeddings", {})]
    with Mock(answer) as mock:
        process = start("record", "--upstream", mock.url, "--out", tmp_path, "--port", 0)
        try:
            url = process.stderr.readline().split()[-1]
            for path, body in requests:
                with contextlib.suppress(urllib.error.HTTPError):
                    urllib.request.urlopen(f"{url}/v1/{path}", json.dumps(body).encode(), timeout=20).read()
        finally:
            process.terminate()
            said = finish(process).stderr
    ((first, second),) = recorded(tmp_path)
    assert (second["in"], second["out"], second["hash_ids"][:15]) == (2000, 7, first["hash_ids"])
    assert "passed on 2 request(s) without recording: POST …/embeddings" in said and KEY not in said
    for reason in ("it continues a conversation", "the upstream answered HTTP 500", "the body holds no messages"):
        assert f"passed on 1 request(s) without recording: {reason}" in said


def test_definitions_that_all_sessions_share_are_not_taken_for_foreign_text(tmp_path, server):
    ran = replay(tmp_path, server, "--isl", 1000, "--osl", 8, "--conc", 2, "--requests", 8, "--tools")
    assert {row["input_tokens"] for row in ran.records("profile")} == {1000}
    assert ran.summary["cache"]["actual_hit"] > 0.1 and "other sessions" not in ran.warnings


def test_a_server_that_takes_no_tools_stops_the_run_at_preflight(tmp_path):
    def answer(exchange):
        if "tools" in exchange.body:
            return exchange.whole(400, {"error": {"message": "set --enable-auto-tool-choice"}})
        return exchange.stream()

    with Mock(answer) as mock:
        done = cli("replay", "--url", mock.url, "--out", tmp_path, "--isl", 500, "--tools", "--requests", 1)
    assert done.returncode and "--tools: a trial request failed: HTTP 400: set --enable-auto-tool-choice" in done.stderr
