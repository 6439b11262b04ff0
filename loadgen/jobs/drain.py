"""Waiting until the engines have finished what the last run left behind."""

import asyncio
import contextlib
from time import monotonic
from typing import NamedTuple

from loadgen.base.errors import RunError
from loadgen.engines import discovery
from loadgen.engines.idle import LoadWatch
from loadgen.load.client.pages import Fetcher
from loadgen.plan.options import DRAIN_POLL_S, DRAIN_TIMEOUT_S
from loadgen.run.coordinator import Coordinator

QUIET_POLLS = 3


class Drain(NamedTuple):
    """How often to ask the engines, and for how long."""

    poll_s: float = DRAIN_POLL_S
    timeout_s: float = DRAIN_TIMEOUT_S


async def drain(coordinator: Coordinator, how: Drain) -> None:
    """A worker that has answered once and then does not is taken to be busy."""
    began, quiet, answered, watch = monotonic(), 0, set[str](), LoadWatch()
    if coordinator.plan.no_metrics or not coordinator.url:
        return
    with contextlib.closing(Fetcher(coordinator.last_plan)) as fetch:
        workers, _ = await discovery.find_workers(fetch, coordinator.url, coordinator.inputs.workers)
        while True:
            pages = await discovery.read_now(fetch, workers)
            loads = {
                url: watch.load(url, page, monotonic())
                for url, page in pages.items()
                if page and page.totals.keys() & {"running", "waiting"}
            }
            answered |= loads.keys()
            if not answered:
                coordinator.console.say("no engine shows its load, so the next run starts without a drain")
                return
            quiet = 0 if any(loads.values()) or answered - loads.keys() else quiet + 1
            if quiet == QUIET_POLLS:
                return
            state = f"{sum(loads.values()):.0f} requests are left on {len(loads)} of {len(answered)} workers"
            if monotonic() - began > how.timeout_s:
                raise RunError("drain", f"the engines had not drained after {how.timeout_s:g} s: {state}")
            coordinator.console.progress(f"waiting for the engines to drain: {state}")
            await asyncio.sleep(how.poll_s)
