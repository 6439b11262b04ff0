import pytest

from loadgen import InputError
from loadgen.cli.options import Parser, given
from loadgen.plan.declare import Trait, declarations, overridden
from loadgen.plan.options import Plan, make_plan
from loadgen.plan.shape import LoadShape


def parsed(*words):
    parser = Parser("replay", "")
    parser.add_fields(Plan)
    return make_plan(**given(parser.parse_args(words), Plan))


def test_a_repeated_list_adds_up():
    plan = parsed(
        "--slo", "ttft.p90<1s", "--slo", "itl.p90 < 9ms", "--extra-body", '{"a":1}', "--extra-body", '{"b":2}'
    )
    assert [each.metric for each in plan.slo] == ["ttft", "itl"] and plan.extra_body == {"a": 1, "b": 2}


@pytest.mark.parametrize(("second", "warned"), [("5", False), ("6", True)])
def test_a_value_that_replaces_another_is_said_to(capsys, second, warned):
    assert parsed("--duration", "5", "--duration", second).duration == int(second)
    assert ("--duration is given more than once" in capsys.readouterr().err) == warned


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        ("http://h/v1/messages", "messages"),
        ("http://h/v1/responses/?a=b", "responses"),
        ("http://h/v1/completions", "completions"),
        ("http://h/api/completions", "completions"),
        ("http://h/v1/chat/completions", "chat"),
        ("http://messages", "chat"),
    ],
)
def test_a_route_chooses_the_endpoint(url, endpoint):
    assert make_plan(url=url).endpoint == endpoint


def test_a_route_and_another_endpoint_are_refused():
    with pytest.raises(InputError, match="--endpoint"):
        make_plan(url="http://h/v1/messages", endpoint="chat")


@pytest.mark.parametrize("name", declarations(Plan))
def test_false_is_off_or_refused_and_never_a_name(name):
    try:
        value = getattr(make_plan(**{name: False}), name)
    except InputError as error:
        assert name.replace("_", "-") in str(error)
    else:
        assert value in (False, (), "off") and not isinstance(value, float)


def test_every_option_of_the_workload_and_the_prompts_is_compared():
    about_load = {name: each for name, each in declarations(Plan).items() if each.group in ("workload", "prompts")}
    assert [name for name, each in about_load.items() if not each.traits & (Trait.WORKLOAD | Trait.SAMPLE)] == []


def test_a_change_drops_what_it_excludes_and_what_needed_that():
    assert overridden(Plan, {"isl": 9, "osl": 3, "seed": 1}, {"traces": "t"}) == {"seed": 1, "traces": "t"}


def test_lanes_that_get_no_request_are_not_counted():
    assert LoadShape.of(make_plan(conc=32, requests=4)).lanes == 4
    assert LoadShape.of(make_plan(conc=32, requests=4, rate=2)).conc == 32
