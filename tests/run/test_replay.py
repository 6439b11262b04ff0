"""The main job through the command line, against the simulator and against mocks."""

import json
import re
import threading
import time
import urllib.request

import pytest

import loadgen
from loadgen.cli.main import COMMANDS
from tests import support
from tests.support import SMALL, SMOL, Mock, Ran, cli, growing, replay


def test_with_no_flags_it_replays_the_bundled_traces_on_the_simulator(tmp_path):
    done = cli("replay", "--conc", 4, "--requests", 4, "--warmup", 2, cwd=tmp_path)
    ran = support.Ran(next((tmp_path / "runs").iterdir()))
    summary, about = ran.summary, json.loads((ran.path / "run.json").read_text())
    assert not ran.reasons and summary["requests"]["ok"] and not summary["requests"]["failed"]
    assert summary["simulated"] and "SIMULATED" in done.stdout and "SIMULATED" in (ran.path / "report.html").read_text()
    assert about["format"] == 1 and len(about["setup"]["traces"]["digest"]) == 64
    assert all(
        r["input_tokens"] == r["planned_input_tokens"] for r in ran.records("warmup", "profile") if not r["error"]
    )
    assert {r["output_tokens"] for r in ran.records("warmup")} == {1}
    (ran.path / "summary.json").unlink()
    cli("report", ran.path)
    assert ran.summary == summary


def test_the_python_api(tmp_path, sim):
    run = loadgen.replay(url=sim, conc=2, isl=300, osl=5, requests=7, out=tmp_path / "run", procs=2)
    again = loadgen.load_run(tmp_path / "run")
    assert again.summary == run.summary and run.summary["requests"]["ok"] == 7
    assert {(r["input_tokens"], r["output_tokens"]) for r in again.records() if r["phase"] == "profile"} == {(300, 5)}
    with pytest.raises(loadgen.InputError, match="never overwritten"):
        loadgen.replay(url=sim, out=tmp_path / "run")
    assert loadgen.load_run(tmp_path / "run").summary == run.summary


def test_bodies_headers_and_keys(tmp_path):
    trace = support.weka(
        [support.call(0, 2), support.subagent(1, 1, [support.call(1, 2, first=9)]), support.call(2, 3)]
    )
    (tmp_path / "t.json").write_text(json.dumps(trace))
    flags = ["--traces", tmp_path / "t.json", "--conc", 1, "--requests", 3, "--warmup", 0, "--start", "0,0"]
    flags += [
        "--header",
        "X-Team: hush-hush-1",
        "--extra-body",
        '{"top_k": 1}',
        "--thinking",
        "off",
        "--model",
        "Qwen3",
    ]
    with Mock() as worker, Mock(pages={"/workers": {"workers": [{"url": worker.url}]}}) as mock:
        ran = replay(tmp_path / "run", mock.url, *flags, env={"OPENAI_API_KEY": "sk-hush-hush-2"})
    (root, body), (child, _), (again, _) = mock.load()
    usual = {"stream": True, "ignore_eos": True, "max_completion_tokens": 8, "stream_options": {"include_usage": True}}
    assert body.items() >= (usual | {"top_k": 1, "chat_template_kwargs": {"enable_thinking": False}}).items()
    assert re.match(r"\[rid:[0-9a-f]{12}\]\n\n", body["messages"][0]["content"])
    assert root["x-session-id"] == root["x-smg-routing-key"] == again["x-dynamo-session-id"] != child["x-session-id"]
    assert child["x-dynamo-parent-session-id"] == root["x-session-id"]
    assert (root["authorization"], root["x-team"]) == ("Bearer sk-hush-hush-2", "hush-hush-1")
    assert [r["request_id"] for r in ran.records("profile")] == [h["x-request-id"] for h in (root, child, again)]
    assert worker.seen and not any("authorization" in headers or "x-team" in headers for _, headers, _ in worker.seen)
    assert not any(b"hush-hush" in path.read_bytes() for path in ran.path.rglob("*") if path.is_file())
    assert "hush-hush" not in ran.done.stdout + ran.done.stderr


