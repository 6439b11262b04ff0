import pytest

from loadgen.workload.corpus import open_corpus
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS
from tests.workload.support import plans, streams, write


def test_a_line_of_several_megabytes(read):
    assert plans(read(logs.claude(CALLS[:1], image="x" * 2_500_000))) == plans(read(logs.claude(CALLS[:1])))


def test_subagents_within_the_parents_file_are_told_apart_by_their_parents(read):
    one, other = (logs.claude([(7, 9, n, 0, 5)], prefix=f"a{n}", isSidechain=True) for n in (500, 600))
    mixed = [record for pair in zip(one, other, strict=True) for record in pair]
    assert streams(read(logs.claude() + mixed), "t", "tokens")[1:] == [[(7, 500)], [(7, 600)]]


def replies(*each):
    """From each reply's prompt tokens, logged output, stop reason and content."""
    records = []
    for k, (tokens, output, stop, content) in enumerate(each):
        message = {"id": f"m{k}", "stop_reason": stop, "content": content}
        message["usage"] = {"input_tokens": tokens, "output_tokens": output}
        records.append({"type": "assistant", "sessionId": "s", "timestamp": logs.date(k), "message": message})
    return records


TEXT, HIDDEN = [{"type": "text", "text": "x" * 700}], [{"type": "thinking", "thinking": "", "signature": "x" * 999}]


@pytest.mark.parametrize(
    ("reply", "next_prompt", "tokens"),
    [
        ((3, None, TEXT), 9000, 200),
        ((3, "tool_use", TEXT), 9000, 200),
        ((3, None, TEXT), 1150, 150),
        ((3, None, TEXT), 500, 200),
        ((3, None, HIDDEN), 1900, 900),
        ((160, None, TEXT), 9000, 160),
        ((40, "end_turn", TEXT), 9000, 40),
    ],
)
def test_a_count_from_the_start_of_a_stream_is_replaced_and_called_estimated(read, reply, next_prompt, tokens):
    corpus = read(replies((1000, *reply), (next_prompt, 4, "end_turn", "Done")))
    assert streams(corpus, "max_tokens") == [[(tokens,), (4,)]]
    assert any("1 reply length(s) are estimated" in note for note in corpus.notes) == (tokens != reply[0])


def test_a_reply_of_several_passes_is_a_request_for_each(read):
    (record,) = replies((8100, 30, "end_turn", "Done"))
    kinds = [("message", 4000, 10), ("advisor_message", 4050, 400), ("message", 4100, 20)]
    record["message"]["usage"]["iterations"] = [{"type": k, "input_tokens": i, "output_tokens": o} for k, i, o in kinds]
    assert streams(read([record]), "tokens", "max_tokens") == [[(4000, 10), (4100, 20)]]


def test_a_subagent_that_is_only_echoed_in_its_parents_file_is_played_once(tmp_path):
    inner = logs.claude([(7, 9, 500, 0, 5)], prefix="a", isSidechain=True, agentId="a")
    echoes = [{"type": "progress", "sessionId": "s1", "data": {"agentId": "a", "message": each}} for each in inner]
    write(tmp_path / "s1.jsonl", logs.claude() + echoes)
    assert streams(open_corpus(str(tmp_path)), "t", "tokens")[1:] == [[(7, 500)]]
    write(tmp_path / "s1/subagents/agent-a.jsonl", inner)
    assert streams(open_corpus(str(tmp_path)), "t", "tokens")[1:] == [[(7, 500)]]
