import pytest

from tests.workload.formats.logs import WORDS
from tests.workload.support import said, turns


@pytest.mark.parametrize(
    "document",
    [
        {"conversations": [{"from": "human", "text": WORDS}]},
        {"messages": [said("user", None, value=WORDS)]},
        {"messages": [said("user", {"content_type": "text", "parts": [WORDS]})]},
        {"messages": [said("user", [{"type": "tool_result", "content": WORDS}])]},
        {"messages": [said("user", [{"type": "tool_result", "content": [{"type": "text", "text": WORDS}]}])]},
        {"messages": [said("user", [{"type": "tool_use", "input": {"command": WORDS}}])]},
        {"messages": [said("user", "", function_call={"arguments": WORDS})]},
        {"system": WORDS, "messages": [said("user", "Hi")]},
        {"tools": [{"description": WORDS, "requests": "x" * 20_000}], "messages": [said("user", "Hi")]},
    ],
)
def test_text_is_found_wherever_a_format_keeps_it(read, document):
    (((tokens,),),) = turns(read([document]), "tokens")
    assert 200 <= tokens < 225


def test_reasoning_lengthens_a_reply_but_no_prompt(read):
    reply = said("assistant", [{"type": "thinking", "thinking": WORDS}, {"type": "text", "text": "Yes"}])
    corpus = read([{"messages": [said("user", "Hi"), reply] * 2}])
    assert (turns(corpus, "tokens", "max_tokens"), corpus.notes) == ([[(1, 201), (3, 201)]], [])


@pytest.mark.parametrize(
    ("first", "more", "words"),
    [
        ([said("user", [{"type": "image_url", "image_url": {"url": "x"}}])], {}, "1 part(s) of type 'image_url'"),
        ([{"role": "user", "body": WORDS}], {}, "1 value(s) of 'body' are not sent"),
        ([{"role": "user", "body": "short"}], {}, "1 message(s) have no text"),
        ([said("assistant", "Hello"), said("user", "Hi")], {}, "1 conversation(s) open with the assistant"),
        ([said("user", "Hi")], {"context": WORDS}, "1 value(s) of 'context' are not sent"),
    ],
)
def test_what_is_not_sent_is_counted(read, first, more, words):
    assert read([{"messages": [*first, said("assistant", "Yes")]} | more]).notes[0].startswith(words)
