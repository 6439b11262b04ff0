import numpy as np
import pytest

from loadgen.results.figures import stats


@pytest.mark.parametrize(
    ("count", "turns", "correlation"),
    [(10, 30, 0.2), (10, 30, 0.8), (32, 40, 0.5), (64, 20, 0.8), (20, 30, 0.3), (300, 1, 0), (100, 50, 0.1)],
)
def test_the_interval_covers_the_true_p90(count, turns, correlation):
    rng, covered, true_p90 = np.random.default_rng(1), 0, np.exp(1.2815516)
    for _ in range(1000):
        session = np.repeat(np.arange(count), rng.integers(1, 2 * turns, count))
        values = np.exp(
            correlation**0.5 * rng.normal(size=count)[session]
            + (1 - correlation) ** 0.5 * rng.normal(size=len(session))
        )
        low, high = stats.describe(values, session.astype(float))["p90_ci"]
        covered += low <= true_p90 <= high
    assert 930 <= covered <= 970


def test_few_unlike_sessions_reach_past_their_maximum():
    values = np.repeat(np.arange(1.0, 11), 20) + np.tile(np.linspace(0, 0.1, 20), 10)
    described = stats.describe(values, np.repeat(np.arange(10.0), 20))
    assert described["p90_ci"][0] < described["p90"] < values.max() < described["p90_ci"][1]


@pytest.mark.parametrize("values", [[1, 1], [0, 0, 0, 5], [1e-9, 1e-9, 1e-9, 1e4], [-1, 2, 3], [2] * 50, [1, 2] * 50])
@pytest.mark.parametrize("turns", [1, 2, 49])
def test_the_interval_of_odd_data_is_finite_and_holds_the_p90(values, turns):
    session = np.arange(len(values)) // min(turns, len(values) - 1)
    described = stats.describe(np.array(values, float), session.astype(float))
    assert -np.inf < described["p90_ci"][0] <= described["p90"] <= described["p90_ci"][1] < np.inf


def test_wilsons_interval_against_a_worked_example():
    assert stats.share_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_students_t_against_its_table():
    assert [stats.student_t(n) for n in (1, 5, 10, 30)] == pytest.approx([12.706, 2.571, 2.228, 2.042], abs=0.003)
