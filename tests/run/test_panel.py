"""The live panel of a terminal."""

import io
import re

from loadgen.base.console import Console
from loadgen.engines.discovery import Worker
from loadgen.engines.metric_names import SeriesMap
from loadgen.plan.options import make_plan
from loadgen.plan.shape import LoadShape
from loadgen.results.folder.folder import line
from loadgen.run.live import Live
from loadgen.run.panel import Panel
from loadgen.run.scraper.messages import WorkerTotals
from tests.results.report.folders import record


def drawn(monkeypatch, workers, columns=90, lines=24):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("LINES", str(lines))
    live = Live(LoadShape("lanes", 1), keep_all=False)
    live.add(line(record(0, 0.5, 0.01)))
    live.update()
    panel = Panel(make_plan(duration=100, slo="ttft.p90<300ms,itl.p90<20ms"), live)
    for number in range(workers):
        for scale in (1, 3):
            counters = {"prefix_queries": 100 * scale, "gpu_hits": 40 * scale**2 / 2, "drafts": scale}
            totals = {"waiting": number, "kv_usage": 0.5, "accepted_tokens": 1.5 * scale, **counters}
            panel.hear(WorkerTotals(Worker(f"http://[red]w{number}\x1b[2J/metrics"), SeriesMap("vllm"), totals))
    return re.sub(r"\x1b\[[\d;]*m", "", panel.draw("", 25, 7, ending=False))


def test_it_shows_the_time_left_the_objectives_and_each_worker(monkeypatch):
    text = drawn(monkeypatch, 2)
    assert "0:01:15 left" in text and "TTFT 500.0 ms OVER 300.0 ms" in text and "ITL 10.0 ms within" in text
    assert re.search(r"\[red\]w1.* 1 +50.0% +80.0% +2.50", text) and "\x1b" not in text


def test_it_fits_a_small_terminal_and_keeps_the_longest_queues(monkeypatch):
    lines = drawn(monkeypatch, 40, columns=60, lines=15).splitlines()
    assert len(lines) < 15 and max(map(len, lines)) < 60
    assert "w39" in lines[4] and "and 35 more" in lines[-1]


def test_a_message_takes_the_place_of_the_whole_panel(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    console = Console(log=(log := io.StringIO()))
    console.panel("a\nb\nc")
    console.say("done")
    assert (terminal.getvalue(), log.getvalue()) == ("a\nb\nc\x1b[A\x1b[A\r\x1b[Jdone\n", "done\n")
