from tests.workload.formats import logs
from tests.workload.support import streams


def test_each_turn_follows_the_history_and_a_reply_of_220_tokens(read):
    corpus = read(logs.sglang())
    assert streams(corpus, "tokens", "max_tokens") == [[(200, 220), (620, 220)]] and "estimated" in corpus.notes[0]
