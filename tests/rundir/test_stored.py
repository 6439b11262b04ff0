"""What a release has stored must open in every later one. `format1` is a simulated run, as release 0.1.0 wrote it."""

import json
import shutil
from pathlib import Path

import pytest

from loadgen import load_run

STORED = Path(__file__).with_name("format1")


def leaves(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    return (
        {path: value} if items is None else {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}
    )


def test_a_stored_run_gives_the_figures_that_it_was_saved_with():
    then, now = leaves(json.loads((STORED / "summary.json").read_text())), leaves(load_run(STORED).summary)
    figures = {path: value for path, value in then.items() if not isinstance(value, str)}
    assert len(figures) > 150 and {path: now[path] for path in figures} == pytest.approx(figures)


def test_a_run_from_a_newer_release_is_refused(tmp_path, refused):
    about = shutil.copytree(STORED, tmp_path / "run") / "run.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"format": 99}))
    assert "from a newer loadgen" in refused("report", tmp_path / "run")
