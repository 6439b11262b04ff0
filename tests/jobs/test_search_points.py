import pytest

from loadgen.jobs.search import Search


@pytest.mark.parametrize("limit", [0, 1, 7, 16, 100, 700, 2000])
def test_the_search_needs_few_runs(limit):
    search, held, broke, point, runs = Search(), 0, None, 16, 0
    while point is not None:
        held, broke, runs = *((point, broke) if point <= limit else (held, point)), runs + 1
        point = search.next_point(held, broke)
    assert min(limit, 1024) / 1.1 <= held <= limit and runs <= 10
