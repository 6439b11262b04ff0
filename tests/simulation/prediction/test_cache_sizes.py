import pytest

from loadgen.plan.options import make_plan
from loadgen.results.run import Run
from loadgen.simulation.prediction.cache_sizes import hit_rates
from loadgen.simulation.prediction.rehearse import rehearse
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from tests.support import growing


def test_each_size_hits_as_a_rehearsal_with_that_cache_does(tmp_path):
    corpus = open_corpus(str(growing(tmp_path / "traces", wait=1)))
    plan, sizes = make_plan(url="http://unused", conc=6, warmup=1, requests=400), [4000, 18_000, 1_000_000]
    stepped = []
    for size in sizes:
        settings = Settings(cache_tokens=size, step_time=0.02, sequence_time=0, prefill_rate=50_000)
        rehearse(plan, corpus, settings, tmp_path / str(size))
        stepped.append(Run(tmp_path / str(size)).summary["cache"]["actual_hit"])
    assert hit_rates(corpus, plan, settings, [*sizes, 10**7]) == pytest.approx([*stepped, stepped[-1]])
    assert stepped[0] + 0.1 < stepped[1] < stepped[2] - 0.1
