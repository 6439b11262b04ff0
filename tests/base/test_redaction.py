import html
import json
from urllib.parse import quote

import pytest

from loadgen.base.redaction import Redactor
from loadgen.plan.options import make_plan

KEY = 'sk-Ab3/dE6+gH9"jK2&mN5pQ8sT1vW4'
PROMPT = 'Jane Roe\nborn 1970\n\t"Zoë" has 高血压和糖尿病 😀 since\\never; see a<b & 100%'
ESCAPES = [
    str,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: repr(text.encode()),
    repr,
    quote,
    html.escape,
    str.upper,
]


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize("part", [KEY, KEY[:14], KEY[-12:], KEY[6:20]])
def test_a_key_is_hidden_however_it_is_escaped_or_cut(escape, part):
    said = Redactor([KEY]).message(f"bad key {escape(part)} for this route")
    assert said.startswith("bad key ") and said.endswith(" for this route") and "[hidden]" in said
    assert not [at for at in range(len(KEY) - 2) if KEY[at : at + 3].lower() in said.lower()]


def test_a_short_key_is_hidden_only_as_a_word():
    assert Redactor(["test"]).message("the latest key test is wrong") == "the latest key [hidden] is wrong"


@pytest.mark.parametrize("escape", ESCAPES[:-1])
def test_a_quoted_prompt_is_hidden_and_the_cause_stays(escape):
    redactor = Redactor([])
    for _ in range(2):
        said = redactor.message(f"invalid input {escape(PROMPT)} at position 3", lambda: f"Before. {PROMPT} After.")
        assert said.startswith("invalid input ") and said.endswith(" at position 3") and "[prompt]" in said
        assert not [word for word in ("Jane", "1970", "Zo", "血", "since", "100") if word in said]


def test_a_servers_own_words_stay_and_cost_one_search():
    words, asked = "max_completion_tokens=20000 cannot be greater than max_model_len=16384 (100%20)", []
    redactor = Redactor([KEY])
    for _ in range(3):
        assert redactor.message(words, lambda: asked.append(1) or PROMPT) == words
    assert asked == [1]


@pytest.mark.parametrize(
    "body",
    [
        {"api_keys": ["PRIVATE-1"]},
        {"auth": {"a": [{"b": "PRIVATE-1"}]}},
        {"routes": [{"password": "PRIVATE-1"}]},
        {"headers": [{"name": "X-Api-Key", "value": "PRIVATE-1"}]},
        {"headers": [["X", "Bearer PRIVATE-1"]]},
        {"callback": "https://me:PRIVATE-1@host/"},
        {"callback": "https://host/?k=PRIVATE-1"},
        {"user": "PRIVATE-header"},
    ],
)
@pytest.mark.parametrize("option", ["extra_body", "chat_template_kwargs"])
def test_a_saved_plan_holds_no_key(option, body):
    usual = {"top_k": 5, "max_tokens": 200_000, "stop": ["a"], "skip_token": False}
    plan = make_plan(header="X-Gate: PRIVATE-header", **{option: body | usual})
    assert "PRIVATE" not in json.dumps(plan.saved()) and plan.saved()[option].items() >= usual.items()


@pytest.mark.parametrize(
    "flags",
    [
        *(["--url", url] for url in ("me:PRIVATE@h", "http://me:PRIVATE/x@h", "h?k=PRIVATE x", "ftp://h/PRIVATE")),
        ["--metrics", "http://me:PRIVATE,x@h"],
        ["--header", "X-Key:", "PRIVATE"],
    ],
)
def test_a_refusal_repeats_no_key(refused, flags):
    assert "PRIVATE" not in refused("replay", *flags)
