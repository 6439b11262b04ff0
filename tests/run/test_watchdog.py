"""Which shards are taken for dead, and when."""

import pytest

from loadgen.run.watchdog import Watchdog


def first_blame(watchdog, speaking=(), from_s=0):
    for tick in range(1, 1000):
        for shard in speaking:
            watchdog.hear(shard)
        if blamed := watchdog.tick(from_s + tick / 4):
            return tick / 4, blamed
    return None


@pytest.mark.parametrize(("shards", "speaking"), [(1, []), (3, [1, 2])])
def test_a_silent_shard_is_blamed_even_if_it_is_the_only_one(shards, speaking):
    assert first_blame(Watchdog(shards, 0), speaking) == (25.25, [0])


def test_a_pause_of_the_coordinator_is_not_held_against_its_shards():
    watchdog = Watchdog(2, 0)
    watchdog.expect_end(300)
    assert watchdog.tick(3600) == [] and first_blame(watchdog, [0, 1], 3600) is None


def test_a_job_that_must_end_waits_only_seconds():
    watchdog = Watchdog(2, 0)
    watchdog.hurry()
    assert first_blame(watchdog, [1]) == (3.25, [0])


def test_a_shard_that_reports_but_never_ends_is_blamed():
    watchdog = Watchdog(1, 0)
    watchdog.expect_end(10)
    assert first_blame(watchdog, [0]) == (70.25, [0])
