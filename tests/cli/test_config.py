"""`--config`, and counts as people write them."""

import json
import re
from dataclasses import fields

import pytest

from loadgen.cli.options import Parser, given
from loadgen.cli.profile_config import flags_from_file
from loadgen.inferencex.flags import translate
from loadgen.plan import values
from loadgen.plan.declare import flag
from loadgen.plan.options import Plan, make_plan
from tests.results.report.folders import write_run
from tests.support import cli


def options(*argv, **without):
    parser = Parser("replay", "")
    parser.add_fields(Plan, **without)
    return given(parser.parse_with_config(list(map(str, argv))), Plan)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# a job\r\n\r\nISL: 1.5k\r\n--duration: 15m\r\nthinking: on\r\nextra_body: {top_k: 1}\r\nconc: 4\r\n",
        json.dumps({"isl": 1500, "duration": 900, "thinking": True, "extra-body": {"top_k": 1}, "conc": 4}),
    ],
)
def test_a_file_gives_options_and_a_flag_overrides_it(tmp_path, text):
    (path := tmp_path / "job").write_bytes(text.encode())
    plan = make_plan(**options("--config", path, "--conc", 8))
    assert plan == make_plan(isl=1500, duration=900, thinking="on", extra_body={"top_k": 1}, conc=8)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("conc: 4\nconcurrency: 8", "line 2: `loadgen replay` has no option 'concurrency'"),
        ("\nduration: soon", "line 2: --duration: 'soon' is not a time"),
        ("max_traces: 1\nmax-traces: 2", "given twice"),
        ("header: 5", "line 1: --header"),
        ("- conc", "one YAML mapping"),
    ],
)
def test_a_wrong_file_gets_its_line(tmp_path, refused, text, words):
    (tmp_path / "job.yaml").write_text(text)
    assert words in refused("replay", "--config", tmp_path / "job.yaml")


@pytest.mark.parametrize(
    "asked",
    [
        {"url": None, "traces": None, "duration": 3600, "speedup": 1},
        {"traces": None, "isl": 100, "warmup": 10, "affinity": "none", "slo": "ttft.p90<0.1ms,gap.max<1s"},
        {"rate": 2, "conc": 32, "start": "0,0", "metrics": "prefill=a:1,decode=b:2", "power": "0,1", "gpus": 2},
    ],
)
def test_a_run_folder_gives_its_plan_back(tmp_path, asked):
    stored = json.loads((write_run(tmp_path, [], **asked) / "run.json").read_text())["plan"]
    assert json.loads(json.dumps(make_plan(**options("--config", tmp_path)).saved())) == stored


def test_a_repeat_says_what_it_cannot_restore(tmp_path, capsys):
    secrets = {"header": "X-Token: abcdefgh12345678", "extra_body": {"api_key": "sk-abcdefgh12345678", "top_k": 1}}
    for conc in (8, 16):
        write_run(tmp_path / f"conc_{conc}", [], conc=conc, rate=2, traces="/no/such", out="x", **secrets)
    found = options("--config", tmp_path, rate=None)
    assert (found["conc"], found["header"], found["extra_body"]) == ([8, 16], {}, {"top_k": 1}) and "out" not in found
    said = capsys.readouterr().err
    assert all(words in said for words in ("--header X-Token", "--extra-body api_key", "--rate is left", "/no/such"))


PROFILE_FILE = """\ufeffURL: [http://a:1, http://b:2]
concurrency: 4
benchmark_duration: 900
public-dataset: semianalysis_cc_traces_weka_062126
header: {X-Team: a}
extra-inputs: {top_k: 1}
server-metrics: [http://a:1/metrics]
streaming: true
apply-chat-template: yes
tokenizer:
"""
PROFILE_LINE = """--url http://a:1 http://b:2 --concurrency 4 --benchmark-duration 900 --header X-Team:a
--extra-inputs top_k:1 --server-metrics http://a:1/metrics --apply-chat-template"""


def profile(*argv):
    words = list(map(str, argv))
    return translate(words, {}, flags_from_file(words))


def test_profile_reads_the_harness_flags_from_a_file(tmp_path):
    (path := tmp_path / "job.yaml").write_text(PROFILE_FILE, newline="\r\n")
    found = profile("--config", path)
    wanted = profile(*PROFILE_LINE.split(), "--public-dataset", "semianalysis_cc_traces_weka_062126")
    assert make_plan(**found.options) == make_plan(**wanted.options) and found.labels == wanted.labels


def test_a_flag_of_profile_overrides_the_file_under_any_of_its_names(tmp_path):
    (path := tmp_path / "job.yaml").write_text(PROFILE_FILE)
    found = profile("-u", "http://c:3", "--config", path, "--input-file", "mine", "--concurrency", 8)
    plan = make_plan(**found.options)
    assert (plan.urls, plan.traces, plan.conc, plan.duration) == (["http://c:3"], "mine", 8, 900)
    assert "dataset" not in found.labels


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("concurrency: 4\nbenchmark: {models: [m]}", "line 2: --benchmark may change the load"),
        ("\nbenchmark-duration: soon", "line 2: --benchmark-duration: 'soon' is not a time"),
        ("concurrency: [4, 8]", "line 1: --concurrency takes one value"),
        ("model: a\nmodel-names: b", "line 2: --model-names is given twice"),
        ("header: [{X-Team: a}]", "line 1: --header takes a list of plain values"),
        ("config: job.yaml", "line 1: --config is given twice"),
    ],
)
def test_a_wrong_file_of_profile_gets_its_line(tmp_path, refused, text, words):
    (tmp_path / "job.yaml").write_text(text)
    assert words in refused("profile", "--config", tmp_path / "job.yaml")


def test_profile_leaves_repeats_to_replay(tmp_path, refused):
    assert "`loadgen replay --config` repeats a run" in refused("profile", "--config", write_run(tmp_path, []))


def test_a_count_may_have_a_fraction_if_it_is_whole():
    assert list(map(values.whole(0), ["1.5k", "1.5M", "0.001k", "16k", 7])) == [1500, 1_500_000, 1, 16_000, 7]
    with pytest.raises(ValueError, match="not a whole number"):
        values.whole(0)("1.0005k")


def test_the_help_has_a_dozen_options_and_help_all_has_every_one():
    short, whole = (set(re.findall(r"^  (--[\w-]+)", cli("replay", x).stdout, re.M)) for x in ("--help", "--help-all"))
    assert len(short - {"--help-all"}) == 12 and {"--url", "--traces", "--conc", "--config"} <= short
    assert whole >= short | {flag(each.name) for each in fields(Plan)}
