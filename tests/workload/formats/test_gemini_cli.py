from loadgen.workload.corpus import open_corpus
from tests.workload.formats import logs
from tests.workload.support import streams, write


def test_an_older_chat_is_one_object_and_a_subagents_lies_in_its_parents_folder(tmp_path):
    heading, *changes = logs.gemini()
    command = {"id": "c", "timestamp": logs.date(30), "type": "gemini", "toolCalls": [{"name": "save"}]}
    write(tmp_path / ".gemini/chats/session-1.json", [heading | {"messages": [*changes, command]}])
    write(tmp_path / ".gemini/chats/s1/a.jsonl", logs.gemini([(7, 9, 500, 0, 5)], "a", kind="subagent"))
    corpus = open_corpus(str(tmp_path))
    assert (len(corpus), streams(corpus, "tokens")) == (1, [[(1000,), (1400,), (2000,)], [(500,)]])
