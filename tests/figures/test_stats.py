import numpy as np
import pytest

from loadgen.figures import stats


@pytest.mark.parametrize(
    ("count", "turns", "correlation"), [(32, 40, 0.5), (64, 20, 0.8), (20, 30, 0.3), (300, 1, 0), (100, 50, 0.1)]
)
def test_the_interval_covers_the_true_p90(count, turns, correlation):
    rng, covered, true_p90 = np.random.default_rng(1), 0, np.exp(1.2815516)
    for _ in range(400):
        session = np.repeat(np.arange(count), rng.integers(1, 2 * turns, count))
        values = np.exp(
            correlation**0.5 * rng.normal(size=count)[session]
            + (1 - correlation) ** 0.5 * rng.normal(size=len(session))
        )
        low, high = stats.describe(values, session.astype(float))["p90_ci"]
        covered += low <= true_p90 <= high
    print(f"coverage {covered / 400:.1%}")
    assert 0.90 <= covered / 400 <= 0.99


def test_students_t_against_its_table():
    assert [stats.student_t(n) for n in (1, 5, 10, 30)] == pytest.approx([12.706, 2.571, 2.228, 2.042], abs=0.003)
