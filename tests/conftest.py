import os
import re
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from loadgen.base.errors import InputError
from loadgen.cli.main import run
from loadgen.workload.prompt import tokenizer
from tests import support

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
JOB_VARIABLES = re.compile(r"(SLURM|SRT|SRTCTL|AIPERF)_.*|(OPENAI|LOADGEN)_API_KEY|PORT|MODEL|CONC|DURATION|TP")


@pytest.fixture(autouse=True, scope="session")
def outside_any_job():
    for name in filter(JOB_VARIABLES.fullmatch, list(os.environ)):
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile the package again


@pytest.fixture
def command(capsys):
    """A command that sends no load, run in this process."""

    def call(*arguments):
        status = run(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return call


@pytest.fixture
def refused(command):
    """The one line with which a command refuses its input."""

    def call(*arguments):
        done = command(*arguments)
        assert done.returncode == 2 and done.stderr.count("\n") == 1, done
        return done.stderr

    return call


@pytest.fixture(scope="session")
def sim():
    with support.simulator() as url:
        yield url


@pytest.fixture(scope="session")
def model_files():
    def locate(name):
        try:
            return tokenizer.locate(name)
        except InputError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))

    return locate
