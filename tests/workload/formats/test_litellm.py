import csv

import pytest

from loadgen.workload.corpus import open_corpus
from tests.workload.formats import logs
from tests.workload.support import plans, streams


def test_a_table_reads_like_the_json(tmp_path, read):
    with (tmp_path / "spend.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, logs.litellm()[0])
        writer.writeheader()
        writer.writerows(logs.litellm())
    assert plans(open_corpus(str(tmp_path / "spend.csv"))) == plans(read([{"data": logs.litellm()}]))


@pytest.mark.parametrize("change", [{"status": "failure"}, {"call_type": "aembedding"}, {"cache_hit": "True"}])
def test_a_row_that_no_model_answered_is_left_out(read, change):
    first, *later = logs.litellm()
    corpus = read([first | change, *later])
    assert streams(corpus, "tokens") == [[(1400,), (2000,)]] and corpus.notes[0].startswith("1 row(s)")


def test_rows_without_sessions_are_arrivals_that_share_what_was_cached(read):
    corpus = read(logs.litellm(session=None))
    assert (corpus.arrivals(), streams(corpus, "hit_blocks")) == ([0, 5, 16], [[(0,)], [(15,)], [(21,)]])
    first, second, third = (corpus.load(index).streams[0].turns[0].added[0].blocks for index in range(3))
    assert third.startswith(second) and second.startswith(first)
