"""Agents' own logs, TraceLab's rounds, OpenTelemetry's spans and AIPerf's DAGs."""

import gzip
import json
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.base.errors import InputError
from loadgen.workload.corpus import open_corpus
from loadgen.workload.describe import describe
from loadgen.workload.read_options import ReadOptions
from loadgen.workload.writing import as_weka
from tests.support import replay, shared, simulator
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS, SECRET, WORDS

COUNTED = [logs.claude, logs.codex, logs.tracelab, logs.otlp]
ALL = [*COUNTED, logs.otel_with_text, logs.dag]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lines(records))
    return path


@pytest.fixture
def read(tmp_path):
    return lambda records, **options: open_corpus(str(write(tmp_path / "t.jsonl", records)), ReadOptions(**options))


def plans(corpus):
    return [describe(corpus.load(index)) for index in range(len(corpus))]


def streams(corpus, *keys):
    """For each stream of each session, these values of each turn."""
    found = [stream for plan in plans(corpus) for stream in plan["streams"]]
    return [[tuple(turn[key] for key in keys) for turn in stream["turns"]] for stream in found]


@pytest.mark.parametrize("make", COUNTED)
def test_each_log_gives_its_times_lengths_and_prefixes(read, make):
    corpus = read(make())
    expected = [(0, None, 1000, 50, 0), (5, 3, 1400, 20, 15), (16, 10, 2000, 70, 21)]
    assert (streams(corpus, "t", "delay_s", "tokens", "max_tokens", "hit_blocks"), corpus.notes) == ([expected], [])


def upper_keys(value):
    if isinstance(value, dict):
        return {key.upper(): upper_keys(item) for key, item in value.items()}
    return [upper_keys(item) for item in value] if isinstance(value, list) else value


