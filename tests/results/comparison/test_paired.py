import json
import math
from pathlib import Path

import numpy as np
import pytest

from loadgen.jobs.tune.race import GAIN_ALPHA
from loadgen.results.comparison.paired import (
    Pair,
    RoundSample,
    change_of,
    changes,
    figure_of,
    sequential_t,
    verdict_of,
)

TURNS = 50


def sample(ttft=1.0, itl=0.02, e2el=10.0, tokens=1000.0, errors=0, turns=range(TURNS)):
    turns = np.array(turns)
    latencies = {"ttft": ttft, "itl": itl, "e2el": e2el}
    values = {metric: value * (1 + turns / TURNS) for metric, value in latencies.items()}
    return RoundSample(values, dict.fromkeys(values, turns), tokens, 10.0, len(turns), errors)


def noisy_pairs(count, seed=0, noise=0.01, per_block=1, **b):
    rng, usual = np.random.default_rng(seed), {"ttft": 1.0, "itl": 0.02, "e2el": 10.0, "tokens": 1000.0}

    def side(factors):
        values = {name: x * factors.get(name, 1) * rng.lognormal(0, noise) for name, x in usual.items()}
        return sample(**values, errors=factors.get("errors", 0))

    return [Pair(side({}), side(b), at // per_block) for at in range(count)]


def test_a_true_mean_stays_within_the_sequence_at_every_look_as_often_as_it_claims():
    values = np.random.default_rng(0).normal(size=(4000, 200))
    counts = np.arange(1, 201)
    means = values.cumsum(1) / counts
    errors = np.sqrt(((values**2).cumsum(1) - counts * means**2)[:, 3:] / (counts * (counts - 1))[3:])
    t = abs(means[:, 3:]) / errors
    assert 0.01 < (t > [sequential_t(count, 0.05) for count in counts[3:]]).any(axis=1).mean() <= 0.05
    assert (t > 2).any(axis=1).mean() > 0.3  # An ordinary interval would not.


@pytest.mark.parametrize(
    ("b", "verdict"),
    [
        ({}, "same"),
        ({"ttft": 1.02}, "same"),
        ({"ttft": 0.8}, "better"),
        ({"tokens": 1.2}, "better"),
        ({"itl": 1.2}, "worse"),
        ({"tokens": 0.8}, "worse"),
        ({"ttft": 0.8, "itl": 1.2}, "tradeoff"),
        ({"ttft": 0.5, "e2el": 0.5, "errors": 5}, "worse"),
        ({"ttft": 1.05}, "inconclusive"),
        ({"ttft": 0.8, "itl": 1.05}, "inconclusive"),
    ],
)
def test_verdicts(b, verdict):
    assert verdict_of(changes(noisy_pairs(16, **b), 0.05), 0.05, final=True) == verdict


def test_a_change_reads_at_its_true_size_and_in_its_interval():
    row = changes(noisy_pairs(16, ttft=1.3), 0.05)[0]
    assert row["change"] == pytest.approx(0.3, abs=0.01) and row["interval"][0] < 0.3 < row["interval"][1]


def test_three_pairs_or_one_start_of_each_side_decide_nothing():
    for pairs in noisy_pairs(3, ttft=3), noisy_pairs(16, per_block=16, ttft=3):
        assert {row["verdict"] for row in changes(pairs, 0.05)} == {"undecided"}


def test_pairs_that_share_their_starts_give_a_wider_interval():
    apart, shared = (changes(noisy_pairs(16, per_block=n), 0.05)[0]["interval"] for n in (1, 8))
    assert shared[1] - shared[0] > 2 * (apart[1] - apart[0])


def test_an_undecided_figure_names_about_the_pairs_that_then_decide_it():
    needed = changes(noisy_pairs(12, noise=0.1), 0.05)[3]["pairs_needed"]
    assert changes(noisy_pairs(2 * needed, noise=0.1), 0.05)[3]["verdict"] == "same"
    assert changes(noisy_pairs(needed // 8, noise=0.1), 0.05)[3]["verdict"] == "undecided"


def test_only_the_turns_that_both_sides_played_are_compared_but_all_tokens_count():
    slow, quick = sample(), sample(turns=range(2 * TURNS), tokens=2000)
    assert figure_of("ttft.p90", [quick.shared_with(slow)]) == pytest.approx(figure_of("ttft.p90", [slow]))
    assert figure_of("throughput", [quick.shared_with(slow)]) == 200


def test_a_percentile_is_that_of_all_the_rounds_together():
    rounds = [sample(ttft=1), sample(ttft=2)]
    together = np.concatenate([each.latencies["ttft"] for each in rounds])
    assert figure_of("ttft.p90", rounds) == pytest.approx(np.percentile(together, 90), rel=0.01)
    assert math.isnan(figure_of("ttft.p90", [sample(turns=np.array([], int))])[0])


def real_pairs(name, swaps):
    def read(stored):
        arrays = {key: {metric: np.array(x) for metric, x in stored[key].items()} for key in ("latencies", "turns")}
        return RoundSample(**stored | arrays)

    stored = json.loads(Path(__file__).with_name("h200_rounds.json").read_text())[name]
    sides = [(read(pair[swap]), read(pair[1 - swap])) for pair, swap in zip(stored, swaps, strict=False)]
    return [Pair(a.shared_with(b), b.shared_with(a), at) for at, (a, b) in enumerate(sides)]


def verdicts_at_each_look(pairs):
    looks = [(pairs[:count], count == len(pairs)) for count in range(1, len(pairs) + 1)]
    return [verdict_of(changes(seen, 0.05, last), 0.05, last) for seen, last in looks]


def test_a_real_server_is_not_called_different_from_itself_whichever_round_of_each_pair_is_b():
    for swaps in np.random.default_rng(0).integers(2, size=(30, 10)):
        assert set(verdicts_at_each_look(real_pairs("one server", swaps))) <= {"same", "inconclusive"}


def test_turning_off_cuda_graphs_is_worse_on_a_real_server():
    assert verdicts_at_each_look(real_pairs("without and with CUDA graphs", [1] * 7))[-2:] == ["worse", "worse"]


def test_the_final_of_a_real_search_proves_its_gain_at_its_last_look():
    gain = change_of("e2el.p90", real_pairs("the final of a search", [0] * 6), 0.05, 2 * GAIN_ALPHA, last=True)
    assert gain["change"] == pytest.approx(-0.386, abs=0.001) and gain["interval"][1] < 0
