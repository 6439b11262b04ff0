import pytest

from loadgen.workload.corpus import open_corpus
from tests.workload.support import turns


def test_failed_rows_are_left_out_and_counted(tmp_path):
    (tmp_path / "b.csv").write_text("Timestamp,Request tokens,Response tokens\n0,9,0\n1,400,90\n2,0,0\n4,700,30\n")
    corpus = open_corpus(str(tmp_path / "b.csv"))
    assert turns(corpus, "t", "tokens", "max_tokens") == [[(0, 400, 90)], [(3, 700, 30)]]
    assert corpus.notes[0].startswith("2 row(s) with 0 response tokens")


def table(tmp_path, rows, separator=";"):
    text = "Timestamp;Request tokens;Response tokens\n" + rows.replace(" ", ";20\n") + ";20\n"
    (tmp_path / "t.csv").write_text(text.replace(";", separator))
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("rows", "separator", "expected"),
    [
        ("0.000;512.000 1.500;96.000", ";", [(0, 512), (1.5, 96)]),
        ("0;512.000 1;1024.000", ";", [(0, 512), (1, 1024)]),
        ("0;512 1;12,000", ";", [(0, 512), (1, 12_000)]),
        ("998;10 1,005;1,030", ";", [(0, 10), (7, 1030)]),
        ("998;10 1.005;1.030", ",", [(0, 10), (7, 1030)]),
        ("0,5;10 1,750;1'030", ";", [(0, 10), (1.25, 1030)]),
        ("1.250;10 2.500;20", ",", [(0, 10), (1.25, 20)]),
    ],
)
def test_other_cells_settle_a_number_with_two_readings(tmp_path, rows, separator, expected):
    assert turns(open_corpus(str(table(tmp_path, rows, separator))), "t", "tokens") == [[pair] for pair in expected]


@pytest.mark.parametrize(
    ("rows", "separator", "words"),
    [
        ("0;512.000 1;96.000", ",", "line 2: the input '512.000' may be 512 or 512000"),
        ("998;10 1,005;20", ";", "line 3: the timestamp '1,005' may be 1005 or 1.005"),
        ("998;10 1.005;20", ",", "line 3: the timestamp '1.005'"),
        ("0;1,030", ",", "line 2: has more cells than the header"),
        ("0;10 1;10.5", ";", "line 3: 'input' must be a whole number"),
    ],
)
def test_a_number_that_nothing_settles_is_refused_with_its_place(tmp_path, refused, rows, separator, words):
    assert words in refused("traces", "plan", table(tmp_path, rows, separator))
