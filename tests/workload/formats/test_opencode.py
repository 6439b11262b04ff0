from loadgen.workload.corpus import open_corpus
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS
from tests.workload.support import plans, streams, write


def test_its_storage_reads_like_its_exports_and_a_child_session_is_a_subagent(tmp_path, read):
    exports = logs.opencode() + logs.opencode([(7, 9, 500, 0, 5)], "ses_2", parentID="ses_1")
    for export in exports:
        write(tmp_path / f"storage/session/p/{export['info']['id']}.json", [export["info"]])
        for message in export["messages"]:
            write(tmp_path / f"storage/message/s/{message['info']['id']}.json", [message["info"]])
            for n, part in enumerate(message["parts"]):
                write(tmp_path / f"storage/part/{message['info']['id']}/{n}.json", [part])
    stored = open_corpus(str(tmp_path / "storage"))
    assert (plans(stored), stored.notes) == (plans(read(exports)), [])
    assert (len(stored), streams(stored, "t", "tokens")[1]) == (1, [(7, 500)])


def test_a_total_shows_that_the_output_holds_the_reasoning(read):
    (export,) = logs.opencode(CALLS[:1])
    export["messages"][0]["info"]["tokens"]["total"] = 1048
    assert streams(read([export]), "max_tokens") == [[(48,)]]
