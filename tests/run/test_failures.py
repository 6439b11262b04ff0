"""Nothing is lost when the server, a shard, the disk or the job breaks."""

import os
import signal
import subprocess
import time
from collections import Counter
from itertools import pairwise

import psutil
import pytest

from tests import support
from tests.support import SMALL, Mock, Ran, cli, finish, growing, measuring, replay, simulator, start, wait_until

KINDS = {
    "429": "rate_limited",
    "500": "server_error",
    "reset": "reset",
    "stall": "stall",
    "cut-off": "cut_off",
    "garbage": "garbage",
    "endless-line": "oversize",
    "slow-read": "timeout",  # the kernel takes a small body, so it looks like a server that never answers
}


@pytest.mark.parametrize("fault", KINDS)
def test_each_fault_has_its_own_kind_in_warm_up_and_in_measurement(tmp_path, fault):
    flags = ["--isl", 100, "--osl", 3, "--conc", 2, "--skip-preflight", "--no-metrics", "--request-timeout", 1]
    with simulator("--fault", f"{fault}:1") as url:
        warm = replay(tmp_path / "warm", url, *flags, "--warmup", 5, valid=False)
        measured = replay(tmp_path / "measured", url, *flags, "--requests", 4, "--failure-limit", 1, valid=False)
    assert warm.reasons[0] == "warmup_failed" and not warm.records("profile")
    cut_short = {"cancelled", "unsent"}  # as the warm-up failed, the other lane was in flight or still connecting
    assert {r["error"]["kind"] for r in warm.records()} - cut_short == {KINDS[fault]}
    assert [(e["kind"], e["count"]) for e in measured.summary["errors"]] == [(KINDS[fault], 4)]
    assert len({r["request_id"] for r in measured.records()}) == 4 and measured.reasons == ["no_success"]


@pytest.mark.parametrize("warmup", [0, 100_000])
def test_a_restart_fails_requests_without_spinning(tmp_path, warmup):
    with simulator("--fault", "restart:3") as url:
        ran = replay(
            tmp_path, url, *SMALL, "--duration", 4.5, "--warmup", warmup, "--failure-limit", 1, valid=not warmup
        )
    kinds = {error["kind"] for error in ran.summary["errors"]}
    assert kinds and kinds <= {"connect", "reset", "cut_off"}
    assert ("warmup_failed" in ran.reasons) if warmup else ran.summary["engines"]["workers"][0]["restarts"]
    for lane in range(4):
        own = [r for r in ran.records("warmup", "profile") if r["lane"] == lane]
        assert all(b["sent_ns"] - a["end_ns"] >= 10**8 for a, b in pairwise(own) if a["error"])


def test_every_request_that_a_server_saw_has_exactly_one_record(tmp_path):
    def moody(exchange):
        mood = (
            0
            if exchange.probe or exchange.body["max_completion_tokens"] == 1
            else int(exchange.headers["x-request-id"][-1])
        )
        if mood == 3:
            return exchange.whole(500, "oops")
        if mood == 6:
            exchange.wfile.write(support.STREAM_HEAD)
            return False
        return exchange.rfile.read() if mood == 9 else exchange.stream()

    flags = ["--traces", growing(tmp_path / "traces"), "--conc", 4, "--procs", 2, "--failure-limit", 1]
    with Mock(moody) as mock:
        ran = replay(tmp_path / "run", mock.url, *flags, "--duration", 2, "--grace", 0.2, valid=False)
    assert "stalled" in ran.summary["invalid_reasons"]
    seen = Counter(headers["x-request-id"] for _, headers, _ in mock.seen if "x-request-id" in headers)
    assert Counter(r["request_id"] for r in ran.records()) == seen and set(seen.values()) == {1}
    assert {r["error"] and r["error"]["kind"] for r in ran.records()} == {None, "server_error", "cut_off", "cancelled"}


def test_requests_that_were_never_sent_belong_to_a_whole_folder(tmp_path, sim):
    ran = replay(tmp_path, sim, *SMALL, "--rate", 100, "--duration", 1, valid=False)
    assert ran.summary["requests"]["unsent"] > 20 and "backlog" in ran.summary["invalid_reasons"]
    assert "incomplete" not in ran.summary["invalid_reasons"]


def test_a_server_that_never_answers_ends_the_warm_up_at_its_timeout(tmp_path):
    with Mock(lambda exchange: exchange.stream() if exchange.probe else exchange.rfile.read()) as mock:
        ran = replay(tmp_path, mock.url, *SMALL, "--warmup", 1, "--warmup-timeout", 5, valid=False)
    assert ran.reasons[0] == "warmup_timeout" and "waiting for 4 in flight" in ran.done.stderr


def running(out, url, *flags, **options):
    process = start("replay", "--url", url, "--out", out, *SMALL, *flags, start_new_session=True, **options)
    wait_until(lambda: measuring(out))
    return process


def gone(processes):
    return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


