import json
import shlex
import signal
import sys

import psutil
import pytest

import loadgen
from loadgen.plan.command import ServerCommand
from tests.support import SIM_COMMAND, SMALL, Ran, cli, finish, measuring, replay, start, wait_until

KEY = "hunter2-of-the-server"
WRAPPER = """
import os, signal, subprocess, sys
print("started with", sys.argv[1:3], flush=True)
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
os.execv(sys.argv[3], sys.argv[3:])
"""


@pytest.fixture
def serve(tmp_path):
    """A server that logs its key, and has a child outside its process group."""
    (tmp_path / "wrapper.py").write_text(WRAPPER)
    return f"{shlex.join([sys.executable, str(tmp_path / 'wrapper.py')])} --api-key {KEY} {SIM_COMMAND}"


def under_load(out, serve):
    job = start("replay", "--serve", serve, *SMALL, "--duration", 600, "--out", out)
    wait_until(lambda: measuring(out))
    return job, psutil.Process(job.pid).children(recursive=True)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_nothing_outlives_a_loadgen_that_is_killed(tmp_path, serve):
    job, processes = under_load(tmp_path / "run", serve)
    assert any("time.sleep(600)" in each.cmdline()[-1] for each in processes)
    job.send_signal(signal.SIGKILL)
    finish(job)
    wait_until(lambda: all(map(is_gone, processes)))


def test_a_server_that_dies_under_load_is_reported_with_its_log_and_no_key(tmp_path, serve):
    job, processes = under_load(out := tmp_path / "run", serve)
    next(each for each in processes if "sim" in each.cmdline()).kill()
    done = finish(job)
    assert done.returncode == 1 and "server_died" in Ran(out).reasons and all(map(is_gone, processes))
    assert "killed by signal 9" in done.stdout and "started with" in done.stdout
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert KEY not in done.stdout + done.stderr and KEY.encode() not in written


def test_a_program_that_is_not_there_is_named_at_once(tmp_path):
    done = cli("replay", "--serve", "no-such-server {port}", *SMALL, "--out", tmp_path)
    assert done.returncode and "could not be started" in done.stdout + done.stderr


def test_a_sweep_restarts_its_server_only_if_asked(tmp_path):
    for name, flags, starts in ("once", [], 1), ("each", ["--restart"], 2):
        load = ["--isl", 200, "--osl", 8, "--conc", "1,2", "--requests", 4, "--out", tmp_path / name]
        assert cli("replay", "--serve", SIM_COMMAND, *load, *flags).returncode == 0
        assert len(list((tmp_path / name).rglob("server-*.log"))) == starts


def test_repeating_a_stored_run_never_runs_its_command(tmp_path):
    replay(tmp_path / "first", None, "--serve", SIM_COMMAND, *SMALL, "--requests", 4)
    info = json.loads((path := tmp_path / "first/run.json").read_text())
    info["plan"]["serve"] = f"touch {tmp_path / 'ran'} {tmp_path}/{{port}}"
    path.write_text(json.dumps(info))
    done = cli("replay", "--config", tmp_path / "first", "--out", tmp_path / "second")
    assert done.returncode == 2 and "--serve" in done.stderr
    with pytest.raises(loadgen.InputError, match="serve"):
        loadgen.replay(**loadgen.load_run(tmp_path / "first").plan)
    assert not (tmp_path / "ran").exists()


def test_a_command_is_split_as_by_a_shell_but_nothing_is_expanded():
    command = ServerCommand.parse("A='x y' P={port} s --json '{\"a\": 1}' \\\n $HOME *; `id` --port={port}").on_port(5)
    assert command == (("s", "--json", '{"a": 1}', "$HOME", "*;", "`id`", "--port=5"), {"A": "x y", "P": "5"})
    assert ServerCommand.parse(str(command)) == command


@pytest.mark.parametrize(
    "text",
    [
        "s --api-key {key}",
        "s --api-key={key}",
        "HF_TOKEN={key} s",
        "docker run -e HF_TOKEN={key} s",
        "sh -c 's --admin-api-key {key}'",
        """s --config '{{"password": "{key}"}}'""",
    ],
)
def test_keys_in_a_command_are_found_and_sizes_are_not_keys(text):
    assert set(ServerCommand.parse(text.format(key=KEY) + " --max-num-batched-tokens 16384000").secrets()) == {KEY}
