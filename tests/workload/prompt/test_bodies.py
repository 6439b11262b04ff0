import base64
import json

import numpy as np
import pytest

from loadgen.base.errors import InputError
from loadgen.plan.options import make_plan
from loadgen.run.preflight.setup import offline_bodies
from loadgen.workload.corpus import open_corpus
from loadgen.workload.formats.weka import read_trace
from loadgen.workload.prompt import tokenizer
from loadgen.workload.prompt.bodies import marker
from loadgen.workload.prompt.template import Refused, Template, thinking_kwargs
from tests.support import GPT2, SMOL, call, shared, weka

TRACE = read_trace(weka([call(k, 6 + 3 * k, out=70) for k in range(8)], system_tokens=100), "test")
STRICT = """{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}
{{ raise_exception('roles must alternate') }}{% endif %}<{{ m.role }}>{{ m.content | trim }}
{% endfor %}<assistant>"""


def built(bodies, trace, messages, session=0):
    body = bodies.build(trace, messages, marker(7, session), 5)
    data = b"".join(body.parts)
    assert len(data) == body.size
    return json.loads(data), body.tokens


@pytest.fixture(scope="module", params=[SMOL, GPT2])
def real(request, model_files):
    model_files(request.param)
    return offline_bodies(make_plan(tokenizer=request.param), pytest.fail)[:2]


def test_each_message_of_real_traces_has_exactly_its_planned_tokens(real):
    bodies, count = real
    corpus, seen = open_corpus(str(shared("data/traces/small"))), set()
    for trace in map(corpus.load, range(0, len(corpus), 3)):
        for stream in trace.streams:
            for messages in list(stream.prompts())[:6]:
                for planned, sent in zip(messages, built(bodies, trace, messages)[0]["messages"], strict=True):
                    if (text := sent["content"].removeprefix(marker(7, 0))) not in seen:
                        seen.add(text)
                        assert count(text) == planned.tokens(trace.block_size)
    assert len(seen) > 40


def test_equal_blocks_are_equal_text_and_others_differ(real):
    ids = np.array([5, 9, 5, *range(10**8, 10**8 + 20_000)])
    pieces, _ = real[0].pieces.blocks(ids, 1, 64)
    texts = [b"".join(pieces[at : at + 4]) for at in range(0, len(pieces), 4)]
    assert texts[0] == texts[2] and len(set(texts)) == len(ids) - 1


def test_two_sessions_share_only_the_system_message(real):
    messages = next(TRACE.streams[0].prompts())
    one, other = (built(real[0], TRACE, messages, session)[0]["messages"] for session in (0, 1))
    assert one[0] == other[0] and one[0]["role"] == "system"
    assert one[1]["content"][:18] != other[1]["content"][:18]
    assert len({real[1](marker(nonce, 3)) for nonce in range(0, 10**10, 10**8 + 7)}) == 1


@pytest.mark.parametrize("source", [None, STRICT])
def test_a_completions_prompt_is_the_rendered_chat_and_has_the_planned_tokens(model_files, tmp_path, source):
    files, notes = model_files(SMOL), []
    path = tmp_path / "template.jinja"
    path.write_text(source or files.config()["chat_template"])
    chat, text = (
        offline_bodies(make_plan(tokenizer=SMOL, chat_template=path, endpoint=endpoint), notes.append)
        for endpoint in ("chat", "completions")
    )
    template = Template(path.read_text(), "test", files.config())
    for messages in TRACE.streams[0].prompts():
        body, tokens = built(text[0], TRACE, messages)
        assert body["prompt"] == template.render(built(chat[0], TRACE, messages)[0]["messages"], {})
        assert text[1](body["prompt"]) == tokens
    assert any("merged" in note for note in notes) == (source is not None)


def test_a_template_that_rewrites_history_is_reported(tmp_path):
    path, notes = tmp_path / "t.jinja", []
    path.write_text("{% for m in messages[1:] %}{{ messages[0].content if loop.last }}|{{ m.content }}{% endfor %}")
    offline_bodies(make_plan(chat_template=path), notes.append)
    assert any("no prefix of the next" in note for note in notes)


def test_templates_run_in_a_sandbox_and_name_their_errors():
    with pytest.raises(Refused):
        Template("{{ messages.__class__.__mro__[1].__subclasses__() }}", "t", {}).render([], {})
    with pytest.raises(InputError, match=r"t\.jinja: line 2"):
        Template("ok\n{% if %}", "t.jinja", {})


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("{{ enable_thinking }}", "anything", {"enable_thinking": False}),
        ("{{ thinking_mode }}", "anything", {"thinking_mode": "disabled"}),
        ("{{ thinking_mode }}", "DeepSeek-V4.1-Flash", {"thinking_mode": "chat", "thinking": False}),
        ("{{ thinking_mode == 'chat' }}", "anything", {"thinking_mode": "chat", "thinking": False}),
        ("{{ enable_thinking }}", "dsv4", {"enable_thinking": False, "thinking": False}),
        ("{{ messages }}", "DeepSeek-V3.2", {"thinking": False}),
        (None, "deepseek-ai/DeepSeek-V4-Pro", {"thinking": False}),
        (None, "unheard-of", None),
    ],
)
def test_thinking_uses_the_familys_own_switch(source, name, expected):
    assert thinking_kwargs("off", source and Template(source, "t", {}), name) == expected


def test_a_tiktoken_folder_gives_exact_lengths(tmp_path, model_files):
    from tiktoken.load import data_gym_to_mergeable_bpe_ranks

    model = json.loads(model_files(GPT2).vocabulary.read_text())["model"]
    (tmp_path / "merges").write_text(
        "\n".join(["#", *(m if isinstance(m, str) else " ".join(m) for m in model["merges"]), ""])
    )
    (tmp_path / "vocabulary").write_text(json.dumps(model["vocab"]))
    ranks = data_gym_to_mergeable_bpe_ranks(str(tmp_path / "merges"), str(tmp_path / "vocabulary"))
    (tmp_path / "tiktoken.model").write_text("".join(f"{base64.b64encode(t).decode()} {r}\n" for t, r in ranks.items()))
    bodies, count, _ = offline_bodies(make_plan(tokenizer=tmp_path), pytest.fail)
    assert count(bodies.pieces.text(10_000)) == 10_000
    (tmp_path / "tiktoken.model").write_text("IQ== 0\n")
    with pytest.raises(InputError, match="cut short"):
        tokenizer.load(tokenizer.locate(str(tmp_path)))