SAVED = {
    "bom": lambda records: lines(records).encode("utf-8-sig"),
    "crlf": lambda records: ("\r\n" + lines(records).replace("\n", "\r\n \r\n")).encode(),
    "utf16": lambda records: lines(records).encode("utf-16"),
    "gzip": lambda records: gzip.compress(lines(records).strip().encode()),
    "upper": lambda records: lines(upper_keys(records)).encode(),
    "list": lambda records: json.dumps(records, indent=2).encode(),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("make", ALL)
def test_a_log_as_people_save_it_reads_like_a_clean_one(tmp_path, read, make, how):
    (tmp_path / "saved").write_bytes(SAVED[how](make()))
    corpus = open_corpus(str(tmp_path / "saved"))
    assert (plans(corpus), corpus.notes) == (plans(read(make())), [])


@pytest.mark.parametrize(("make", "heading"), [*((make, "") for make in COUNTED), (logs.codex, "# a log\n\n")])
def test_indented_records_one_after_another(tmp_path, read, make, heading):
    text = heading + "\n".join(json.dumps(record, indent=2) for record in make())
    (tmp_path / "saved.json").write_text(text, newline="\r\n")
    assert plans(open_corpus(str(tmp_path / "saved.json"))) == plans(read(make()))


def test_a_log_that_is_being_written_loses_only_its_last_line(tmp_path, read):
    (tmp_path / "live.jsonl").write_text(lines(logs.claude()).replace(SECRET, "\\ud83d") + '{"type": "user", "mess')
    corpus = open_corpus(str(tmp_path / "live.jsonl"))
    assert plans(corpus) == plans(read(logs.claude()))
    assert len(corpus.notes) == 1 and corpus.notes[0].startswith("1 record(s) are not JSON")


def test_a_line_of_several_megabytes(read):
    assert plans(read(logs.claude(CALLS[:1], image="x" * 2_500_000))) == plans(read(logs.claude(CALLS[:1])))


@pytest.fixture
def home(tmp_path):
    """Each agent has a session with a subagent, and a fork that repeats two of its calls."""
    inner, later = [(7, 9, 500, 0, 5), (10, 12, 700, 500, 6)], (30, 31, 1500, 1400, 8)
    project = tmp_path / "home/.claude/projects/-work"
    write(project / "s1.jsonl", logs.claude())
    write(project / "s1/subagents/agent-a.jsonl", logs.claude(inner, prefix="a", isSidechain=True, agentId="a"))
    write(project / "s2.jsonl", logs.claude(CALLS[:2], "s2") + logs.claude([later], "s2", "n"))
    write(tmp_path / "home/.claude/history.jsonl", [{"display": SECRET, "sessionId": "s1"}])
    day, spawn = tmp_path / "home/.codex/sessions/2026/06/01", {"thread_spawn": {"parent_thread_id": "s1"}}
    write(day / "rollout-2.jsonl", logs.codex())
    write(day / "rollout-1.jsonl", logs.codex([CALLS[0], *inner], "a", source={"subagent": spawn}))
    write(day / "rollout-0.jsonl", logs.codex([*CALLS[:2], later], "s2", forked_from_id="s1"))
    return tmp_path / "home"


@pytest.mark.parametrize("folder", [".claude", ".claude/projects", ".claude/projects/-work", ".codex"])
def test_an_agents_folder_gives_sessions_with_their_subagents_and_no_copies(home, folder):
    corpus = open_corpus(str(home / folder))
    assert streams(corpus, "tokens") == [[(1000,), (1400,), (2000,)], [(500,), (700,)], [(1500,)]]
    subagent = corpus.load(0).streams[1]
    assert (subagent.spawned_by, subagent.joins) == (1, 2)
    assert any("are copies" in note for note in corpus.notes)


def test_an_archive_of_both_agents_converts_without_text(home, tmp_path, command):
    with tarfile.open(tmp_path / "logs.tgz", "w:gz") as archive:
        archive.add(home, "home")
    done = command("traces", "convert", tmp_path / "logs.tgz", "--out", tmp_path / "weka.jsonl")
    assert "private" not in (tmp_path / "weka.jsonl").read_text() + done.stdout + done.stderr
    converted = plans(open_corpus(str(tmp_path / "weka.jsonl")))
    assert len(converted) == 4 and converted == plans(open_corpus(str(tmp_path / "logs.tgz")))


def test_subagents_within_the_parents_file_are_told_apart_by_their_parents(read):
    one, other = (logs.claude([(7, 9, n, 0, 5)], prefix=f"a{n}", isSidechain=True) for n in (500, 600))
    mixed = [record for pair in zip(one, other, strict=True) for record in pair]
    assert streams(read(logs.claude() + mixed), "t", "tokens")[1:] == [[(7, 500)], [(7, 600)]]


def test_a_miss_of_the_providers_cache_names_the_option(read):
    records = logs.claude([*CALLS[:2], (900, 901, 2000, 0, 5), (905, 906, 800, 0, 5)])
    corpus = read(records)
    assert streams(corpus, "hit_blocks") == [[(0,), (15,), (1,), (1,)]] and "--log-prefix" in corpus.notes[0]
    corpus = read(records, log_prefix="history")
    assert (streams(corpus, "hit_blocks"), corpus.notes) == ([[(0,), (15,), (21,), (10,)]], [])


def test_a_log_that_counts_no_cache_goes_by_history(read):
    corpus = read(logs.codex([(start, end, tokens, 0, out) for start, end, tokens, _, out in CALLS]))
    assert streams(corpus, "hit_blocks") == [[(0,), (15,), (21,)]] and "--log-prefix" in corpus.notes[0]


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


def test_a_fork_inherits_its_history_and_a_spawn_does_not(read):
    corpus = read(logs.dag())
    assert streams(corpus, "tokens") == [[(200,), (410,)], [(200,), (410,), (620,)], [(200,)], [(620,)]]
    (converted,) = as_weka(corpus)
    assert sorted(streams(read([converted]), "tokens")) == sorted(streams(corpus, "tokens"))


def test_a_dag_replays_in_its_order(tmp_path):
    flags = ("--conc", 1, "--start", "0,0", "--warmup", 0, "--requests", 7, "--speedup", 10)
    with simulator() as url:
        ran = replay(tmp_path / "run", url, "--traces", write(tmp_path / "t.jsonl", logs.dag()), *flags)
    records = sorted(ran.records("profile"), key=lambda record: record["sent_ns"])
    assert [record["at"] for record in records] == [[0, 0], [1, 0], [1, 1], [2, 0], [1, 2], [0, 1], [3, 0]]
    assert all(record["input_tokens"] == record["planned_input_tokens"] for record in records)


def test_multi_turn_rows(read):
    turns = [{"text": WORDS, "output_length": 5}, {"texts": ["a b"], "delay": 1500}]
    corpus = read([{"session_id": "a", "turns": turns}])
    assert streams(corpus, "delay_s", "tokens", "max_tokens") == [[(None, 200, 5), (1.5, 207, 256)]]
    assert "ask for 256" in corpus.notes[0]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"session_id": "a", "turns": [{"text": "x", "forks": ["b"]}]}], "no row has the 'session_id' 'b'"),
        ([{"session_id": "a", "turns": [{"text": "x", "forks": ["a"]}]}], "form a ring"),
        ([{"session_id": "a", "orchestrator": True, "spawns": ["b"]}], "'orchestrator'"),
        (logs.claude()[:2], "holds no model call"),
        (logs.claude([(0, 1, 10**9, 0, 1)]), "line 3: 'cache_creation_input_tokens' must be"),
        ([logs.span(0, 1, {"gen_ai.operation.name": "execute_tool"})], "no span is a model call"),
    ],
)
def test_a_wrong_log_is_named_with_its_cause(tmp_path, refused, rows, words):
    assert words in refused("traces", "plan", write(tmp_path / "t.jsonl", rows))


def test_the_public_dag_and_spans():
    dag = open_corpus(str(shared("data/formats/public/aiperf_small.dag.jsonl")))
    assert (len(dag), streams(dag, "messages", "max_tokens")) == (1, [[(2, 10)], *[[(4, 10), (6, 10)]] * 2])
    spans = open_corpus(str(shared("data/formats/public/inference_perf_otel.json")))
    assert streams(spans, "t", "messages") == [[(0, 1), (3, 3), (6, 5)]]


def slots(value):
    """Every place in a JSON value that holds another."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


ODD = [None, -1, 0, 3, 1e308, 0.5, "", SECRET, "0001-01-01", "root", "s1", [], {}, [[1]], [{}], {"a": SECRET}, True]


@pytest.mark.parametrize("make", ALL)
@settings(max_examples=150)
@given(changes=st.lists(st.tuples(st.integers(0, 10_000), st.sampled_from(ODD)), min_size=1, max_size=4))
def test_fuzzed_logs_are_read_or_refused_and_keep_their_words(tmp_path, make, changes):
    records = make()
    places = list(slots(records))
    for number, value in changes:
        holder, key = places[number % len(places)]
        holder[key] = value
    path = str(write(tmp_path / "t.jsonl", records))
    try:
        corpus = open_corpus(path)
        assert all(streams(corpus, "tokens")) and min(corpus.peaks()) > 0
        shown = json.dumps([plans(corpus), list(as_weka(corpus)), corpus.notes, corpus.reading])
    except InputError as error:
        assert (shown := str(error)).startswith(path)
    assert make not in COUNTED or "private" not in shown
