import asyncio
import json
from collections import Counter
from dataclasses import replace

import pytest

import loadgen
from loadgen.jobs.ab.decide import decide
from loadgen.jobs.ab.job import play
from loadgen.jobs.rounds.history import History, RoundOptions
from loadgen.jobs.rounds.pairs import Match
from loadgen.plan.options import make_plan
from loadgen.results.verdict.fault import RunFault
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import open_corpus
from tests.jobs.scripted_servers import ScriptedServer, ScriptedTestbed
from tests.jobs.virtual_servers import virtual_ab
from tests.support import SIM_COMMAND, SMALL, Ran, cli, simulator

SERVER = Settings(prefill_rate=100_000, step_time=0.006)


def scripted(b, a=ScriptedServer(), start_s=None, rounds=(), seed=0, **options):  # noqa: B008
    where = {side: {"url": f"http://{side}"} if start_s is None else {"serve": f"{side} {{port}}"} for side in "ab"}
    plans = {side: make_plan(**each) for side, each in where.items()}
    bed = ScriptedTestbed(lambda plan: b if plan == replace(plan, **where["b"]) else a, seed, start_s or 0)
    match = Match(History(bed, RoundOptions(**options), list(rounds)), plans, "pairs", 0)
    asyncio.run(play(match))
    return decide(match), match.history


def test_on_a_noisy_server_model_equal_sides_pass_and_a_slower_one_is_worse():
    corpus, options = open_corpus(None), {"conc": 4, "speedup": 20, "rounds": RoundOptions(budget=600)}
    equal, slower = (
        Counter(virtual_ab(corpus, SERVER, b, seed, **options)[0]["verdict"] for seed in range(4))
        for b in (SERVER, replace(SERVER, slowdown=1.2))
    )
    assert equal.keys() <= {"same", "inconclusive"} and slower == {"worse": 4}


def test_equal_servers_are_seldom_called_different_however_noisy():
    noisy = ScriptedServer(noise=0.15)
    verdicts = Counter(scripted(noisy, noisy, seed=seed, budget=400, round=10)[0]["verdict"] for seed in range(60))
    assert verdicts["better"] + verdicts["worse"] + verdicts["tradeoff"] <= 3


def test_the_order_is_a_b_b_a_and_each_pair_has_a_seed_of_its_own():
    decision, history = scripted(ScriptedServer(slowness=0.5))
    rows = [each.row for each in history.rounds]
    assert "".join(row["side"] for row in rows[:8]) == "abbaabba"
    assert [row["seed"] for row in rows[:8]] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert decision["verdict"] == "better" and decision["spent_s"] < 200


def test_a_start_is_used_for_several_rounds_and_each_side_is_started_twice():
    decision, history = scripted(ScriptedServer(slowness=2), start_s=120, round=20)
    starts = Counter(each.row["side"] for each in history.rounds if each.row["start_s"])
    assert decision["verdict"] == "worse" and min(starts.values()) >= 2 and decision["pairs"] > 3 * starts["a"]


def test_it_keeps_to_its_budget_and_more_budget_goes_on_where_it_stopped():
    a, b = ScriptedServer(noise=0.1), ScriptedServer(slowness=1.15, noise=0.1)
    first, history = scripted(b, a, seed=1, budget=130, round=10)
    assert first["verdict"] == "inconclusive" and first["spent_s"] <= 130 and first["needs_s"] > 0
    second, resumed = scripted(b, a, seed=1, rounds=history.rounds, budget=130 + 4 * first["needs_s"], round=10)
    assert second["verdict"] == "worse" and resumed.rounds[: len(history.rounds)] == history.rounds


@pytest.mark.parametrize("broken", [ScriptedServer(0.5, dies_in_round=3), ScriptedServer(starts=False)])
def test_a_server_that_exits_loses_however_fast_it_was(broken):
    sound = ScriptedServer()
    for a, b, verdict in (sound, broken, "worse"), (broken, sound, "better"), (broken, broken, "inconclusive"):
        if verdict != "inconclusive" or not broken.starts:
            decision = scripted(b, a, start_s=1)[0]
            assert decision["verdict"] == verdict and "exited with status 1" in decision["reason"]


def test_rounds_that_the_client_spoiled_give_no_verdict():
    decision, history = scripted(ScriptedServer(2, fault=RunFault("client", "client_starved", "it fell behind")))
    assert decision["verdict"] == "inconclusive" and "it fell behind" in decision["reason"] and len(history.rounds) < 8


def test_two_urls_from_the_command_line_and_then_resumed(tmp_path, sim):
    out, flags = tmp_path / "ab", [*SMALL, "--round", 0.7, "--out", tmp_path / "ab"]
    with simulator("--step-time", "60ms") as slower:
        short = cli("ab", sim, slower, *flags, "--budget", 3)
        assert short.returncode == 3 and "--resume" in short.stdout
        before = json.loads((out / "ab.json").read_text())["rounds"]
        assert "already holds runs" in cli("ab", sim, slower, *flags).stderr
        assert "was run with a" in cli("ab", slower, sim, *flags, "--resume").stderr
        done = cli("ab", sim, slower, *flags, "--budget", 100, "--resume", "--markdown")
    result = json.loads((out / "ab.json").read_text())
    assert (done.returncode, result["verdict"]) == (1, "worse") and "| P90 ITL |" in done.stdout
    assert result["rounds"][: len(before)] == before and "worse" in (out / "report.html").read_text()
    assert result["figures"][1]["change"] == pytest.approx(2, abs=0.3)
    for row in result["rounds"]:  # Only the template's first words are in the cache from an earlier round.
        assert max(record["cached_tokens"] for record in Ran(out / row["folder"]).records("profile")) < 10


def test_from_python_a_command_that_exits_loses_with_the_end_of_its_log(tmp_path):
    result = loadgen.ab(SIM_COMMAND, f"{SIM_COMMAND} --workers many", isl=200, osl=8, conc=2, round=0.5, out=tmp_path)
    assert result["verdict"] == "worse" and "'many'" in result["reason"] and "server-2.log" in result["reason"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["http://a", "vllm serve M --api-key hunter2hunter2"], "B: a command needs {port}"),
        (["serve '{port}", "http://b"], "A: the command cannot be split"),
        (["http://a", "http://b", "--resume"], "--resume needs --out"),
        (["http://a", "http://b", "--round", 5, "--duration", 5], "two names for one option"),
    ],
)
def test_bad_input(refused, arguments, words):
    assert words in (line := refused("ab", *arguments)) and "hunter2" not in line
