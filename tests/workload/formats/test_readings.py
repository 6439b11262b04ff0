"""No file is misread in silence: it gets its right reading, a warning that names an option, or a refusal."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.base.errors import InputError
from loadgen.workload.corpus import open_corpus
from loadgen.workload.describe import describe
from loadgen.workload.read_options import ReadOptions
from loadgen.workload.sessions.messages import prompt_sizes
from tests.support import call, replay, shared, simulator, weka

WORDS = " ".join(["word"] * 200)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def read(tmp_path):
    return lambda rows, **options: open_corpus(write(tmp_path / "t.jsonl", rows), ReadOptions(**options))


def turns(corpus, *keys):
    """For each session, these values of each turn."""
    plans = (describe(corpus.load(index)) for index in range(len(corpus)))
    return [[tuple(turn[key] for key in keys) for turn in plan["streams"][0]["turns"]] for plan in plans]


def row(tokens, ids=None, **more):
    return {"input_length": tokens, "output_length": 10, "hash_ids": ids} | more


def said(role, content, **more):
    return {"role": role, "content": content} | more


def log_in_blocks_of(size, partial):
    counts = (3, 8, 20, 41)
    return [
        row(size * n + size // 2, [0, 1, *range(100 * n, 101 * n - 2 + partial)], timestamp=100 * n) for n in counts
    ]


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("size", [16, 64, 512, 1024])
def test_the_block_size_follows_from_ids_and_lengths(read, size, partial):
    corpus = read(log_in_blocks_of(size, partial))
    assert (corpus.load(0).block_size, corpus.notes) == (size, [])
    assert turns(corpus, "hit_blocks") == [[(0,)], [(2,)], [(2,)], [(2,)]]


@pytest.mark.parametrize("lengths", [(4096, 4096, 4096), (300, 9000, 70_000)])
def test_ids_that_settle_no_block_size_name_the_option(read, lengths):
    rows = [row(tokens, [1, 2], timestamp=0) for tokens in lengths]
    assert "--block-size" in read(rows).notes[0]
    assert read(rows, block_size=100).load(0).block_size == 100


def test_a_weka_trace_is_held_against_its_ids_too(read, tmp_path, command):
    trace = weka([call(t, blocks) | {"in": 16 * blocks} for t, blocks in enumerate((40, 50, 60))])
    assert "fit blocks of 16" in read([trace]).notes[0]
    assert "--time-unit is not used" in read([trace], time_unit="ms").notes[1]
    del trace["block_size"]
    assert read([trace]).load(0).block_size == 16
    command("traces", "convert", tmp_path / "t.jsonl", "--out", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["block_size"] == 16


@pytest.mark.parametrize(
    ("stamps", "more", "gap_s", "warned"),
    [
        ((1.76e9, 1.76e9 + 0.5), {}, 0.5, False),
        ((1.76e9, 1.76e9 + 2), {"hash_ids": [1]}, 2, False),
        ((1.76e12, 1.76e12 + 500), {}, 0.5, False),
        ((1.76e15, 1.76e15 + 5e5), {}, 0.5, False),
        ((1.76e18, 1.76e18 + 5e8), {}, 0.5, False),
        (("2026-01-01T00:00:00Z", "2026-01-01T00:00:00.5Z"), {}, 0.5, False),
        ((0, 500), {"hash_ids": [1]}, 0.5, False),
        ((0, 0.5), {"hash_ids": [1]}, 0.5, True),
        ((0, 0.5), {}, 0.5, True),
        ((0, 2), {}, 2, True),
        ((0, 500), {}, 0.5, True),
        ((0, 0.5), {"chat_id": 1}, 0.5, False),
        ((0, 500), {"chat_id": 1}, 500, True),
    ],
)
def test_the_unit_of_time(read, stamps, more, gap_s, warned):
    corpus = read([row(300, timestamp=stamp) | more for stamp in stamps])
    assert corpus.arrivals() == pytest.approx([0, gap_s])
    assert ["--time-unit" in note for note in corpus.notes] == ([True] if warned else [])


def test_stats_takes_the_options_and_says_how_it_read(tmp_path, command):
    path = write(tmp_path / "t.jsonl", [row(320, [1, 2], timestamp=stamp) for stamp in (0, 500)])
    done = command("traces", "stats", path, "--time-unit", "s", "--block-size", 160)
    assert "read as: Mooncake-style rows; timestamps in s; blocks of 160 tokens" in done.stdout
    assert done.stderr == ""


def test_an_id_under_another_prefix_is_no_hit(read):
    prompts = [[1, 7, 8], [2, 5, 6], [1, 5, 6], [1, 7, 6], [2, 5, 6]]
    corpus = read([row(48, ids, timestamp=t, chat_id=t) for t, ids in enumerate(prompts)])
    assert turns(corpus, "hit_blocks") == [[(0,)], [(0,)], [(1,)], [(2,)], [(3,)]]


def test_failed_rows_are_left_out_and_counted(tmp_path):
    (tmp_path / "b.csv").write_text("Timestamp,Request tokens,Response tokens\n0,9,0\n1,400,90\n2,0,0\n4,700,30\n")
    corpus = open_corpus(str(tmp_path / "b.csv"))
    assert turns(corpus, "t", "tokens", "max_tokens") == [[(0, 400, 90)], [(3, 700, 30)]]
    assert corpus.notes[0].startswith("2 row(s) with 0 response tokens")


SESSIONS = [
    row(1024, [1, 2], session_id="a", timestamp=0),
    row(1024, [1, 3], session_id="b", timestamp=100),
    row(600, [4, 5], session_id="a", delay=250),
    row(100, [6], session_id="a", delay=50),
]


def test_a_sessions_rows_add_to_its_history(read):
    corpus = read(SESSIONS)
    assert (corpus.arrivals(), corpus.notes) == ([0, 0.1], [])
    assert turns(corpus, "tokens", "delay_s", "hit_blocks") == [
        [(1024, None, 0), (1634, 0.25, 2), (1744, 0.05, 3)],
        [(1024, None, 1)],
    ]


def test_sessions_replay_with_their_lengths_and_their_cache(tmp_path):
    with simulator("--frontend-time", 1.5) as url:  # a log's TTFT counts the client's lateness too
        records = replay(tmp_path / "run", url, "--traces", write(tmp_path / "t.jsonl", SESSIONS)).records("profile")
    first, second, third = sorted((r for r in records if r["trace"] == "a"), key=lambda r: r["turn"])
    assert len(records) == 4 and all(r["input_tokens"] == r["planned_input_tokens"] for r in records)
    assert second["due_ns"] - first["end_ns"] == pytest.approx(0.25e9, rel=0.2)
    assert third["cached_tokens"] == pytest.approx(second["input_tokens"], abs=64)


def test_sessions_convert_one_by_one(tmp_path, command):
    command("traces", "convert", write(tmp_path / "t.jsonl", SESSIONS), "--out", tmp_path / "weka")
    converted = turns(open_corpus(str(tmp_path / "weka")), "tokens", "hit_blocks")
    assert converted == [[(1024, 0), (1634, 2), (1744, 3)], [(1024, 0)]]


@pytest.mark.parametrize("later", [{"timestamp": 900}, {"delay": 900}])
def test_rows_that_repeat_their_ids_are_whole_prompts(read, later):
    corpus = read([row(1024, [1, 2], session_id=0, timestamp=0), row(1536, [1, 2, 3], session_id=0, **later)])
    found = [turn for session in turns(corpus, "t", "tokens", "hit_blocks") for turn in session]
    assert (found, corpus.notes) == ([(0, 1024, 0), (0.9, 1536, 2)], [])


def test_growing_lengths_alone_name_the_option(read):
    rows = [row(100, session_id="a", timestamp=0), row(300, session_id="a", delay=500)]
    assert "--session-input" in read(rows).notes[0]
    for setting, tokens in (("new", 410), ("whole", 300)):
        corpus = read(rows, session_input=setting)
        assert (turns(corpus, "tokens"), corpus.notes) == ([[(100,), (tokens,)]], [])


def test_sessions_without_timestamps_play_on_lanes(read):
    corpus = read([row(300, session_id="a"), row(100, session_id="a", delay=500)])
    assert (corpus.arrivals(), turns(corpus, "tokens")) == (None, [[(300,), (410,)]])
    assert "on lanes" in corpus.notes[0]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda chat: {"messages": chat, "output_length": 40},
        lambda chat: {"messages": chat, "max_tokens": 40},
        lambda chat: {"payload": {"messages": chat, "max_tokens": 40}},
    ],
)
def test_a_row_with_messages_is_one_request(read, wrap):
    chat = [said(role, f"{role} {WORDS}") for role in ("user", "assistant", "user")]
    corpus = read([wrap(chat[:n]) | {"session_id": "a", "timestamp": 1000 * n} for n in (1, 3)])
    assert turns(corpus, "t", "tokens", "max_tokens", "hit_blocks") == [[(0, 201, 40, 0), (2, 603, 40, 3)]]


@pytest.mark.parametrize(
    "document",
    [
        {"conversations": [{"from": "human", "text": WORDS}]},
        {"messages": [said("user", None, value=WORDS)]},
        {"messages": [said("user", {"content_type": "text", "parts": [WORDS]})]},
        {"messages": [said("user", [{"type": "tool_result", "content": WORDS}])]},
        {"messages": [said("user", [{"type": "tool_result", "content": [{"type": "text", "text": WORDS}]}])]},
        {"messages": [said("user", [{"type": "tool_use", "input": {"command": WORDS}}])]},
        {"messages": [said("user", "", function_call={"arguments": WORDS})]},
        {"system": WORDS, "messages": [said("user", "Hi")]},
        {"tools": [{"description": WORDS, "requests": "x" * 20_000}], "messages": [said("user", "Hi")]},
    ],
)
def test_text_is_found_wherever_a_format_keeps_it(read, document):
    (((tokens,),),) = turns(read([document]), "tokens")
    assert 200 <= tokens < 225


def test_reasoning_lengthens_a_reply_but_no_prompt(read):
    reply = said("assistant", [{"type": "thinking", "thinking": WORDS}, {"type": "text", "text": "Yes"}])
    corpus = read([{"messages": [said("user", "Hi"), reply] * 2}])
    assert (turns(corpus, "tokens", "max_tokens"), corpus.notes) == ([[(1, 201), (3, 201)]], [])


@pytest.mark.parametrize(
    ("first", "more", "words"),
    [
        ([said("user", [{"type": "image_url", "image_url": {"url": "x"}}])], {}, "1 part(s) of type 'image_url'"),
        ([{"role": "user", "body": WORDS}], {}, "1 value(s) of 'body' are not sent"),
        ([{"role": "user", "body": "short"}], {}, "1 message(s) have no text"),
        ([said("assistant", "Hello"), said("user", "Hi")], {}, "1 conversation(s) open with the assistant"),
        ([said("user", "Hi")], {"context": WORDS}, "1 value(s) of 'context' are not sent"),
    ],
)
def test_what_is_not_sent_is_counted(read, first, more, words):
    assert read([{"messages": [*first, said("assistant", "Yes")]} | more]).notes[0].startswith(words)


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


ODD = st.sampled_from(
    [None, -1, 0, 3, 1e308, -1e308, 0.5, "", "x", "2026-01-01", [], {}, [1, 2], [[1]], True, [said("user", [{}, 1])]]
)
KEYS = st.sampled_from(
    "timestamp delay session_id input_length output_length hash_ids block_size messages text_input payload".split()
)


@given(st.lists(st.tuples(st.integers(0, 3), KEYS, ODD), max_size=4))
def test_fuzzed_rows_are_read_or_refused(tmp_path, changes):
    rows = [dict(each) for each in SESSIONS]
    for index, key, value in changes:
        rows[index][key] = value
    path = write(tmp_path / "t.jsonl", rows)
    try:
        assert sum(map(len, turns(open_corpus(path), "tokens"))) == 4
    except InputError as error:
        assert str(error).startswith(path)
