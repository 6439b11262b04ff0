from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS
from tests.workload.support import streams


def test_a_miss_of_the_providers_cache_names_the_option(read):
    records = logs.claude([*CALLS[:2], (900, 901, 2000, 0, 5), (905, 906, 800, 0, 5)])
    corpus = read(records)
    assert streams(corpus, "hit_blocks") == [[(0,), (15,), (1,), (1,)]] and "--log-prefix" in corpus.notes[0]
    corpus = read(records, log_prefix="history")
    assert (streams(corpus, "hit_blocks"), corpus.notes) == ([[(0,), (15,), (21,), (10,)]], [])


def test_a_log_that_counts_no_cache_goes_by_history(read):
    corpus = read(logs.codex([(start, end, tokens, 0, out) for start, end, tokens, _, out in CALLS]))
    assert streams(corpus, "hit_blocks") == [[(0,), (15,), (21,)]] and "--log-prefix" in corpus.notes[0]
