import itertools

import pytest

from loadgen.run.preflight.canary import KEY, Standard, meets, standard_of
from tests.support import SMALL, Mock, replay, simulator


@pytest.mark.parametrize(
    ("fault", "size"), [([], None), (["--fault", "corrupt:3000"], 4096), (["--fault", "corrupt:600@3"], 1024)]
)
def test_the_canary_names_the_smallest_size_that_goes_bad(tmp_path, fault, size):
    with simulator("--max-context", 5000, "--step-time", "1ms", *fault) as url:
        ran = replay(tmp_path, url, *SMALL, "--osl", 300, "--conc", 8, "--duration", 2, "--canary", valid=not size)
    canary = ran.summary["canary"]
    assert (canary["smallest_bad"] or {}).get("size") == size and canary["probes"]
    assert ran.reasons == (["corrupt_output"] if size else [])
    assert ran.summary["tokens"]["input"]["p99"] == 200


def test_the_canary_allows_other_wording_but_not_a_lost_answer():
    reliable, lucky = standard_of([KEY, f"The key is {KEY}"]), standard_of([KEY, "I do not know the key"])
    assert meets(f"It is {KEY}.", reliable) and not meets("The weather is fine today", reliable)
    assert meets("I cannot say what it is", lucky) and not meets("!!!!!!!!", lucky)
    assert standard_of([KEY, "!!!!!!!!"]) is Standard.NOTHING


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        (itertools.repeat(KEY), "healthy"),
        (itertools.repeat("no idea"), "not checked"),
        (itertools.chain([KEY], itertools.repeat("no idea")), "not checked"),
        (itertools.chain([KEY] * 4, itertools.repeat("no idea")), "corrupt"),
    ],
)
def test_the_canary_holds_a_server_only_to_what_it_did_reliably_when_idle(tmp_path, answers, status):
    def answer(exchange):
        asked = KEY in exchange.body["messages"][0]["content"]
        exchange.stream(text=next(answers), tokens=1) if asked else exchange.stream()

    with Mock(answer, {"/v1/models": {"data": [{"id": "mock", "max_model_len": 400}]}}) as mock:
        ran = replay(tmp_path, mock.url, *SMALL, "--rate", 20, "--duration", 1, "--canary", valid=status != "corrupt")
    assert ran.summary["canary"]["status"] == status
    assert ("could judge nothing" in ran.warnings) == (status == "not checked")
