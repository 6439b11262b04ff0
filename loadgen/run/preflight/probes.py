"""Single requests outside the workload, for the preflight and the canary. They are recorded, but never measured."""

import asyncio
from collections.abc import Callable
from time import monotonic, monotonic_ns

import orjson

from loadgen.base.clock import ANCHOR_NS
from loadgen.base.model import Failure, Json, Record, Reply, Request
from loadgen.load.client.gateway import Gateway
from loadgen.load.client.pool import Client
from loadgen.load.endpoints.base import OUTPUT_LIMITS, Endpoint
from loadgen.plan.options import Plan

ATTEMPTS = 6
FIRST_TIMEOUT_S, TOTAL_TIMEOUT_S = 10.0, 150.0
RETRY_PAUSE_S = 0.1
FINAL = ("http_error", "overflow", "dropped")


class Prober:
    """Sends probes, and gives each one's record to `keep`."""

    def __init__(self, plan: Plan, url: str, nonce: int, keep: Callable[[Record], None]) -> None:
        self.client = Client(url, plan.request_headers(), plan.request_timeout, gateway=Gateway.to(url, plan))
        self.nonce = nonce
        self._keep = keep
        self._patience_s = min(plan.warmup_timeout, TOTAL_TIMEOUT_S)
        self._sent, self._first_timeout_s = 0, FIRST_TIMEOUT_S

    async def send(
        self,
        purpose: str,
        endpoint: Endpoint,
        body: Json,
        timeout_s: float | None = None,
        drop_after: int | None = None,
    ) -> Reply:
        self._sent += 1
        request_id, data, reply = f"{self.nonce:x}-probe-{self._sent}", orjson.dumps(body), Reply()
        headers = f"X-Request-ID: {request_id}\r\nX-Correlation-ID: {request_id}\r\n".encode()
        one_token = any(body.get(name) == 1 for name in OUTPUT_LIMITS)  # A longer limit may be what is on trial.
        request, due_ns = Request(headers, [data], len(data), True, drop_after, int(one_token)), monotonic_ns()
        try:
            async with asyncio.timeout(timeout_s):
                await self.client.send(endpoint, request, reply)
        except TimeoutError:
            reply.error = Failure("stall" if reply.chunks else "timeout", f"no whole reply within {timeout_s:.0f} s")
        finally:
            if reply.end_ns is None and reply.error is None:
                reply.error = Failure("cancelled", "still in flight when the run ended")
            known = {"request_id": request_id, "phase": "probe", "stream": purpose}
            self._keep(Record.of(reply, due_ns, monotonic_ns(), ANCHOR_NS, **known))
        return reply

    async def insist(
        self, purpose: str, endpoint: Endpoint, body: Json, attempts: int = ATTEMPTS, drop_after: int | None = None
    ) -> Reply:
        """Tries again after a failure that may pass, with twice the patience each time."""
        deadline = monotonic() + self._patience_s
        for attempt in range(attempts):
            timeout_s = max(0.1, min(self._first_timeout_s * 2**attempt, deadline - monotonic()))
            began = monotonic()
            reply = await self.send(purpose, endpoint, body, timeout_s, drop_after)
            if reply.error is None:  # a slow server is not hung up on again
                self._first_timeout_s = max(self._first_timeout_s, 2 * (monotonic() - began))
            if reply.error is None or reply.error.kind in FINAL or monotonic() >= deadline:
                break
            await asyncio.sleep(RETRY_PAUSE_S)
        return reply
