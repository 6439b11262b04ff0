"""Waiting for a server to be healthy, and saying what for."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from time import monotonic

from loadgen.client.pages import Fetcher
from loadgen.engines import health
from loadgen.errors import RunError
from loadgen.plan import Plan

POLLS_S = (0.1, 0.2, 0.5, 1.0)
SAY_EVERY_S = 60.0


async def wait_for_health(plan: Plan, url: str, wait_s: float, say: Callable[[str], None]) -> list[health.Served]:
    began, said_s = monotonic(), -SAY_EVERY_S
    pauses = itertools.chain(POLLS_S, itertools.repeat(POLLS_S[-1]))
    with contextlib.closing(Fetcher(plan)) as fetch:
        while (state := await health.check(fetch, url)).waiting_for is not None:
            if (waited_s := monotonic() - began) >= wait_s:
                raise RunError("unhealthy", f"gave up after {waited_s:.0f} s (--wait) on {state.waiting_for}")
            if waited_s - said_s >= SAY_EVERY_S:
                said_s = waited_s
                say(f"waiting ({waited_s:.0f} of {wait_s:.0f} s) for {state.waiting_for}")
            await asyncio.sleep(next(pauses))
    if state.refused is not None:
        raise RunError("preflight", f"the server refuses the key ({state.refused}); set OPENAI_API_KEY")
    return state.models
