import json
import shutil

import pytest

from loadgen import load_run
from loadgen.results.folder.missing import missing_parts
from loadgen.results.folder.read import RunFolder
from tests.support import SMALL, cli, shared


@pytest.fixture(scope="module")
def whole(tmp_path_factory, sim):
    out = tmp_path_factory.mktemp("whole") / "run"
    cli("replay", "--url", sim, "--out", out, *SMALL, "--procs", 2, "--requests", 20)
    cli("report", out, "--csv")
    return out


@pytest.fixture(params=["with counts", "from before counts"])
def run(request, whole, tmp_path):
    run = shutil.copytree(whole, tmp_path / "run")
    if request.param == "from before counts":
        events = [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]
        del events[-1]["contents"]
        (run / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return run


def drop_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def keep_only_merged_less_a_line(run):
    shutil.rmtree(run / "shards")
    drop_last_line(run / "requests.jsonl")


LOSSES = {
    "a shard": lambda run: shutil.rmtree(run / "shards/1"),
    "its records": lambda run: (run / "shards/1/records.jsonl").unlink(),
    "a record": lambda run: drop_last_line(run / "shards/0/records.jsonl"),
    "an audit": lambda run: (run / "shards/0/audit.jsonl").unlink(),
    "the end of an audit": lambda run: drop_last_line(run / "shards/0/audit.jsonl"),
    "the events": lambda run: (run / "events.jsonl").unlink(),
    "a merged record": keep_only_merged_less_a_line,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_partial_folder_stays_invalid_and_loses_no_more(run, command, loss):
    LOSSES[loss](run)
    before = {name: (run / name).read_bytes() for name in ("requests.jsonl", "requests.csv", "summary.json")}
    for _ in range(2):
        done = command("report", run, "--json", "--csv")
        assert done.returncode == 1 and "incomplete" in json.loads(done.stdout)["invalid_reasons"]
    after = [(run / name).read_bytes() for name in ("requests.jsonl", "requests.csv", "summary.earlier.json")]
    assert after == list(before.values())


@pytest.mark.parametrize("name", ["shards/0/records.jsonl", "metrics.jsonl.gz"])
def test_the_counts_show_a_loss_with_no_earlier_report(whole, tmp_path, name):
    run = shutil.copytree(whole, tmp_path / "run", ignore=shutil.ignore_patterns("requests.*", "summary.json"))
    assert missing_parts(RunFolder(run)) == []
    drop_last_line(run / name)
    assert len(missing_parts(RunFolder(run))) == 1


def test_merged_records_stand_in_for_the_shards_unless_these_showed_a_fault(run):
    summary = json.loads((run / "summary.json").read_text())
    assert missing_parts(RunFolder(run)) == []
    shutil.rmtree(run / "shards")
    for reasons, expected in ([], []), (["client_starved"], ["incomplete"]):
        (run / "summary.json").write_text(json.dumps(summary | {"invalid_reasons": reasons}))
        assert load_run(run).summary["invalid_reasons"] == expected


def test_real_runs_are_whole():
    runs = [path.parent for path in shared("data/h200").glob("*/run.json")]
    assert runs and [missing_parts(RunFolder(run)) for run in runs] == [[]] * len(runs)
