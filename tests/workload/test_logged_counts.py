import json

import pytest

from tests.support import replay
from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS, WORDS
from tests.workload.support import write


def test_stats_shows_the_logs_counts_beside_ours(tmp_path, command):
    flags = "traces", "stats", write(tmp_path / "t.jsonl", logs.claude()), "--conc", 1, "--cache-tokens", "1m"
    check = json.loads(command(*flags, "--json").stdout)["log"]
    assert check["input_tokens"] == {"requests": 3, "logged": 4400, "played": 4400}
    hits = [check[key] * 4400 for key in ("logged_hit", "played_hit", "hit_from_before")]
    assert hits == pytest.approx([3040, 36 * 64, 640])
    done = command(*flags)
    assert ["cache", "hit", "3", "69.1%", "52.4%"] in map(str.split, done.stdout.splitlines()) and done.stderr == ""


def test_stats_warns_of_a_hit_that_is_far_from_the_logs(tmp_path, command):
    path = write(tmp_path / "t.jsonl", logs.claude([*CALLS[:2], (900, 901, 2000, 0, 5)]))
    said = command("traces", "stats", path, "--conc", 1, "--log-prefix", "history").stderr
    assert "far from its log: its ideal cache hit is 52%, and the log's hit 37%" in said


def test_a_replay_that_is_far_from_its_log_says_so_first(tmp_path, sim):
    (top,) = logs.sglang()
    for turn in top["conversations"][0]:
        turn |= {"prompt_tokens": 2000, "output_length": 50, "note": WORDS}
    flags = "--traces", write(tmp_path / "t.json", [top]), "--conc", 1, "--warmup", 0, "--requests", 2
    said = replay(tmp_path / "run", sim, *flags).done.stderr.splitlines()
    first, second, *_ = (line for line in said if line.startswith("warning"))
    assert "far from its log: its prompts have 325 tokens on average, and the log's 2,000" in first and "note" in second
