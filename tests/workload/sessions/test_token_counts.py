import json
import re

import pytest

from loadgen.workload.writing import as_weka
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS
from tests.workload.support import streams, tallied


def test_a_miss_of_the_providers_cache_names_the_option(read):
    records = logs.claude([*CALLS[:2], (900, 901, 2000, 0, 5), (905, 906, 800, 0, 5)])
    corpus = read(records)
    assert streams(corpus, "hit_blocks") == [[(0,), (15,), (1,), (1,)]] and "--log-prefix" in corpus.notes[0]
    corpus = read(records, log_prefix="history")
    assert (streams(corpus, "hit_blocks"), corpus.notes) == ([[(0,), (15,), (21,), (10,)]], [])


def test_a_log_that_counts_no_cache_goes_by_history(read):
    corpus = read(logs.codex([(start, end, tokens, 0, out) for start, end, tokens, _, out in CALLS]))
    assert streams(corpus, "hit_blocks") == [[(0,), (15,), (21,)]] and "--log-prefix" in corpus.notes[0]


def prompt_text(command, path, number):
    messages = json.loads(command("traces", "plan", path, "--body", number).stdout)["messages"]
    return re.sub(r"\[rid:\w+]", "", "".join(f"<{message['role']}>{message['content']}" for message in messages))


def subagent(name, calls):
    return logs.claude(calls, prefix=name, isSidechain=True, agentId=name)


def test_a_subagent_shares_what_it_found_cached_with_a_sibling_or_its_parent(read, tmp_path, command):
    siblings = subagent("a", [(7, 8, 6720, 0, 5)]) + subagent("b", [(9, 10, 6720, 6400, 5)])
    corpus = read(logs.claude() + siblings + subagent("fork", [(11, 12, 1600, 1400, 5)]))
    assert streams(corpus, "hit_blocks")[1:] == [[(0,)], [(100,)], [(21,)]]
    _, parent, _, first, second, fork = (prompt_text(command, tmp_path / "t.jsonl", n) for n in range(6))
    assert second.startswith(first[: len(first) * 9 // 10]) and second != first
    assert fork.startswith(parent[: len(parent) * 9 // 10]) and "<assistant>" in parent[: len(parent) * 9 // 10]


def test_sessions_share_the_system_text_that_one_found_cached_by_another(read, tmp_path, command):
    starts = [(0, 1, 6720, 0, 5), (10, 11, 7000, 6400, 5), (20, 21, 7000, 0, 5)]
    corpus = read([record for n, call in enumerate(starts) for record in logs.claude([call], f"s{n}", f"m{n}")])
    first, second, cold = (prompt_text(command, tmp_path / "t.jsonl", n).split("<user>")[0] for n in range(3))
    assert first == second and len(first) > 6400 and cold == ""
    assert tallied(corpus).ideal_hit() == pytest.approx(6400 / 20_720, abs=0.005)


def test_a_converted_trace_may_be_cut_short(read):
    (trace,) = as_weka(read(logs.claude()))
    del trace["requests"][-1]
    assert streams(read([trace]), "tokens", "hit_blocks", "messages") == [[(1000, 0, 2), (1400, 15, 4)]]
