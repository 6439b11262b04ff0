import pytest

from loadgen.base.errors import InputError
from loadgen.base.files import MB, csv_lines, read_text


@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_text_is_the_same_however_it_was_saved(tmp_path, mark, encoding):
    (tmp_path / "f").write_bytes(f"{mark}é\r\n😀\rz\n".encode(encoding))
    assert read_text(tmp_path / "f", MB) == "é\n😀\nz\n"


def test_other_bytes_are_refused_with_their_line(tmp_path):
    (tmp_path / "f").write_bytes("one\ntwo\nété".encode("cp1252"))
    with pytest.raises(InputError, match="f: line 3: not UTF-8 text"):
        read_text(tmp_path / "f", MB)


def test_a_csv_cell_cannot_be_a_formula():
    assert b"".join(csv_lines([{"a": " =1+1", "b": -2}])) == b"a,b\r\n' =1+1,-2\r\n"