@pytest.mark.parametrize(
    ("number", "kill"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGUSR1, os.killpg)]
)
def test_a_signal_writes_the_summary(tmp_path, sim, number, kill):
    process = running(tmp_path, sim)
    children = psutil.Process(process.pid).children()
    kill(process.pid, number)
    assert finish(process).returncode == 1 and gone(children)
    assert Ran(tmp_path).reasons == ["cancelled"] and Ran(tmp_path).summary["requests"]["ok"]


def test_a_second_ctrl_c_stops_at_once_even_if_a_shard_is_stuck(tmp_path, sim):
    process = running(tmp_path, sim)
    children = psutil.Process(process.pid).children()
    children[0].suspend()
    process.send_signal(signal.SIGINT)
    wait_until(lambda: b"cancelled" in (tmp_path / "events.jsonl").read_bytes())
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130 and gone(children)
    assert cli("report", tmp_path).returncode == 1 and Ran(tmp_path).summary["requests"]["ok"]


@pytest.mark.parametrize("kill", [os.killpg, os.kill])
def test_after_kill_9_the_report_recovers_what_had_ended(tmp_path, kill):
    with Mock(lambda exchange: time.sleep(0.02) or exchange.stream()) as mock:
        process = running(tmp_path, mock.url)
        children, earlier = psutil.Process(process.pid).children(), {h["x-request-id"] for h, _ in mock.load()}
        time.sleep(1.2)
        kill(process.pid, signal.SIGKILL)
        finish(process)
        wait_until(lambda: gone(children))
    assert cli("report", tmp_path).returncode == 1 and Ran(tmp_path).reasons == ["killed"]
    assert earlier <= {r["request_id"] for r in Ran(tmp_path).records()}


def test_a_dead_shard_is_named_and_the_others_records_are_kept(tmp_path, sim):
    process = running(tmp_path, sim, "--procs", 2)
    wait_until(lambda: measuring(tmp_path, 1))
    psutil.Process(process.pid).children()[1].kill()
    done, ran = finish(process), Ran(tmp_path)
    assert done.returncode == 1 and ran.summary["invalid_explanations"]["shard_died"] == "shard 1 died"
    own = sorted(int(r["request_id"].rpartition("-")[2]) for r in ran.records("profile") if r["shard"] == 0)
    assert own == list(range(1, len(own) + 1)) and any(r["shard"] == 1 for r in ran.records())


def test_a_blocked_loop_makes_the_run_invalid_and_names_the_remedy(tmp_path, sim):
    process = running(tmp_path, sim, "--duration", 3)
    shard = psutil.Process(process.pid).children()[0]
    for _ in range(8):
        shard.suspend()
        time.sleep(0.2)
        shard.resume()
        time.sleep(0.05)
    done, summary = finish(process), Ran(tmp_path).summary
    assert done.returncode == 1 and "client_starved" in summary["invalid_reasons"] and "--procs" in done.stdout
    assert summary["client"]["loop_lag_s"]["max"] > 0.15 and summary["limited_by"]["code"] == "client"


def test_a_full_disk_stops_the_run_and_leaves_a_readable_folder(tmp_path, sim):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o size=400k none {disk} && "$@"; status=$?; cp -r {disk}/run {tmp_path}; exit $status'
    done = cli(
        "replay", "--url", sim, *SMALL, "--out", disk / "run", prefix=["unshare", "-rm", "sh", "-c", script, "sh"]
    )
    assert done.returncode == 1 and "No space left on device" in done.stderr
    assert Ran(tmp_path / "run").reasons == ["disk_full"]
    cli("report", tmp_path / "run")
    assert len(Ran(tmp_path / "run").records("profile")) > 50


def test_a_broken_trace_is_refused_unless_it_comes_to_light_only_later(tmp_path, sim):
    traces = growing(tmp_path / "traces", count=2, turns=2)
    (traces / "1.json").write_text('{"id": "bad", "requests": [{"t": 0}]}')
    done = cli("replay", "--url", sim, "--traces", traces, "--conc", 1, "--out", tmp_path / "none")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "1.json: requests[0]" in done.stderr
    first = traces / "0.json"  # made so large that the check before the load ends with it
    first.write_text(first.read_text()[:-1] + " " * 5_000_000 + "}")
    ran = replay(tmp_path / "run", sim, "--traces", traces, "--conc", 1, "--requests", 6)
    assert not ran.reasons and "1.json: requests[0]: 'in' is missing" in ran.warnings
    done = cli("replay", "--url", sim, "--traces", traces, "--conc", 2, "--out", tmp_path / "none")
    assert done.returncode == 2 and not (tmp_path / "none").exists()


def test_sigterm_ends_a_run_whose_children_are_all_stopped(tmp_path):
    process = start("replay", "--out", tmp_path, *SMALL, start_new_session=True)
    wait_until(lambda: measuring(tmp_path))
    children = psutil.Process(process.pid).children()
    for child in children:
        child.suspend()
    process.terminate()
    assert finish(process).returncode == 1 and len(children) == 3 and gone(children)
    assert Ran(tmp_path).summary["invalid_explanations"]["shard_died"] == "shard 0 is stopped or stuck"
