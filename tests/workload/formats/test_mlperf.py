import json

from tests.workload.formats import logs
from tests.workload.support import streams


def test_its_rows_are_a_conversation_with_tools_and_delays(read, tmp_path, command):
    corpus = read(logs.mlperf()[::-1])
    assert streams(corpus, "delay_s", "messages", "max_tokens") == [[(None, 2, 217), (1.5, 4, 2)]]
    body = json.loads(command("traces", "plan", tmp_path / "t.jsonl", "--body", 1, "--tools").stdout)
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "tool"]
    assert [tool["function"]["name"] for tool in body["tools"]] == ["bash"]
