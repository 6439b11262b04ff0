import pytest

from loadgen.workload.parsing.usage import UsageReader


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 1000, "cache_read.input_tokens": 600, "output_tokens": 50},
        {"input_tokens": 1000, "input_tokens.cached": "600", "output_tokens": 50, "output_tokens.reasoning": 20},
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600, "audio_tokens": 7}, "completion": 50},
        {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 700, "output": 50},
        {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 10, "thoughts": 40},
        {"input_tokens": 3, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 397, "output_tokens": 50},
        {"prompt_tokens": 603, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 397, "output": 50},
        {"input": 400, "input_cached_tokens": 600, "output": 30, "output_reasoning": 20, "total": 1050},
    ],
)
def test_the_same_call_in_each_librarys_words(usage):
    assert UsageReader().read(usage, "here") == (1000, 600, 50)


def test_a_log_that_once_left_the_cache_out_of_its_input_always_does():
    reader = UsageReader()
    assert [reader.read({"input": n, "cached": 600}, "here").input_tokens for n in (5, 900)] == [605, 1500]
