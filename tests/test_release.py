"""A program that was written against release 0.1.0, with the files that it stored. It must never need a change."""

import contextlib
import json
from pathlib import Path

import pytest

import loadgen
from loadgen.cli import main
from tests.support import Ran

STORED = Path(__file__).with_name("release")
FLAGS = json.loads((STORED / "flags.json").read_text())


def test_its_python(tmp_path, sim):
    run = loadgen.replay(
        url=sim, traces=STORED / "traces", conc=2, requests=12, warmup=1, speedup=100, out=tmp_path, quiet=True
    )
    assert not Ran(tmp_path).reasons and run.valid and run.path == tmp_path and run.plan["conc"] == 2
    assert loadgen.load_run(str(tmp_path)).summary["ttft_s"]["p90"] == run.summary["ttft_s"]["p90"] > 0
    assert sum(record["phase"] == "profile" for record in run.records()) == run.summary["requests"]["ok"] == 12
    with pytest.raises(loadgen.InputError):
        loadgen.replay(conc=0)
    assert issubclass(loadgen.RunError, Exception) and loadgen.__version__


@pytest.mark.parametrize("words", FLAGS)
def test_its_flags(words, capsys):
    with contextlib.suppress(SystemExit):
        main.run([*words.split(), "--help-all"])
    assert set(FLAGS[words]) <= set(capsys.readouterr().out.replace(",", " ").split())


def test_its_traces(command):
    then = json.loads((STORED / "stats.json").read_text())
    now = json.loads(
        command("traces", "stats", STORED / "traces", "--cache-tokens", "1m", "--duration", 60, "--json").stdout
    )
    assert {name: now[name] for name in then} == then


def test_its_curve(command):
    shown = command(
        "golden", "show", "simulated", "--golden-dir", STORED / "curves", "--thinking", "on", "--k", 3, "--json"
    )
    assert json.loads(shown.stdout)["length"] == 2.5
