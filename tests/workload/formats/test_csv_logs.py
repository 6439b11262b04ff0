from loadgen.workload.corpus import open_corpus
from tests.workload.support import turns


def test_failed_rows_are_left_out_and_counted(tmp_path):
    (tmp_path / "b.csv").write_text("Timestamp,Request tokens,Response tokens\n0,9,0\n1,400,90\n2,0,0\n4,700,30\n")
    corpus = open_corpus(str(tmp_path / "b.csv"))
    assert turns(corpus, "t", "tokens", "max_tokens") == [[(0, 400, 90)], [(3, 700, 30)]]
    assert corpus.notes[0].startswith("2 row(s) with 0 response tokens")
