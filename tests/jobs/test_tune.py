import asyncio
import json

import pytest

import loadgen
from loadgen.jobs.rounds.history import History, RoundOptions
from loadgen.jobs.tune.knobs import candidates_of, read_knobs
from loadgen.jobs.tune.race import FINAL, RACE, Race
from loadgen.jobs.tune.result import findings
from loadgen.plan.command import ServerCommand
from loadgen.plan.options import make_plan
from tests.jobs.scripted_servers import ScriptedServer, ScriptedTestbed
from tests.support import SIM_COMMAND


def search(server_of, knobs, seed=0, budget=3000, rounds=(), goal="e2el.p90", concs=(8,), start_s=10, **options):
    """`server_of` is given each knob's value, and then the concurrency."""
    plan = make_plan(serve="s {port} " + " ".join(f"{{{name}}}" for name in knobs), **options)
    bed = ScriptedTestbed(lambda own: server_of(*own.serve.split()[2:], own.conc), seed, start_s)
    history = History(bed, RoundOptions(budget=budget, round=10), list(rounds))
    race = Race(history, candidates_of(plan, read_knobs(knobs), concs), goal)
    asyncio.run(race.run())
    return findings(race), history


def product(x, y, _):
    return ScriptedServer(float(x) * float(y), noise=0.03)


GRID = {"x": [1, 1.2, 0.8], "y": [1, 0.9]}


def fates(result):
    return {next(iter(row["knobs"].values())): row["fate"] for row in result["candidates"]}


def test_the_best_wins_and_its_gain_comes_from_fresh_seeds():
    result, history = search(product, GRID)
    assert result["best"] == {"x": "0.8", "y": "0.9"} and result["command"] == "s {port} 0.8 0.9"
    assert result["gain"]["interval"][0] < 0.72 - 1 < result["gain"]["interval"][1] < 0
    race, final = ({x.row["seed"] for x in history.rounds if x.row["stage"].startswith(name)} for name in (RACE, FINAL))
    assert len(final) >= 4 and not race & final
    effects = {(each["knob"], each["value"]): each["change"] for each in result["effects"]}
    assert effects == pytest.approx({("x", "1.2"): 0.2, ("x", "0.8"): -0.2, ("y", "0.9"): -0.1}, abs=0.06)
    assert max(row["rounds"] for row in result["candidates"] if row["knobs"]["x"] == "1.2") <= 2


def test_among_equals_a_gain_is_seldom_claimed():
    results = [search(lambda *_: ScriptedServer(noise=0.1), GRID, seed, budget=900)[0] for seed in range(40)]
    assert sum(not each["keep_baseline"] for each in results) <= 2


def test_a_fast_server_that_is_broken_or_wrong_never_wins():
    servers = {
        "base": ScriptedServer(),
        "absent": ScriptedServer(starts=False),
        "dies": ScriptedServer(0.3, dies_in_round=4),
        "garbles": ScriptedServer(0.3, garbles=True),
        "refuses": ScriptedServer(0.3, error_share=0.05),
        "good": ScriptedServer(0.7),
    }
    result, _ = search(lambda name, _: servers[name], {"x": list(servers)})
    expected = ["behind", "no_start", "died", "wrong", "errors", "best"]
    assert fates(result) == dict(zip(servers, expected, strict=True))


def test_one_that_breaks_the_slo_is_out_even_if_it_is_the_baseline():
    result, _ = search(lambda x, _: ScriptedServer(float(x)), {"x": [3, 1]}, slo="ttft.p90<1.5s")
    assert fates(result) == {"3": "slo", "1": "best"} and "the baseline is out" in result["reason"]
    assert search(lambda x, _: ScriptedServer(float(x)), {"x": [3, 2]}, slo="ttft.p90<1s")[0]["best"] is None


def test_it_finds_the_flags_that_hold_the_most_agents():
    def server_of(x, conc):
        return ScriptedServer(float(x) * conc / 8)

    result, _ = search(server_of, {"x": [1, 0.4, 2]}, goal="throughput", concs=(4, 8, 16, 32), slo="ttft.p90<1.2s")
    assert (result["best"], result["conc"]) == ({"x": "0.4"}, 16)


