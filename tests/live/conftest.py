"""Tests against programs that we did not write. A plain `pytest` leaves them out; see docs/verification.md."""

import os
from pathlib import Path

import pytest

from tests.live import common, installs
from tests.live.real_engine import ISOLATED, isolate, unwind_on_sigterm
from tests.support import shared

LISTEN_EVERYWHERE = {"vllm", "sglang", "dynamo"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("live")


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    """Installs what the chosen tests need while there is still a network."""
    markers = {marker.name for item in session.items for marker in item.iter_markers()}
    if "live" not in markers or session.config.option.collectonly:
        return
    if hasattr(session.config, "workerinput"):
        raise pytest.UsageError("the live tests need the machine to themselves, so run them without -n")
    if ISOLATED not in os.environ:
        installs.HOME.mkdir(parents=True, exist_ok=True)
        for marker in sorted(markers & installs.BY_MARKER.keys()):
            installs.BY_MARKER[marker]()
        common.run(*common.LOADGEN, "prefetch", "--tokenizer", common.TOKENIZER, check=True, capture_output=True)
    if markers & LISTEN_EVERYWHERE:
        isolate()
    unwind_on_sigterm()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A server takes a minute to start, so a test goes on after a failed `expect` and then fails with all of them."""
    common.failures.clear()
    yield
    if common.failures:
        pytest.fail("\n".join(common.failures), pytrace=False)


@pytest.fixture
def traces():
    """A folder of real traces."""
    return Path(os.environ.get("LIVE_TRACES") or shared("data/traces/small")).absolute()
