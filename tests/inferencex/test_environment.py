import pytest

from loadgen.inferencex.environment import JobEnvironment
from loadgen.inferencex.job_shape import job_shape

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
