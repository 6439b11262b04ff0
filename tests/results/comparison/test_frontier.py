import pytest

from loadgen.results.comparison.frontier import frontier, gap_fillers


@pytest.mark.parametrize(
    ("points", "kept"),
    [
        ([(1, 10), (2, 20), (3, 15), (4, 30)], [0, 1, 3]),
        ([(2, 10), (1, 10)], [1, 0]),  # a plateau counts
        ([(1, 10), (1, 10)], [0]),  # a duplicate counts once
        ([(1, 10), (1, 20)], [1]),
        ([(1, 20), (2, 10), (3, 20), (3, 20)], [0, 2]),
        ([(0, 5), (1, None), (float("inf"), 9), (float("nan"), 9), (2, -1), (5, 1)], [5]),
    ],
)
def test_frontiers_worked_by_hand(points, kept):
    assert frontier(points) == kept


def test_suggestions_fill_the_widest_gaps():
    assert gap_fillers([8, 16, 128], [8, 16, 128, 256]) == [45, 76]
    assert gap_fillers([1, 2, 4, 8, 16], [1, 2, 4, 8, 16]) == []
