"""The streams of /v1/messages and /v1/responses, on bytes alone."""

import json

import pytest

from loadgen.base.model import Reply, Request
from loadgen.jobs.record.reply_counter import ReplyCounter
from loadgen.load.client.readers import StreamReader
from loadgen.load.endpoints import ENDPOINTS
from tests.support import STREAM_HEAD, chunk, ending, event, shared


def named(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def read(api, events, keep_text=False, read_event=None):
    """Event n arrives at time n."""
    reader = StreamReader(Reply(), Request(b"", [], 0, keep_text), read_event or ENDPOINTS[api].read_event)
    reader.feed(STREAM_HEAD, 0)
    assert any(reader.feed(chunk(event), now) for now, event in enumerate([*events, b""]))
    return reader.reply


def start(**usage):
    return named("message_start", message={"usage": {"output_tokens": 1, **usage}})


def stop(reason="max_tokens", **usage):
    return named("message_delta", delta={"stop_reason": reason}, usage=usage) + named("message_stop")


def end(status="incomplete", reason="max_output_tokens", tokens=2):
    usage = {"input_tokens": 9, "output_tokens": tokens}
    response = {"status": status, "incomplete_details": {"reason": reason}, "usage": usage}
    return named(f"response.{status}", response=response)


def delta(api, kind, text, number=0):
    if api == "messages":
        field = {"text": "text", "thinking": "thinking", "input_json": "partial_json"}[kind]
        return named("content_block_delta", index=0, delta={"type": f"{kind}_delta", field: text})
    return named(f"response.{kind}.delta", sequence_number=number, delta=text, obfuscation="x" * (number % 7 + 1))


def around(api, events, tokens):
    if api == "chat":
        return [event({"role": "assistant", "content": ""}), *events, ending(9, tokens)]
    if api == "messages":
        return [start(input_tokens=9), *events, stop(output_tokens=tokens)]
    return [named("response.created", response={}), *events, end(tokens=tokens)]


KINDS = [("messages", kind) for kind in ("text", "thinking", "input_json")]
KINDS += [("responses", kind) for kind in ("output_text", "reasoning_text", "function_call_arguments")]
WORD, OUTPUT = delta("messages", "text", " word"), delta("responses", "output_text", " word")


@pytest.mark.parametrize(
    ("capture", "text", "tokens"),
    [
        ("vllm/messages", " the quick brown", (31, 0, 3)),
        ("vllm/responses", " the quick brown", (31, 0, 3)),
        ("sglang/messages", " granite accusations", (31, 23, 4)),
        ("sglang/responses", "Speech accusations", (31, 29, 4)),
    ],
)
def test_real_engines_streams_give_their_text_and_whole_prompts(capture, text, tokens):
    data, api = shared("data/real-engines", f"{capture}.sse").read_bytes(), capture.partition("/")[2]
    events = [event + b"\n\n" for event in data.split(b"\n\n") if event.strip()]
    for pieces in (events, [data], [bytes([byte]) for byte in data]):
        reply = read(api, pieces, keep_text=True)
        assert (reply.error, reply.finish_reason, "".join(reply.text)) == (None, "length", text)
        assert (reply.input_tokens, reply.cached_tokens, reply.output_tokens) == tokens
    assert read(api, events).chunks == len(reply.text)
    counter = ReplyCounter(streamed=True)
    counter.feed(data, 1)
    assert (counter.close(2), counter.succeeded, counter.chunks) == (tokens, True, len(reply.text))


@pytest.mark.parametrize(("api", "kind"), KINDS)
def test_like_events_are_recognised_unparsed_and_read_as_if_parsed(api, kind):
    texts = [" word"] * 20 + ["", '"delta":"" data: }', "\\"] + [" more"] * 20
    events, parsed = around(api, [delta(api, kind, text, n) for n, text in enumerate(texts)], len(texts)), []
    fast = read(api, events, read_event=lambda event: parsed.append(event) or ENDPOINTS[api].read_event(event))
    slow = read(api, events, keep_text=True)
    slow.text.clear()
    assert fast == slow and len(parsed) < 10
    assert (fast.error, fast.chunks, fast.first_token_ns, fast.last_token_ns) == (None, 43, 1, 43)


@pytest.mark.parametrize(
    "last", [{}, {"input_tokens": 5}, {"input_tokens": 0}, {"input_tokens": 5, "cache_read_input_tokens": 90}]
)
def test_a_prompt_is_its_uncached_read_and_written_tokens_however_the_last_usage_repeats_them(last):
    first = start(input_tokens=5, cache_read_input_tokens=90, cache_creation_input_tokens=20)
    reply = read("messages", [first, WORD, named("ping"), stop("end_turn", output_tokens=1, **last)])
    assert (reply.error, reply.input_tokens, reply.cached_tokens, reply.output_tokens) == (None, 115, 90, 1)


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_a_parser_may_hide_a_reply_of_one_token_but_not_a_longer_one(api):
    assert read(api, around(api, [], 1)).error is None
    assert read(api, around(api, [], 0)).error.kind == read(api, around(api, [], 2)).error.kind == "empty"


@pytest.mark.parametrize(
    ("api", "events", "kind", "words"),
    [
        ("messages", [WORD, named("error", error={"message": "Overloaded"})], "stream_error", "Overloaded"),
        ("messages", [WORD, stop("refusal", output_tokens=1)], "aborted", "refusal"),
        ("messages", [start(input_tokens=9), WORD, WORD], "cut_off", "no finish reason"),
        ("messages", [b'data: {"choices": []}\n\n'], "garbage", "choices"),
        ("responses", [OUTPUT, end(reason="content_filter")], "aborted", "content_filter"),
        ("responses", [OUTPUT, end("cancelled", None)], "aborted", "cancelled"),
        ("responses", [OUTPUT, OUTPUT], "cut_off", "no finish reason"),
        (
            "responses",
            [named("response.failed", response={"error": {"message": "it broke"}})],
            "stream_error",
            "it broke",
        ),
    ],
)
def test_a_reply_that_goes_wrong_fails_with_its_cause(api, events, kind, words):
    error = read(api, events).error
    assert error.kind == kind and words in error.message
