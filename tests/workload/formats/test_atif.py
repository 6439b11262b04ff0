from loadgen.workload.corpus import open_corpus
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS
from tests.workload.support import plans, streams, tallied, write


def untimed(calls, session, **more):
    (top,) = logs.atif(calls, session, **more)
    for step in top["steps"]:
        del step["timestamp"]
    return top


def test_subagents_and_sequels_are_found_within_the_file_and_beside_it(tmp_path):
    inner = untimed([(0, 0, 300, 0, 5)], "s1", trajectory_id="inner")
    top = untimed(CALLS[:2], "s1", subagent_trajectories=[inner], continued_trajectory_ref="./more.json")
    references = [{"trajectory_id": "inner"}, {"trajectory_path": "beside.json"}, {"trajectory_path": "/etc/x.json"}]
    top["steps"][1]["observation"] = {"results": [{"subagent_trajectory_ref": references}]}
    sequel = untimed(CALLS[1:], "s2")
    sequel["steps"][1]["is_copied_context"] = True
    for name, document in ("top", top), ("more", sequel), ("beside", untimed([(0, 0, 400, 0, 5)], "b")):
        write(tmp_path / f"job/trial/{name}.json", [document])
    corpus = open_corpus(str(tmp_path))
    assert streams(corpus, "tokens") == [[(1000,), (1400,), (2000,)], [(300,)], [(400,)]]
    assert [(stream.spawned_by, stream.joins) for stream in corpus.load(0).streams[1:]] == [(0, 1)] * 2
    assert any(note.startswith("1 subagent(s) are in files that are not here") for note in corpus.notes)


def test_a_step_may_be_no_call_or_several(read):
    (top,) = logs.atif()
    top["steps"][1]["llm_call_count"], top["steps"][5]["llm_call_count"] = 0, 2
    corpus = read([top])
    assert streams(corpus, "tokens", "max_tokens") == [[(1400, 20), (1000, 35), (1000, 35)]]
    assert tallied(corpus).check()["estimated_inputs"] == 2


def test_trials_with_one_session_id_stay_apart(read):
    assert [plan["trace"] for plan in plans(read(logs.atif() * 2))] == ["s1", "s1.2"]