def test_shards_share_one_cursor_and_no_run_finds_anothers_cache(tmp_path, sim):
    flags = ["--traces", growing(tmp_path / "traces"), "--conc", 6, "--duration", 1.5, "--warmup", 1]
    runs = [replay(tmp_path / str(procs), sim, *flags, "--procs", procs) for procs in (1, 3)]
    for run in runs:
        played = sorted({(int(r["session"][1:]), r["trace"]) for r in run.records("warmup", "profile") if r["trace"]})
        names = sorted({trace for _, trace in played})
        assert all(trace == names[number % len(names)] for number, trace in played)
        assert len(played) > 6 and played[-1][0] < len(played) + 6  # but for those that the end overtook
    assert {r["shard"] for r in runs[1].records("profile")} == {0, 1, 2}
    assert all(r["cached_tokens"] < 10 for r in runs[1].records("profile") if r["turn"] == 0 and not r["error"])
    assert "above the ideal" not in runs[1].warnings


def test_a_system_prompt_that_sessions_share_is_not_called_foreign_text(tmp_path, sim):
    traces = growing(tmp_path / "traces", count=1, turns=1, system_tokens=1000)
    ran = replay(tmp_path / "run", sim, "--traces", traces, "--conc", 1, "--requests", 5)
    assert ran.summary["cache"]["actual_hit"] > ran.summary["cache"]["ideal_hit"] + 0.5
    assert "above the ideal" not in ran.warnings


def test_it_waits_for_health_and_says_for_what(tmp_path):
    answers = iter([503, 503])
    with Mock(pages={"/health": lambda exchange: exchange.whole(next(answers, 200), "Loading model")}) as mock:
        ran = replay(tmp_path / "run", mock.url, *SMALL, "--requests", 12)
    assert "Loading model" in ran.done.stderr and ran.summary["requests"]["ok"] == 12
    assert replay(tmp_path / "down", mock.url, "--wait", 0.2, valid=False).reasons[0] == "unhealthy"


def test_when_nothing_succeeds_it_stops_early_with_the_servers_words(tmp_path, sim):
    ran = replay(tmp_path / "preflight", sim, "--model", "other", *SMALL, valid=False)
    assert ran.reasons[0] == "preflight" and "does not exist" in ran.done.stdout and "only simulated" in ran.done.stdout
    ran = replay(tmp_path / "load", sim, "--model", "other", *SMALL, "--skip-preflight", valid=False)
    assert "failure_limit" in ran.reasons and ran.summary["ttft_s"]["p90"] is None
    assert re.search(r"http_error +\d+ +HTTP 404: The model `other` does not exist", ran.done.stdout)


def test_the_preflight_is_fatal_only_for_what_voids_the_run(tmp_path):
    def no_usage(exchange):
        exchange.whole(
            200, (support.event({"content": "a"}, "stop") + b"data: [DONE]\n\n").decode(), "text/event-stream"
        )

    with Mock(no_usage) as mock:
        assert (
            "usage"
            in replay(tmp_path / "usage", mock.url, *SMALL, valid=False).summary["invalid_explanations"]["preflight"]
        )
    models = {"/v1/models": {"data": [{"id": "mock", "max_model_len": 3000}]}}
    with Mock(lambda exchange: exchange.stream(tokens=2), models) as mock:
        ran = replay(
            tmp_path / "warned", mock.url, "--traces", growing(tmp_path / "traces"), "--conc", 2, "--requests", 4
        )
    assert not ran.reasons and "ignore_eos does not hold" in ran.warnings
    assert "8 of 8 traces do not fit" in ran.warnings and "--max-context-length" in ran.warnings


