"""Waiting for a server to be healthy, and saying what for."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from time import monotonic

from loadgen.base.errors import RunError
from loadgen.base.model import INCURABLE, NO_CONNECTION
from loadgen.engines import health
from loadgen.load.client.pages import Fetcher
from loadgen.plan.options import Plan

POLLS_S = (0.1, 0.2, 0.5, 1.0)
SAY_EVERY_S = 60.0


async def wait_for_health(plan: Plan, url: str, wait_s: float, say: Callable[[str], None]) -> list[health.Served]:
    """The models at `url`, once it and every other frontend of the plan are ready."""
    urls = list(dict.fromkeys([url, *plan.urls]))
    began, said_s = monotonic(), 0 if plan.serve else -SAY_EVERY_S
    pauses = itertools.chain(POLLS_S, itertools.repeat(POLLS_S[-1]))
    with contextlib.closing(Fetcher(plan)) as fetch:
        while True:
            states = await asyncio.gather(*(health.check(fetch, each) for each in urls))
            awaited = [state.waiting_for for state in states if _must_wait(plan, state)]
            if not awaited:
                break
            if (waited_s := monotonic() - began) >= wait_s:
                raise RunError("unhealthy", f"gave up after {waited_s:.0f} s (--wait) on {awaited[0]}")
            if waited_s - said_s >= SAY_EVERY_S:
                said_s = waited_s
                say(f"waiting ({waited_s:.0f} of {wait_s:.0f} s) for {awaited[0]}")
            await asyncio.sleep(next(pauses))
    for each, state in zip(urls, states, strict=True):
        if state.status in (401, 403):
            say(f"{each} refuses to list its models ({state.cause}); if requests fail too, set OPENAI_API_KEY")
    _check_same_model(plan, urls, states)
    return states[0].models


def _must_wait(plan: Plan, state: health.Health) -> bool:
    """Raises if waiting cannot help. A gateway may serve only POSTs, so with --model a refused GET ends nothing."""
    if state.status == INCURABLE:
        raise RunError("unhealthy", state.cause)
    if plan.model is None and state.status in (401, 403):
        remedy = "set OPENAI_API_KEY, or give --model if it only refuses to list its models"
        raise RunError("preflight", f"the server refuses the key ({state.cause}); {remedy}")
    if plan.model is None and state.status // 100 == 3:
        raise RunError("preflight", f"the server lists no model: {state.cause}")
    if plan.model is not None and plan.wait == 0 and state.status != NO_CONNECTION:
        return False
    return state.waiting_for is not None


def _check_same_model(plan: Plan, urls: list[str], states: list[health.Health]) -> None:
    """The preflight tries only the first frontend, so the others must list what it lists."""
    listed = [[model.name for model in state.models] for state in states]
    if not listed[0] or (model := plan.model or listed[0][0]) not in listed[0]:
        return
    for url, names in zip(urls, listed, strict=True):
        if names and model not in names:
            raise RunError("preflight", f"{url} does not list {model!r}, which {urls[0]} serves")
