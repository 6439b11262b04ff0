import json

import pytest

from loadgen.results.folder.folder import line
from loadgen.results.folder.read import RunFolder
from tests.results.report.folders import record, write_run

GOOD = [record(n, session=n % 20) for n in range(200)]


def test_report_recovers_a_folder_with_half_a_last_line(tmp_path, command):
    run = write_run(tmp_path / "run", GOOD, events=[])
    with (run / "shards/0/records.jsonl").open("ab") as file:
        file.write(b'{"request_id": "r", "pha')
    done = command("report", run, "--json")
    assert (done.returncode, json.loads(done.stdout)["requests"]["ok"]) == (1, 200)
    assert len([json.loads(line) for line in (run / "requests.jsonl").read_text().splitlines()]) == 200


def test_a_newer_format_and_a_wrong_folder_are_refused(tmp_path, refused):
    assert "holds no run" in refused("report", tmp_path)
    (tmp_path / "run.json").write_text('{"format": 2, "plan": {}}')
    assert "newer loadgen" in refused("report", tmp_path)


@pytest.mark.parametrize("damage", [b'{"request_id": "r", "pha', b"\xff\x00", b"17", b'{"phase": "profile"}{"pha'])
def test_a_damaged_line_is_counted_and_left_out(tmp_path, damage):
    with (write_run(tmp_path, GOOD) / "shards/0/records.jsonl").open("ab") as file:
        file.write(damage + b"\n" + line(record()))
    folder = RunFolder(tmp_path)
    assert (len(folder.table), folder.damaged_lines) == (201, 1)


def test_a_whole_record_that_lacks_a_field_is_refused(tmp_path, refused):
    lacking = record()
    del lacking["sent_ns"]
    error = refused("report", write_run(tmp_path, [*GOOD, lacking]))
    assert "a record lacks a field" in error and "sent_ns" in error
