import pytest

from loadgen.inferencex import flags
from loadgen.inferencex.environment import JobEnvironment
from loadgen.inferencex.job_shape import job_shape
from loadgen.plan.options import make_plan

PREFILL = {"IS_MULTINODE": "true", "PREFILL_NUM_WORKERS": "2", "PREFILL_TP": "4"}


@pytest.mark.parametrize(
    ("env", "gpus", "tp"),
    [
        ({"TP": "4", "EP_SIZE": "4", "PP_SIZE": "2", "DCP_SIZE": "2", "PCP_SIZE": "null"}, 8, 4),
        (PREFILL | {"DECODE_NUM_WORKERS": "1", "DECODE_TP": "8"}, 16, 12),
        (PREFILL | {"DECODE_NUM_WORKERS": "0", "DECODE_TP": "8"}, 8, 4),
    ],
)
def test_a_jobs_gpus_follow_from_its_parallel_sizes(env, gpus, tp):
    shape = job_shape(env)
    assert (shape.gpus, shape.sizes["tp"]) == (gpus, tp)


def test_the_drain_has_defaults_that_the_job_may_change():
    job = JobEnvironment({"CONC": "1", "PORT": "8000", "AIPERF_DRAIN_POLL_SECONDS": "2"}, {})
    assert (job.drain_poll_s, job.drain_timeout_s) == (2, 1800)


@pytest.mark.parametrize(
    ("prefix", "suffix"), [("", ""), ("hy3", ""), ("dsv4", ""), ("dsr1", "-256k"), ("qwen3.8next", "-256k")]
)
def test_only_the_named_families_play_the_capped_corpus(prefix, suffix):
    job = JobEnvironment({"CONC": "1", "PORT": "8000", "MODEL_PREFIX": prefix}, {})
    assert job.options["traces"] == f"hf:semianalysisai/cc-traces-weka-062126{suffix}"


def test_the_tokenizer_may_differ_from_the_model():
    job = JobEnvironment({"CONC": "1", "PORT": "8000", "MODEL": "a/model", "TOKENIZER": "a/tokenizer"}, {})
    assert (job.options["model"], job.options["tokenizer"]) == ("a/model", "a/tokenizer")


def test_the_later_command_line_gets_the_agentx_presets():
    line = """--url http://unused --endpoint /v1/chat/completions --model m --tokenizer t --tokenizer-trust-remote-code
    --concurrency 8 --public-dataset semianalysis_cc_traces_weka_062126 --output-artifact-dir out""".split()
    plan = make_plan(**flags.translate(line, {}).options)
    assert (plan.duration, plan.warmup, plan.warmup_timeout, plan.idle_cap) == (3600, 10, 1800, 300)
    assert (plan.seed, plan.failure_limit, plan.max_traces, tuple(plan.start)) == (42, 0.1, 393, (0.25, 0.75))
