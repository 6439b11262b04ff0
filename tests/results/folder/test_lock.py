import errno
import fcntl
import os
import signal
import subprocess
import sys

import pytest

from loadgen.base.errors import InputError
from loadgen.plan.options import Plan
from loadgen.results.folder.folder import Folder
from loadgen.results.folder.info import RunInfo
from loadgen.results.folder.lock import in_use, locked
from tests.results.report.folders import record, write_run
from tests.support import ROOT

HOLDER = """
import os, pathlib, sys, time
from loadgen.results.folder.lock import locked
with locked(pathlib.Path(sys.argv[1])):
    with locked(pathlib.Path(sys.argv[1])):
        pass
    if child := os.fork():
        print(child, flush=True)
    time.sleep(60)
"""


@pytest.fixture
def holder(tmp_path):
    """A process that has locked `tmp_path`, and that has a child."""
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], cwd=ROOT, stdout=subprocess.PIPE) as process:
        child = int(process.stdout.readline())
        yield process
        os.kill(child, signal.SIGKILL)
        process.kill()


def test_a_lock_lasts_as_long_as_its_holder_and_not_its_children(tmp_path, holder):
    with pytest.raises(InputError, match="in use"), locked(tmp_path):
        pass
    holder.kill()
    holder.wait()
    assert not in_use(tmp_path)
    with locked(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_live_folder_is_neither_resumed_nor_written_by_report(tmp_path, holder, command, refused):
    before = sorted(write_run(tmp_path, [record()], events=[]).rglob("*"))
    assert "in use" in refused("replay", "--isl", 100, "--out", tmp_path, "--resume")
    assert "still being written" in command("report", tmp_path, "--csv", "--aiperf").stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_file_system_without_locks_is_no_obstacle(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", unsupported)
    with locked(tmp_path / "new"):
        assert (tmp_path / "new").is_dir()
    assert not (tmp_path / "new").exists()


def test_a_discarded_run_stays_gone(tmp_path):
    folder = Folder(tmp_path, RunInfo(created_ns=0, plan=Plan()))
    folder.discard()
    folder.describe(setup={})
    assert not list(tmp_path.iterdir())
