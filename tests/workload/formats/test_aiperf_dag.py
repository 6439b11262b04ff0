from loadgen.workload.writing import as_weka
from tests.support import replay, simulator
from tests.workload.formats import logs
from tests.workload.formats.logs import WORDS
from tests.workload.support import streams, write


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