def test_a_wrong_tokenizer_is_named_before_the_measurement_and_none_is_calibrated(tmp_path):
    flags = ["--isl", 5000, "--osl", 30, "--conc", 2, "--requests", 6]
    with Mock(lambda exchange: exchange.stream(len(exchange.raw) // 2)) as mock:
        wrong = replay(tmp_path / "wrong", mock.url, *flags, "--tokenizer", "builtin")
        calibrated = replay(tmp_path / "calibrated", mock.url, *flags)
    assert wrong.done.stderr.index("tokenizer builtin") < wrong.done.stderr.index("measuring")
    assert wrong.summary["tokens"]["input_gap"] > 0.5 and "prompt_lengths" in wrong.summary["unofficial_reasons"]
    assert abs(calibrated.summary["tokens"]["input_gap"]) < 0.03 and "calibrated on the server" in calibrated.warnings


def test_a_server_that_is_strict_about_roles_gets_merged_messages(tmp_path):
    def strict(exchange):
        roles = [message["role"] for message in exchange.body["messages"]]
        fine = all(role == ("user", "assistant")[index % 2] for index, role in enumerate(roles))
        exchange.stream() if fine else exchange.whole(400, {"error": "roles must alternate"})

    with Mock(strict) as mock:
        ran = replay(
            tmp_path / "run",
            mock.url,
            "--traces",
            growing(tmp_path / "t", system_tokens=64),
            "--conc",
            2,
            "--requests",
            9,
        )
    assert ran.summary["requests"]["ok"] == 9 and "merged" in ran.warnings


@pytest.mark.parametrize("server_adds_bos", [True, False])
def test_completions_get_one_bos_and_the_templates_switch_offline(tmp_path, model_files, server_adds_bos):
    from loadgen.workload.prompt.tokenizer import load

    count = load(model_files(SMOL)).count
    (tmp_path / "t.jinja").write_text(
        "{{ bos_token }}{% for m in messages %}{{ m.content }}\n{% endfor %}{{ enable_thinking }}"
    )
    flags = [
        "--endpoint",
        "completions",
        "--tokenizer",
        SMOL,
        "--chat-template",
        tmp_path / "t.jinja",
        "--thinking",
        "off",
    ]
    with Mock(lambda exchange: exchange.stream(count(exchange.body["prompt"]) + server_adds_bos)) as mock:
        ran = replay(
            tmp_path / "run", mock.url, *SMALL, *flags, "--requests", 12, "--procs", 2, env={"HF_HUB_OFFLINE": 1}
        )
    body = mock.load()[0][1]
    assert body["prompt"].startswith("<|im_start|>") != server_adds_bos and body["prompt"].endswith("False")
    assert "chat_template_kwargs" not in body
    assert {(r["input_tokens"], r["planned_input_tokens"]) for r in ran.records("profile")} == {(200, 200)}
    assert json.loads((ran.path / "run.json").read_text())["setup"]["chat_template_kwargs"] == {
        "enable_thinking": False
    }


def test_1500_requests_are_in_flight_at_once_under_a_low_soft_limit(tmp_path):
    from loadgen.run.process.limits import raise_file_limit

    raise_file_limit(1500)
    everyone = threading.Barrier(1500, timeout=60)
    flags = ["--isl", 50, "--osl", 2, "--conc", 1500, "--requests", 1500, "--procs", 1]

    def answer(exchange):
        if not exchange.probe:
            everyone.wait()
        exchange.stream()

    with Mock(answer) as mock:
        # The run lasts only as long as its sends take, so the client is its bottleneck, and says so.
        cli(
            "replay",
            "--url",
            mock.url,
            "--out",
            tmp_path / "run",
            *flags,
            prefix=["sh", "-c", 'ulimit -Sn 1024; exec "$@"', "sh"],
        )
        summary = support.Ran(tmp_path / "run").summary
        assert summary["requests"]["ok"] == 1500 and "client_starved" in summary["invalid_reasons"]
        before = len(mock.seen)
        done = cli(
            "replay", "--url", mock.url, *flags, cwd=tmp_path, prefix=["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh"]
        )
        assert (done.returncode, len(mock.seen)) == (2, before) and "open files" in done.stderr


def test_a_rate_with_a_cap_and_dropped_streams(tmp_path, sim):
    flags = ["--isl", 100, "--osl", 40, "--rate", 100, "--arrival", "even", "--conc", 2, "--requests", 20]
    ran = replay(tmp_path / "run", sim, *flags, "--cancel-rate", 0.3)
    records, counts = ran.records("profile"), ran.summary["requests"]
    assert counts["ok"] + counts["dropped"] == 20 and counts["dropped"] and not ran.reasons
    assert max(r["due_ns"] for r in records) - min(r["due_ns"] for r in records) == 190_000_000
    assert all(sum(o["sent_ns"] <= r["sent_ns"] < o["end_ns"] for o in records) <= 2 for r in records)
    assert ran.summary["latency_from"] == "due" and max(r["held_ns"] for r in records) > 0


def test_a_sweep_runs_a_command_between_points_and_resumes(tmp_path, sim):
    out, flags = tmp_path / "sweep", ["--url", sim, "--isl", 100, "--osl", 20, "--requests", 6, "--gpus", 2]
    failed = cli(
        "replay", *flags, "--conc", "1,2,3", "--out", out, "--between", f"echo x >> {tmp_path}/between; exit 3"
    )
    assert failed.returncode == 1 and (tmp_path / "between").read_text() == "x\n" and not (out / "conc_2").exists()
    assert Ran(out / "conc_1").reasons == []  # or it would be played again
    first = (out / "conc_1/requests.jsonl").read_bytes()
    assert cli("replay", *flags, "--conc", "1,2,3", "--out", out).returncode == 2
    assert "--seed" in cli("replay", *flags, "--conc", "1,2,3", "--out", out, "--resume", "--seed", 1).stderr
    cli("replay", *flags, "--conc", "1,2,3", "--out", out, "--resume")
    assert (out / "conc_1/requests.jsonl").read_bytes() == first
    assert [point["conc"] for point in json.loads((out / "sweep.json").read_text())["points"]] == [1, 2, 3]


def test_a_sweep_waits_for_the_engine_to_drain(tmp_path):
    busy_until, started = [0.0], []

    def answer(exchange):
        started.append((time.monotonic(), busy_until[0]) * (not exchange.probe))
        busy_until[0] = time.monotonic() + 2.5 * (not exchange.probe)
        exchange.stream()

    pages = {"/metrics": lambda e: e.whole(200, f"atom:requests_running {int(time.monotonic() < busy_until[0])}\n")}
    with Mock(answer, pages) as mock:
        cli("replay", "--url", mock.url, "--isl", 50, "--requests", 1, "--conc", "1,2", "--out", tmp_path)
    _, (second_sent, drained) = filter(None, started)
    assert second_sent > drained


def test_until_ci_ends_a_run_early_while_prometheus_shows_it(tmp_path, sim):
    port = support.free_port()
    flags = ["--url", sim, *SMALL, "--duration", 30, "--until-ci", "90%", "--prometheus-port", port]
    process = support.start("replay", *flags, "--out", tmp_path)
    support.wait_until(lambda: support.measuring(tmp_path))
    wanted = b'loadgen_requests_total{outcome="ok",phase="profile"}'
    support.wait_until(lambda: wanted in urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read())
    assert "known to within" in support.finish(process).stderr
    assert not support.Ran(tmp_path).reasons


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--conc", "0"], "--conc: 0 is not between"),
        (["--duration", "soon"], "--duration: 'soon' is not a time"),
        (["--traces", "missing.json"], "missing.json: No such file"),
        (["--tokenizer", "no/such-model"], "--tokenizer no/such-model: cannot be fetched into"),
        (["--slo", "ttft<5"], "--slo"),
        (["--header", "sk-secret"], "--header: must look like"),
        (["--api-key", "sk-secret"], "unknown argument --api-key"),
        (["--osl", "5"], "--osl needs --isl"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(tmp_path, monkeypatch, refused, flags, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # it reads the variable only once
    assert words in (line := refused("replay", *flags)) and "sk-secret" not in line
    assert not list(tmp_path.iterdir())


ACTIONS = [
    "traces plan",
    "traces stats",
    "traces convert",
    "traces synth",
    "golden list",
    "golden show",
    "golden pin",
    "golden measure",
]


@pytest.mark.parametrize("name", [*COMMANDS, *ACTIONS])
def test_each_help_has_an_example(capsys, name):
    from loadgen.cli.main import run

    try:
        status = run([*name.split(), "--help"])
    except SystemExit as stop:
        status = stop.code
    assert status == 0 and f"loadgen {name}" in capsys.readouterr().out.partition("example:")[2]