def test_with_more_candidates_than_starts_it_learns_from_those_it_tried_and_says_what_was_left():
    knobs = {"x": [1, 1.3, 0.6, 1.5], "y": [1, 1.4, 0.7, 1.2], "z": [1, 0.75, 1.3]}
    result, _ = search(lambda x, y, z, _: product(x, float(y) * float(z), _), knobs, budget=3600, start_s=30)
    assert result["best"] == {"x": "0.6", "y": "0.7", "z": "0.75"} and result["spent_s"] <= 3600
    untried = [row for row in result["candidates"] if row["fate"] == "not_tried"]
    assert len(untried) > 20 and f"{len(untried)} of 48 candidates were not tried" in result["warnings"][0]


@pytest.mark.parametrize("kept", [1, 5, -1])
def test_a_resumed_race_goes_on_as_if_it_had_never_stopped(kept):
    whole, history = search(product, GRID, start_s=0)
    assert search(product, GRID, rounds=history.rounds[:kept], start_s=0)[0] == whole


def test_what_is_stored_before_the_end_does_not_read_as_the_answer():
    whole, history = search(product, GRID)
    plan = make_plan(serve="s {port} {x} {y}")
    killed = History(history.testbed, history.options, history.rounds[:3])
    early = findings(Race(killed, candidates_of(plan, read_knobs(GRID), (8,)), "e2el.p90"))
    assert early["cut_short"] and early["reason"].startswith("the search has not ended") and not whole["cut_short"]


def commands(serve, knobs):
    candidates = candidates_of(make_plan(serve=serve), read_knobs(knobs), (1,))
    return [ServerCommand.parse(each.plan.serve) for each in candidates]


def test_a_value_stays_one_word_whatever_it_holds():
    values = ["a b; rm -rf $HOME", "X=1", "'", "{y}"]
    found = commands("s --port={port} {x} --opt={x}", {"x": values})
    assert [each.words[2:] for each in found] == [(value, f"--opt={value}") for value in values]


def test_a_value_may_add_or_drop_flags_and_variables():
    knob = [[], ["--host-cache", 64], {"flags": ["--eager"], "env": {"A": None, "B": 2}}]
    assert [(each.words[2:], each.env) for each in commands("A=1 s {port}", {"extra": knob})] == [
        ((), {"A": "1"}),
        (("--host-cache", "64"), {"A": "1"}),
        (("--eager",), {"B": "2"}),
    ]


def test_a_dry_run_reads_its_knobs_from_a_config_and_starts_nothing(tmp_path, command):
    config = "serve: absent {port} {n} --api-key hunter2hunter2\nknob:\n  n: [1, 2]\n  more: [[], [--eager]]\n"
    (tmp_path / "tune.yaml").write_text(config)
    shown = command("tune", "--config", tmp_path / "tune.yaml", "--dry-run", "--out", tmp_path / "out").stdout
    assert "4 candidates" in shown and "--eager" in shown and "hunter2" not in shown and "takes about" in shown
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--knob", "x=1,2"], "--serve is required"),
        (["--serve", "s {port} {x} {y}", "--knob", "x=1,2"], "no --knob y"),
        (["--serve", "s {port}", "--knob", "x=1,2"], "has no {x}"),
        (["--serve", "s {port} {x}", "--knob", "x=1"], "at least two values"),
        (["--serve", "s {port} {x}", "--knob", "x=1,1"], "a value twice"),
        (["--serve", "s {port} {x}", "--knob", "x=1,2", "--conc", "4,8"], "a list needs --maximize"),
        (["--serve", "s {port} {x}", "--knob", "x=1,2", "--minimize", "speed"], "like e2el.p90"),
        (["--serve", "s {port} {x} {y} {z}", *(f"--knob={k}={','.join('abcdefghijklm')}" for k in "xyz")], "limit"),
    ],
)
def test_bad_input(refused, arguments, words):
    assert words in refused("tune", *arguments)


def test_from_python_with_servers_that_it_starts(tmp_path):
    load = {"isl": 200, "osl": 8, "conc": 4, "round": 0.6, "skip_canary": True, "out": tmp_path}
    result = loadgen.tune(serve=f"{SIM_COMMAND} --slowdown {{x}}", knob={"x": [3, "none", 1]}, budget=200, **load)
    assert fates(result) == {"3": "behind", "none": "no_start", "1": "best"} and result["simulated"]
    assert json.loads((tmp_path / "tune.json").read_text())["best"] == {"x": "1"}
    assert "best is c3" in (tmp_path / "report.html").read_text()
