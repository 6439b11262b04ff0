"""A gateway's counts, held against the plan and the chunks. Each prompt has 1,000 tokens, and each reply 101."""

import pytest

from loadgen import load_run
from tests.results.report.folders import record, write_run

WHOLE = {"chunks": 101, "finish_reason": "length"}


def summary(tmp_path, odd, usual=None):
    records = [record(n, session=n % 20, **WHOLE | (odd if n % 2 else usual or odd)) for n in range(200)]
    return load_run(write_run(tmp_path, records)).summary


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"input_tokens": 250, "cached_tokens": 750}, "left the cached tokens out"),
        ({"input_tokens": 1750, "cached_tokens": 750}, "counted the cached tokens twice"),
        ({"cached_tokens": 750, "output_tokens": 1}, "fewer tokens than chunks"),
        ({"cached_tokens": 750, "output_tokens": 0}, "fewer tokens than chunks"),
    ],
)
def test_a_wrong_count_is_put_right_where_the_truth_can_be_had(tmp_path, stated, words):
    found = summary(tmp_path, stated, {"cached_tokens": 750})
    assert found["valid"] and found["cache"]["actual_hit"] == 0.75
    assert (found["tokens"]["input"]["mean"], found["tokens"]["output"]["mean"]) == (1000, 101)
    assert any(text.startswith("the usage of 100 of 200 replies") and words in text for text in found["warnings"])


@pytest.mark.parametrize(
    "stated",
    [
        {"input_tokens": 0},
        {"output_tokens": 3, "chunks": 40},
        {"output_tokens": 3, "finish_reason": "stop"},
        {"input_tokens": 20, "cached_tokens": 300},
    ],
)
def test_otherwise_the_figure_is_unknown(tmp_path, stated):
    found = summary(tmp_path, stated, WHOLE)
    assert found["invalid_reasons"] == ["no_usage"] and found["throughput"]["total_tokens_per_s"] is None


def test_another_tokenizer_is_not_taken_for_a_wrong_count(tmp_path):
    found = summary(tmp_path, {"input_tokens": 800, "cached_tokens": 200}, {"input_tokens": 800, "cached_tokens": 0})
    assert found["tokens"]["input"]["mean"] == 800


@pytest.mark.parametrize(("stated", "hit"), [(500, 0.25), (0, None)])
def test_an_absent_cache_count_is_a_miss_only_if_no_reply_says_zero(tmp_path, stated, hit):
    assert summary(tmp_path, {"cached_tokens": stated}, WHOLE)["cache"]["actual_hit"] == hit
