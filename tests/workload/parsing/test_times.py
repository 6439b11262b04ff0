import pytest

from tests.workload.support import row, write


@pytest.mark.parametrize(
    ("stamps", "more", "gap_s", "warned"),
    [
        ((1.76e9, 1.76e9 + 0.5), {}, 0.5, False),
        ((1.76e9, 1.76e9 + 2), {"hash_ids": [1]}, 2, False),
        ((1.76e12, 1.76e12 + 500), {}, 0.5, False),
        ((1.76e15, 1.76e15 + 5e5), {}, 0.5, False),
        ((1.76e18, 1.76e18 + 5e8), {}, 0.5, False),
        (("2026-01-01T00:00:00Z", "2026-01-01T00:00:00.5Z"), {}, 0.5, False),
        ((0, 500), {"hash_ids": [1]}, 0.5, False),
        ((0, 0.5), {"hash_ids": [1]}, 0.5, True),
        ((0, 0.5), {}, 0.5, True),
        ((0, 2), {}, 2, True),
        ((0, 500), {}, 0.5, True),
        ((0, 0.5), {"chat_id": 1}, 0.5, False),
        ((0, 500), {"chat_id": 1}, 500, True),
    ],
)
def test_the_unit_of_time(read, stamps, more, gap_s, warned):
    corpus = read([row(300, timestamp=stamp) | more for stamp in stamps])
    assert corpus.arrivals() == pytest.approx([0, gap_s])
    assert ["--time-unit" in note for note in corpus.notes] == ([True] if warned else [])


def test_stats_takes_the_options_and_says_how_it_read(tmp_path, command):
    path = write(tmp_path / "t.jsonl", [row(320, [1, 2], timestamp=stamp) for stamp in (0, 500)])
    done = command("traces", "stats", path, "--time-unit", "s", "--block-size", 160)
    assert "read as: Mooncake-style rows; timestamps in s; blocks of 160 tokens" in done.stdout
    assert done.stderr == ""
