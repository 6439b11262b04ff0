"""The stream reader on bytes alone. Times are given, not measured."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.base.model import Reply, Request
from loadgen.load.client.readers import StreamReader
from loadgen.load.client.refusals import read_failure
from loadgen.load.client.sse import MAX_EVENT_BYTES
from loadgen.load.endpoints.chat import Chat
from tests.support import SHARED, STREAM_HEAD, chunk, ending, event, shared

ROLE = event({"role": "assistant", "content": ""})
TOKEN = event({"content": " word"})
CAPTURES = ["llama.cpp/chat.sse", "llama.cpp/chat_cached.sse", "dynamo/chat.sse", "dynamo/chat_cached.sse"]
CAPTURES += ["sglang-router/chat.sse", "vllm-router/chat.sse", "dynamo/overflow.sse"]
CAPTURES += [f"{server}/overflow.json" for server in ("llama.cpp", "sglang-router", "vllm-router")]


def read(pieces, keep_text=False):
    """Each piece is bytes, or a time and bytes."""
    reader = StreamReader(Reply(sent_ns=0), Request(b"", [], 0, keep_text), Chat.read_event)
    for piece in pieces:
        now, data = piece if isinstance(piece, tuple) else (0, piece)
        if data and reader.feed(data, now):
            return reader.reply
    reader.closed(None, 0)
    return reader.reply


def streamed(*events):
    return [STREAM_HEAD, *(chunk(e) if isinstance(e, bytes) else (e[0], chunk(e[1])) for e in events), chunk(b"")]


def cut(data, places):
    edges = [0, *sorted(place % len(data) for place in places), len(data)]
    return [data[a:b] for a, b in pairwise(edges)]


@pytest.mark.parametrize("delta", [{"reasoning": "a"}, {"reasoning_content": "a"}, {"tool_calls": [{"index": 0}]}])
@pytest.mark.parametrize("later", [[], [(2000, TOKEN)]])
def test_the_first_token_is_any_text_or_tool_call_but_not_a_role(delta, later):
    reply = read(streamed((1, ROLE), (2, b": ping\n\n"), (200, event(delta)), *later, (2001, ending(9, 2))))
    assert (reply.error, reply.first_token_ns, reply.last_token_ns) == (None, 200, 2000 if later else 200)


def test_tokens_are_counted_from_the_last_usage_not_from_chunks():
    packed = [(40 * n, event({"content": "a b c d"}, usage={"completion_tokens": n})) for n in range(26)]
    reply = read(streamed(*packed, (1001, ending(9, 101))))
    assert (reply.chunks, reply.output_tokens, reply.last_token_ns) == (26, 101, 1000)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_reply_reads_alike_wherever_the_network_cuts_it(newline):
    events = [ROLE, event({"content": " 你好"}), b": comment\n\n", event({"content": " b"}), ending(9, 2)]
    data = b"".join(streamed(*(each.replace(b"\n", newline) for each in events)))
    whole = read([data], keep_text=True)
    assert (whole.text, whole.input_tokens, whole.error) == ([" 你好", " b"], 9, None)
    for pieces in [*(cut(data, [at]) for at in range(len(data))), cut(data, range(len(data)))]:
        assert read(pieces, keep_text=True) == whole


@pytest.mark.parametrize(
    ("events", "kind", "words"),
    [
        ([event(error={"message": "out of memory"})], "stream_error", "out of memory"),
        ([TOKEN, TOKEN, event(error="it broke"), ending(9, 2)], "stream_error", "it broke"),
        ([event(error={"message": "the maximum context length is 8"})], "overflow", "maximum context"),
        ([ROLE, b"data: [DONE]\n\n"], "empty", "no token"),
        ([TOKEN, TOKEN], "cut_off", "no finish reason"),
        ([TOKEN, b"data: {nonsense\n\n"], "garbage", "nonsense"),
        ([b"data: " + b"x" * MAX_EVENT_BYTES], "oversize", "limit"),
    ],
)
def test_a_failure_inside_a_200(events, kind, words):
    error = read(streamed(*events)).error
    assert error.kind == kind and words in error.message


@pytest.mark.parametrize(
    "body",
    [
        b'{"detail": "maximum context length is 9"}',
        b'{"message": "prompt should not exceed max_num_tokens (8)"}',
        b'{"error": "Input is longer than the model\'s context length"}',
    ],
)
def test_each_engines_words_for_an_overflow(body):
    head = b"HTTP/1.1 400 X\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n" % len(body)
    assert read([head + body]).error.kind == "overflow"


@pytest.mark.parametrize(
    ("kind", "error", "overflow"),
    [
        ("server_error", {"message": "the maximum context length is 9"}, False),
        ("rate_limited", {"message": "too many requests of this context length"}, False),
        ("server_error", {"message": "the maximum context length is 9", "code": 400}, True),
        ("server_error", {"message": "no", "type": "exceed_context_size_error"}, True),
        ("stream_error", {"message": "the maximum context length is 9", "code": 500}, True),
        ("stream_error", {"message": "a kernel failed at context length 9", "code": 500}, False),
        ("stream_error", {"message": "CUDA out of memory at context length 9"}, False),
        ("http_error", [{"msg": "bad role", "input": "what is your context length?"}], False),
    ],
)
def test_words_alone_make_no_overflow_of_a_servers_failure(kind, error, overflow):
    assert read_failure(kind, json.dumps({"error": error}).encode()).kind == ("overflow" if overflow else kind)


def test_the_list_of_captures_is_whole():
    found = [*shared("data/captures").glob("*/*.sse"), *shared("data/captures").glob("*/overflow.json")]
    assert {str(path.relative_to(SHARED / "data/captures")) for path in found} == set(CAPTURES)


@pytest.mark.parametrize("name", CAPTURES)
@given(chunking=st.lists(st.integers(0, 10**6), max_size=8), cuts=st.lists(st.integers(0, 10**6), max_size=12))
def test_real_servers_replies_at_any_split(name, chunking, cuts):
    body = shared("data/captures", name).read_bytes()
    head = STREAM_HEAD.replace(b"200", b"400") if name.endswith(".json") else STREAM_HEAD
    reply = read(cut(head + b"".join(map(chunk, [*filter(None, cut(body, chunking)), b""])), cuts), keep_text=True)
    if "overflow" in name:  # Dynamo's names no cause
        assert reply.error.kind == ("overflow" if name.endswith(".json") else "stream_error")
        return
    events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data: {")]
    texts = [text for each in events for choice in each["choices"] if (text := choice["delta"].get("content"))]
    usage = events[-1]["usage"]
    assert (reply.error, reply.text) == (None, texts)
    assert (reply.input_tokens, reply.output_tokens) == (usage["prompt_tokens"], usage["completion_tokens"])
    assert reply.cached_tokens == usage["prompt_tokens_details"]["cached_tokens"]


TEXTS = st.sampled_from(["", " a", " b", "é", '"', "\\", "\n", " a long run of tokens", '"}}]}'])
EVENTS = st.one_of(
    *[TEXTS.map(lambda text: event({"content": text}))] * 4,
    st.sampled_from([ROLE, TOKEN * 2, event(error="x"), event({"content": "z"}, "stop"), b": c\n\n", ending(3, 4)]),
)


@given(st.lists(EVENTS, max_size=20))
def test_the_fast_path_agrees_with_the_parser(events):
    pieces = streamed(*enumerate(events))
    assert read(pieces) == replace(read(pieces, keep_text=True), text=[])


@given(st.lists(st.tuples(st.integers(0, 10**4), st.binary(max_size=4), st.integers(0, 6)), max_size=5))
def test_fuzzed_replies_end_with_an_outcome(edits):
    data = bytearray(b"".join(streamed(ROLE, TOKEN, TOKEN, ending(3, 2))))
    for at, new, size in edits:
        data[at % len(data) : at % len(data) + size] = new
    reply = read(cut(bytes(data), [edit[0] for edit in edits]))
    assert reply.end_ns is not None and (reply.error is not None or reply.chunks or reply.output_tokens)


EMPTY = event({"content": ""})


def paced(*events):
    """Ten milliseconds apart."""
    return streamed(*((10_000_000 * (n + 1), each) for n, each in enumerate(events)))


def closing(tokens, finish="length", **usage):
    return (
        event({}, finish)
        + event(usage={"prompt_tokens": 9, "completion_tokens": tokens, **usage})
        + b"data: [DONE]\n\n"
    )


@pytest.mark.parametrize(
    ("events", "tokens", "first_ms", "last_ms", "head_ms", "tail_ms"),
    [
        ([ROLE, TOKEN, TOKEN, EMPTY, EMPTY, EMPTY], 5, 20, 60, 0, 30),  # special tokens past the model's end
        ([ROLE, EMPTY, EMPTY, TOKEN, TOKEN], 4, 20, 50, 20, 0),
        ([ROLE, EMPTY, EMPTY, EMPTY], 3, 20, 40, 0, 0),  # no text at all
        ([ROLE, EMPTY, EMPTY, TOKEN, TOKEN, EMPTY], 2, 40, 50, 0, 0),  # heartbeats: the text holds every token
        ([EMPTY, TOKEN, TOKEN], 6, 20, 30, 0, 0),  # an opening with no role, then several tokens a chunk
        ([ROLE, TOKEN, TOKEN, *[b": ping\n\n"] * 3], 6, 20, 70, 0, 40),  # a frontend that leaves empty chunks out
    ],
)
def test_a_token_with_no_text_is_still_a_token(events, tokens, first_ms, last_ms, head_ms, tail_ms):
    reply = read(paced(*events, closing(tokens)))
    times = reply.first_token_ns, reply.last_token_ns, reply.silent_head_ns, reply.silent_tail_ns
    assert reply.error is None and [ns / 1e6 for ns in times] == [first_ms, last_ms, head_ms, tail_ms]


@pytest.mark.parametrize(("first", "hidden"), [(TOKEN, 90), (event({"reasoning": "a"}), 0)])
def test_reasoning_that_is_counted_but_not_streamed_is_noted(first, hidden):
    reply = read(paced(ROLE, first, *[TOKEN] * 9, closing(100, completion_tokens_details={"reasoning_tokens": 90})))
    assert reply.hidden_tokens == hidden


@pytest.mark.parametrize(
    ("finish", "kind"),
    [
        *((finish, None) for finish in ("stop", "length", "tool_calls")),
        *((finish, "aborted") for finish in ("abort", "error", "repetition", "cancelled", "timeout", "content_filter")),
    ],
)
def test_only_a_normal_end_is_a_success(finish, kind):
    reply = read(streamed(ROLE, TOKEN, closing(1, finish)))
    assert (reply.finish_reason, reply.error and reply.error.kind) == (finish, kind)


@pytest.mark.parametrize(("tokens", "kind"), [(2, "cut_off"), (5, None)])
def test_without_a_finish_reason_only_the_whole_length_is_a_success(tokens, kind):
    reader = StreamReader(Reply(), Request(b"", [], 0, max_tokens=5), Chat.read_event)
    reader.feed(b"".join(streamed(*[TOKEN] * tokens, b"data: [DONE]\n\n")), 0)
    assert (reader.reply.error and reader.reply.error.kind) == kind


@pytest.mark.parametrize(
    ("limit", "finish", "kind"), [(1, "stop", None), (1, "abort", "aborted"), (5, "stop", "empty")]
)
def test_a_reply_of_one_hidden_token_is_a_success_if_no_more_was_asked(limit, finish, kind):
    reader = StreamReader(Reply(), Request(b"", [], 0, max_tokens=limit), Chat.read_event)
    reader.feed(b"".join(streamed(ROLE, closing(1, finish))), 0)
    assert (reader.reply.error and reader.reply.error.kind) == kind


@pytest.mark.parametrize("name", ["cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"])
def test_cached_tokens_may_stand_at_the_top_of_usage(name):
    assert read(streamed(TOKEN, closing(1, **{name: 7}))).cached_tokens == 7


def test_real_engines_replies_are_read_rightly():
    folder = shared("data/real-engines")

    def reply_to(name):
        events = (folder / name).read_bytes().split(b"\n\n")
        return read(paced(*(each + b"\n\n" for each in events if each)))

    tail = reply_to("vllm/chat_eos_tail.sse")
    assert tail.error is None and tail.silent_tail_ns >= 10_000_000 * tail.silent_chunks > 0
    assert reply_to("sglang/chat_aborted.sse").error.kind == "aborted"
    for name in ("vllm/chat.sse", "vllm/rust_chat.sse", "vllm/chat_reasoning.sse", "vllm/completions.sse"):
        reply = reply_to(name)
        assert (reply.error, reply.finish_reason, reply.hidden_tokens) == (None, "length", 0), name
    for path in folder.glob("*/*overflow*.json"):
        assert read_failure("http_error", path.read_bytes()).kind == "overflow", path


SPACE, EMPTY = event({"content": " "}), event({"content": ""})


@pytest.mark.parametrize(
    ("head", "tokens", "first_ms"),
    [
        ([(1, SPACE)], 5, 600),
        ([(1, SPACE)], 10, 600),
        ([(1, EMPTY)], 10, 600),
        ([(1, EMPTY)], 6, 600),
        ([(1, EMPTY), (300, EMPTY)], 10, 600),
        ([(590, SPACE)], 6, 590),
        ([(590, EMPTY)], 11, 590),
        ([(200, SPACE)], 11, 200),
        ([(200, EMPTY)], 6, 200),
    ],
)
def test_a_greeting_is_no_first_token_but_a_blank_token_is(head, tokens, first_ms):
    timed = [(0, ROLE), *head, *((600 + 10 * n, TOKEN) for n in range(5)), (640, ending(9, tokens))]
    reply = read(streamed(*((ms * 10**6, data) for ms, data in timed)))
    assert reply.first_token_ns == first_ms * 10**6


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"completion_tokens": 60, "reasoning_tokens": 45, "total_tokens": 69}, 60),
        ({"completion_tokens": 15, "reasoning_tokens": 45}, 60),
        ({"completion_tokens": 40, "reasoning_tokens": 20, "total_tokens": 69}, 60),
    ],
)
def test_reasoning_that_is_counted_apart_is_added(usage, tokens):
    last = event({}, "length") + event(usage={"prompt_tokens": 9, **usage})
    assert read(streamed(TOKEN, last)).output_tokens == tokens
