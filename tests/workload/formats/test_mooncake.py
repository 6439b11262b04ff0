import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.base.errors import InputError
from loadgen.workload.corpus import open_corpus
from loadgen.workload.writing import as_weka
from tests.support import replay, simulator
from tests.workload.formats.logs import WORDS
from tests.workload.support import row, said, tallied, turns, write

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
        assert sum(map(len, turns(open_corpus(str(path)), "tokens"))) == 4
    except InputError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize("change", [{"timestamp": "1,005"}, {"input_length": "512.000"}])
def test_a_string_with_two_readings_is_refused(tmp_path, refused, change):
    path = write(tmp_path / "t.jsonl", [row(300, timestamp=0), row(300, timestamp=5) | change])
    assert "line 2" in refused("traces", "plan", path)


def test_rows_without_ids_count_against_the_ideal_hit(read):
    corpus = read([row(1024, ids, timestamp=100 * n) for n, ids in enumerate([[1, 2], None] * 2)])
    assert turns(corpus, "hit_blocks", "total_blocks") == [[(0, 2)], [(0, 2)], [(2, 2)], [(0, 2)]]
    assert tallied(read(list(as_weka(corpus)))).ideal_hit() == 0.25
