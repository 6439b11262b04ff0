"""What a release has stored must open in every later one. `format1` is a simulated run, as release 0.1.0 wrote it.

`format1_summary.json` is the whole summary that it gives today. It has more keys than the one in the folder.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loadgen import load_run
from tests.support import ROOT

STORED = Path(__file__).with_name("format1")


def leaves(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    return (
        {path: value} if items is None else {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}
    )


def test_a_stored_run_gives_the_figures_that_it_was_saved_with():
    then, now = leaves(json.loads((STORED / "summary.json").read_text())), leaves(load_run(STORED).summary)
    # The release's intervals were too narrow.
    figures = {path: value for path, value in then.items() if not isinstance(value, str) and "p90_ci" not in path}
    assert len(figures) > 150 and {path: now[path] for path in figures} == pytest.approx(figures)


def assert_is_todays_summary(summary):
    expected, found = leaves(json.loads(STORED.with_name("format1_summary.json").read_text())), leaves(summary)
    assert list(found) == list(expected) and found == pytest.approx(expected)


def test_a_stored_run_gives_the_same_keys_words_and_figures():
    assert_is_todays_summary(load_run(STORED).summary)


WITH_LATER_FIELDS = """
import dataclasses, json, sys
from loadgen import load_run
from loadgen.base import model
from loadgen.plan import options as plan
from loadgen.plan.declare import option

@dataclasses.dataclass(kw_only=True)
class Record(model.Record):
    retries: int = 3
    queued_ns: int | None = None
    region: str = "here"

@dataclasses.dataclass(frozen=True)
class Plan(plan.Plan):
    regions: tuple[str, ...] = option("load", ("here",), tuple, "LIST", "")

model.Record, plan.Plan = Record, Plan
run = load_run(sys.argv[1])
table = run.folder.table
later = [run.plan["regions"], table["retries"][0], str(table["queued_ns"][0]), table.texts("region")[0]]
print(json.dumps([run.summary, later]))
"""


def test_a_field_added_to_record_or_plan_reads_as_its_default():
    done = subprocess.run([sys.executable, "-c", WITH_LATER_FIELDS, STORED], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    summary, later = json.loads(done.stdout)
    assert later == [["here"], 3, "nan", "here"]
    assert_is_todays_summary(summary)


def test_a_run_from_a_newer_release_is_refused(tmp_path, refused):
    about = shutil.copytree(STORED, tmp_path / "run") / "run.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"format": 99}))
    assert "from a newer loadgen" in refused("report", tmp_path / "run")
