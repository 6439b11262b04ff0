import pytest

from loadgen.workload.corpus import open_corpus
from loadgen.workload.read_options import ReadOptions
from tests.workload.support import write


@pytest.fixture
def read(tmp_path):
    return lambda records, **options: open_corpus(str(write(tmp_path / "t.jsonl", records)), ReadOptions(**options))
