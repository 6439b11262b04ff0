"""The engines' profilers and srt-slurm's hook, around the measured phase."""

import signal
import time

import pytest

from tests.support import SMALL, Exchange, Mock, finish, replay, start, wait_until

HOOK = """import os, sys, time
with open(os.environ["SRT_NSYS_CONTROL_DIR"] + "/calls", "a") as calls:
    print(sys.argv[1], time.time_ns(), file=calls, flush=True)
    time.sleep(float(os.environ.get(sys.argv[1].upper() + "_S", 0)))
sys.exit(os.environ.get(sys.argv[1].upper() + "_ERROR"))
"""


def hook(folder, **more):
    (folder / "hook.py").write_text(HOOK)
    return {"SRT_NSYS_CONTROL_DIR": folder, "SRT_NSYS_CONTROL_SCRIPT": folder / "hook.py", **more}


def calls(folder):
    return [(line.split()[0], int(line.split()[1])) for line in (folder / "calls").read_text().splitlines()]


def engine(asked, prefix="", start_status=200):
    def route(exchange):
        action = exchange.path.removeprefix(prefix)
        asked.append((action, time.time_ns()))
        exchange.whole(start_status if action == "/start_profile" else 200, "busy")

    def answer(exchange):
        return exchange.whole(404, "no route") if exchange.path.endswith("_profile") else Exchange.stream(exchange)

    return Mock(answer, {f"{prefix}/{action}_profile": route for action in ("start", "stop")})


def test_each_worker_and_the_hook_open_after_the_warm_up_and_close_after_the_last_reply(tmp_path):
    one, other, env = [], [], hook(tmp_path, START_S=1, STOP_S=2)
    with engine(one) as vllm, engine(other, "/engine/control") as dynamo, Mock() as router:
        flags = ["--requests", 8, "--warmup", 1, "--server-profiler", "--metrics", f"{vllm.url},{dynamo.url}"]
        ran = replay(tmp_path / "run", router.url, *SMALL, *flags, env=env)
    warm_up, measured = ran.records("warmup"), ran.records("profile")
    for (start_name, start_ns), (stop_name, stop_ns) in one, other, calls(tmp_path):
        assert "start" in start_name and "stop" in stop_name
        assert max(r["end_ns"] for r in warm_up) < start_ns < min(r["sent_ns"] for r in measured)
        assert max(r["end_ns"] for r in measured) < stop_ns
    assert ran.summary["measured_s"] < (stop_ns - start_ns) / 1e9 - 1 and "hold its cost" in ran.warnings
    assert "--server-profiler" in ran.summary["unofficial_explanations"]["rules_changed"]


def test_a_window_opens_and_closes_under_load(tmp_path):
    with engine(asked := []) as mock:
        ran = replay(tmp_path, mock.url, *SMALL, "--duration", 3, "--server-profiler", "--profiler-window", "500ms,1")
    (_, start_ns), (_, stop_ns) = asked
    sent_ns = [record["sent_ns"] for record in ran.records("profile")]
    assert min(sent_ns) < start_ns < stop_ns - 0.5e9 and stop_ns < max(sent_ns)


def test_a_failed_start_ends_the_run_and_closes_only_what_it_opened(tmp_path):
    willing, busy = [], []
    with engine(willing) as one, engine(busy, start_status=500) as other:
        flags = ["--server-profiler", "--metrics", f"{one.url},{other.url}"]
        ran = replay(tmp_path, one.url, *SMALL, *flags, valid=False)
    assert ran.reasons[0] == "profiler" and not ran.records("profile") and (len(willing), len(busy)) == (2, 1)
    assert f"{other.url} did not start" in ran.summary["invalid_explanations"]["profiler"]


def test_a_failed_stop_is_a_warning(tmp_path, sim):
    ran = replay(tmp_path / "run", sim, *SMALL, "--requests", 4, env=hook(tmp_path, STOP_ERROR="rank 3 is missing"))
    assert "did not stop: status 1: rank 3 is missing" in ran.warnings


@pytest.mark.parametrize("start_s", [0, 600])
def test_a_cancelled_job_closes_the_window(tmp_path, sim, start_s):
    process = start("replay", "--url", sim, *SMALL, "--out", tmp_path / "run", env=hook(tmp_path, START_S=start_s))
    wait_until(lambda: (tmp_path / "calls").exists() and calls(tmp_path))
    process.send_signal(signal.SIGTERM)
    assert "invalid (cancelled)" in finish(process).stdout
    assert [name for name, _ in calls(tmp_path)] == ["start", "stop"]


def test_what_could_profile_nothing_is_refused(tmp_path, sim, refused, monkeypatch):
    flags = ["replay", "--url", sim, "--out", tmp_path / "run", "--duration", 9]
    assert "needs --server-profiler" in refused(*flags, "--profiler-window", "1,2")
    assert "after --duration" in refused(*flags, "--server-profiler", "--profiler-window", "10,12")
    assert "two rising times" in refused(*flags, "--server-profiler", "--profiler-window", "2,1")
    monkeypatch.setenv("SRT_NSYS_CONTROL_DIR", str(tmp_path))
    assert "names no file" in refused(*flags)
