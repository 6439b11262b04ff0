import pytest

from loadgen import load_run, replay
from loadgen.inferencex.environment import JobEnvironment
from tests.results.report.folders import record, write_run

GOOD = [record(n, session=n % 20) for n in range(180)]
CORPUS = "hf:semianalysisai/cc-traces-weka"


def reasons(tmp_path, records=GOOD, **options):
    return load_run(write_run(tmp_path, records, **options)).summary["unofficial_reasons"]


@pytest.mark.parametrize(
    "options",
    [
        {"warmup": 0},
        {"grace": 1800},
        {"seed": 1},
        {"start": "0,1"},
        {"idle_cap": 1e9},
        {"failure_limit": 0.25},
        {"extra_body": {"thinking": True}},
        {"traces": f"{CORPUS}-062126-256k"},
        {"traces": f"{CORPUS}-with-subagents-060826"},
    ],
)
def test_what_the_scenario_leaves_open_is_official(tmp_path, options):
    assert reasons(tmp_path, **options) == []


def test_the_fast_mode_of_inferencex_is_official(tmp_path):
    job = JobEnvironment({"AIPERF_EXPERIMENTAL_FAST": "1", "CONC": "4", "PORT": "1"}, {})
    assert job.options["warmup"] == 1 and reasons(tmp_path, **job.options | {"conc": 4}) == []


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"idle_cap": 9}, "rules_changed"),
        ({"rate": 1}, "rules_changed"),
        ({"cancel_rate": 0.1}, "rules_changed"),
        ({"traces": f"{CORPUS}-no-subagents-051826"}, "corpus"),
        ({"traces": f"{CORPUS}-062126-mine"}, "corpus"),
        ({"extra_body": {"ignore_eos": "no"}}, "output_lengths"),
        ({"extra_body": {"ignore_eos": None}}, "output_lengths"),
    ],
)
def test_what_it_locks_is_not(tmp_path, options, reason):
    assert reasons(tmp_path, **options) == [reason]


def test_a_revision_of_the_corpus_is_the_corpus(tmp_path):
    assert reasons(tmp_path, traces=f"{CORPUS}-062126-256k@8fecd2f") == []


@pytest.mark.parametrize(("failed", "expected"), [(20, []), (21, ["failures"]), (1620, ["failures"])])
def test_the_failure_limit_of_inferencex_holds_whatever_the_runs_own(tmp_path, failed, expected):
    others = [record(error=kind) for kind in ("cancelled", "unsent") for _ in range(50)]
    assert reasons(tmp_path, [*GOOD, *others, *[record(error="reset")] * failed], failure_limit=1, grace=0) == expected


@pytest.mark.parametrize(
    ("traces", "options", "expected"),
    [
        ({"count": 197, "left_out": 196}, {"max_context_length": 200_000}, []),
        ({"count": 196, "left_out": 197}, {"max_context_length": 200_000}, ["corpus"]),
        ({"count": 100, "left_out": 83}, {"max_traces": 100}, []),
        ({"count": 3}, {"max_context_length": 30_000}, ["corpus"]),
        ({"count": 3}, {"max_traces": 3}, ["corpus"]),
        ({"count": 300}, {"max_context_length": 200_000}, []),
        ({"count": 183}, {"max_traces": 393}, []),
    ],
)
def test_most_of_the_corpus_must_be_kept(tmp_path, traces, options, expected):
    assert reasons(tmp_path, setup={"traces": traces}, **options) == expected


def test_a_run_stores_how_many_traces_it_left_out(tmp_path, command):
    command("traces", "synth", "--out", tmp_path / "traces", "--count", 5, "--turns", 2)
    run = replay(traces=tmp_path / "traces", max_traces=2, conc=1, requests=1, warmup=0, out=tmp_path / "run")
    assert (run.folder.setup.traces.count, run.folder.setup.traces.left_out) == (2, 3)


@pytest.mark.parametrize(
    ("asked", "expected"), [([100], []), ([100, 100], ["output_lengths"]), ([100, 102], ["output_lengths"])]
)
def test_long_replies_count_with_short_ones(tmp_path, asked, expected):
    wrong = [record(tokens=101, planned_output_tokens=tokens) for tokens in asked]
    assert reasons(tmp_path, [*GOOD, *wrong]) == expected
