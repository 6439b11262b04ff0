import pytest

from loadgen.workload.corpus import open_corpus
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS, SECRET
from tests.workload.support import streams, write


def test_a_plain_reply_has_no_counts_and_is_estimated(read):
    reply = {
        "id": 99,
        "timestamp": logs.date(25),
        "source": "agent",
        "action": "message",
        "args": {"content": "x" * 63},
    }
    corpus = read([{"instance_id": "a", "history": [*logs.openhands(), reply]}])
    assert streams(corpus, "t", "tokens", "max_tokens", "hit_blocks")[0][3] == (20, 2080, 20, 31)
    assert [note.split(", since")[0] for note in corpus.notes] == [
        f"1 {what} length(s) are estimated" for what in ("prompt", "reply")
    ]


@pytest.mark.parametrize("counts_in", ["state", "events"])
def test_the_sdks_folder_has_a_file_for_each_event(tmp_path, counts_in):
    events, usages, totals = [], [], {}
    for start, end, tokens, cached, output in CALLS:
        usage = {"prompt_tokens": tokens, "cache_read_tokens": cached, "completion_tokens": output}
        usages.append(usage | {"response_id": f"r{end}"})
        totals = {key: totals.get(key, 0) + value for key, value in usage.items()}
        stats = {"value": {"usage_to_metrics": {"agent": {"accumulated_token_usage": totals}}}}
        events.append((start, "environment", "ObservationEvent", {"observation": {"content": SECRET}}))
        events += [(end - 0.01, "environment", "ConversationStateUpdateEvent", stats)] * (counts_in == "events")
        events.append((end, "agent", "ActionEvent", {"llm_response_id": f"r{end}"}))
    for n, (t, source, kind, more) in enumerate(events):
        event = {"id": n, "timestamp": logs.date(t), "source": source, "kind": kind} | more
        write(tmp_path / f"c1/events/event-{n}.json", [event])
    stats = {"usage_to_metrics": {"agent": {"token_usages": usages if counts_in == "state" else []}}}
    write(tmp_path / "c1/base_state.json", [{"agent": {}, "workspace": {}, "stats": stats}])
    expected = [(0, 1000, 50, 0), (5, 1400, 20, 15), (16, 2000, 70, 21)]
    assert streams(open_corpus(str(tmp_path)), "t", "tokens", "max_tokens", "hit_blocks") == [expected]
