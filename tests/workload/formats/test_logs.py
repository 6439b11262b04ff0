"""What holds for every format of log: its reading, however it was saved, and that its words stay in it."""

import gzip
import json
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.base.errors import InputError
from loadgen.workload.corpus import open_corpus
from loadgen.workload.writing import as_weka
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS, SECRET
from tests.workload.support import lines, plans, streams, write

AGENTS = [logs.claude, logs.codex, logs.gemini, logs.opencode, logs.openhands, logs.atif, logs.atif_lines]
COUNTED = [*AGENTS, logs.tracelab, logs.otlp, logs.jaeger, logs.openinference, logs.langfuse, logs.litellm]
ALL = [*COUNTED, logs.otel_with_text, logs.dag, logs.mlperf, logs.sglang]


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
    corpus, clean = open_corpus(str(tmp_path / "saved")), read(make())
    assert (plans(corpus), len(corpus.notes)) == (plans(clean), len(clean.notes))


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


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"session_id": "a", "turns": [{"text": "x", "forks": ["b"]}]}], "no row has the 'session_id' 'b'"),
        ([{"session_id": "a", "turns": [{"text": "x", "forks": ["a"]}]}], "form a ring"),
        ([{"session_id": "a", "orchestrator": True, "spawns": ["b"]}], "'orchestrator'"),
        (logs.claude()[:2], "holds no model call"),
        (logs.claude([(0, 1, 10**9, 0, 1)]), "line 3: 'cache_creation_input_tokens' must be"),
        ([logs.span(0, 1, {"gen_ai.operation.name": "execute_tool"})], "holds no model call"),
    ],
)
def test_a_wrong_log_is_named_with_its_cause(tmp_path, refused, rows, words):
    assert words in refused("traces", "plan", write(tmp_path / "t.jsonl", rows))


def slots(value):
    """Every place in a JSON value that holds another."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


ODD = [None, -1, 0, 3, 1e308, 0.5, "", SECRET, "0001-01-01", "root", "s1", [], {}, [[1]], [{}], {"a": SECRET}, True]


@pytest.mark.parametrize("make", ALL)
@settings(max_examples=100)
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


@pytest.mark.parametrize("make", COUNTED)
def test_a_log_converts_with_its_counts_and_nothing_private(tmp_path, command, make):
    path = write(tmp_path / "t.jsonl", make())
    said = command("traces", "convert", path, "--out", tmp_path / "weka.jsonl")
    body = command("traces", "plan", path, "--body", 2).stdout
    assert "private" not in (tmp_path / "weka.jsonl").read_text() + said.stdout + said.stderr
    assert SECRET not in body and "messages" in body
    assert open_corpus(str(tmp_path / "weka.jsonl")).load(0) == open_corpus(str(path)).load(0)


def test_reading_shows_its_progress(tmp_path):
    shown = []
    open_corpus(str(write(tmp_path / "t.jsonl", logs.claude(image="x" * 300_000))), progress=shown.append)
    assert [text.rpartition(": ")[2] for text in shown[1:]] == [f"{n} of 3 MB" for n in (1, 2, 3, 3)]
