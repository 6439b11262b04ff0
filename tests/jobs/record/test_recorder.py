import json

import pytest

from loadgen.base.model import LoggedCounts
from loadgen.jobs.record.recorder import Exchange, Recorder
from loadgen.workload.corpus import open_corpus
from tests.workload.support import tallied


def said(role, word, count=320):
    return {"role": role, "content": " ".join([word] * count)}


def record(folder, prompts):
    """From pairs of a session header and messages, a second apart."""
    recorder = Recorder(folder, print)
    for t, (header, messages) in enumerate(prompts):
        counts = LoggedCounts(sum(len(message["content"].split()) for message in messages), None, 5)
        recorder.add(
            Exchange(json.dumps({"model": "m", "messages": messages}).encode(), header, t, t, t + 0.5, counts, 5)
        )
        recorder.flush()
    return open_corpus(str(folder))


@pytest.mark.parametrize("tasks", [("one", "two", "three"), ("same",) * 3])
@pytest.mark.parametrize("examples", [[], [said("assistant", "understood")]])
def test_tasks_that_open_alike_are_sessions_of_their_own(tmp_path, tasks, examples):
    opening, step = (
        [said("system", "rules"), said("user", "notes"), *examples],
        [said("assistant", "a"), said("user", "b")],
    )
    corpus = record(tmp_path, [(None, [*opening, said("user", task), *step * k]) for k in range(3) for task in tasks])
    assert [[len(stream.turns) for stream in corpus.load(n).streams] for n in range(len(corpus))] == [[3]] * 3


def test_sessions_share_their_opening_though_a_title_call_came_first(tmp_path):
    opening = [said("system", "rules", 640), said("user", "notes")]
    prompts = [(name, messages) for name in "ab" for messages in ([said("user", name)], [*opening, said("user", name)])]
    corpus = record(tmp_path, prompts)
    first, second = (corpus.load(n).streams[0].turns[1].added[0] for n in range(2))
    assert first == second and (first.role, first.tokens(64)) == ("system", 960)
    assert tallied(corpus).ideal_hit() == 960 / 3200
