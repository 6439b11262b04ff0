"""One simulated worker: an engine stepping in real time, behind HTTP handlers."""

import asyncio
import contextlib
import itertools
import socket
import struct
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from aiohttp import web

from loadgen.base.clock import NS_PER_MS, NS_PER_S
from loadgen.base.files import MB
from loadgen.load.endpoints import ENDPOINTS
from loadgen.simulation.model.cache import Prompt
from loadgen.simulation.model.engine import Engine
from loadgen.simulation.model.request import EngineRequest
from loadgen.simulation.server import replies
from loadgen.simulation.server.dialects import metrics_page
from loadgen.simulation.server.requests import CompletionRequest, read_request
from loadgen.simulation.server.settings import Settings
from loadgen.simulation.server.tokens import PromptReader

API_BY_PATH = {f"/v1{endpoint.path}": name for name, endpoint in ENDPOINTS.items()}
MAX_CATCH_UP_NS = 20 * NS_PER_MS
ENDLESS_LINE_BYTES = 64 * MB  # past any reader's limit
HANG_S = 3600
ESTABLISHED = b"\x01"  # the first byte of TCP_INFO is the connection's state


class SimulatedWorker:
    """An engine on the wall clock, with the handlers of its routes."""

    def __init__(self, settings: Settings, number: int, reader: PromptReader) -> None:
        self.settings, self._number, self._reader = settings, number, reader
        self.faults = settings.make_faults(number)
        self._work, self.used = asyncio.Event(), asyncio.Event()
        self.dead, self._frontend = False, settings.make_frontend()
        self._arriving = 0
        self.reset()

    @property
    def load(self) -> int:
        return self._arriving + self.engine.load

    def reset(self) -> None:
        """As after a restart: an empty cache, and counters at zero."""
        self.engine = self.settings.make_engine(self._number)
        self._started_s = time.time()

    async def run(self) -> None:
        """Steps the engine. A step that ends late shortens the next ones, by MAX_CATCH_UP_NS at most."""
        due_ns = 0
        while True:
            engine = self.engine
            if engine.idle:
                self._work.clear()
                await self._work.wait()
                due_ns = time.monotonic_ns()
                continue
            now_ns = time.monotonic_ns()
            due_ns = max(due_ns, now_ns - MAX_CATCH_UP_NS) + engine.begin_step(now_ns)
            if not engine.running:  # It waits for KV, and must not take a core for that.
                due_ns = now_ns + NS_PER_MS
            await asyncio.sleep(max(0, due_ns - time.monotonic_ns()) / NS_PER_S)
            engine.end_step(time.monotonic_ns())

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(text=metrics_page(self.settings, self.engine, self._started_s))

    async def flush_cache(self, _: web.Request) -> web.Response:
        emptied = self.engine.flush_cache()
        status = 400 if self.settings.dialect == "sglang" and not emptied else 200
        return web.json_response({"success": emptied}, status=status)

    async def complete(self, request: web.Request, prefiller: "SimulatedWorker | None" = None) -> web.StreamResponse:
        """Under disaggregation the prompt goes to `prefiller` first."""
        fault, sent_ns = self.faults.draw(), time.monotonic_ns()
        self.used.set()
        if fault == "slow-read":
            assert request.transport is not None
            request.transport.pause_reading()
            await _hang(request)
        api = API_BY_PATH[request.path]
        try:
            asked = read_request(await request.read(), api, self._reader, self.settings.call_tools)
        except ValueError as error:
            return _refuse(400, str(error))
        limit = self.settings.max_context
        if fault in ("429", "500"):
            return _refuse(int(fault), "simulated fault")
        if asked.model not in (self.settings.model, None, "unknown"):
            return _refuse(404, f"The model `{asked.model}` does not exist.")
        if limit is not None and (needed := asked.prompt.tokens + asked.max_tokens) > limit:
            return _refuse(400, f"This model's maximum context length is {limit} tokens, but {needed} were requested.")
        steps: asyncio.Queue[int] = asyncio.Queue()
        sequence = EngineRequest(asked.prompt, asked.max_tokens, steps.put_nowait, sent_ns=sent_ns)
        async with contextlib.AsyncExitStack() as held:
            if prefiller is not None:
                sequence.on_transferred = await held.enter_async_context(prefiller.prefilled(asked.prompt, sent_ns))
                sequence.sent_ns = time.monotonic_ns()
            await held.enter_async_context(self._serving(sequence))
            writer = replies.WRITERS[api](self.settings, asked, sequence)
            return await self._answer(request, asked, sequence, steps, fault, writer)

    @contextlib.asynccontextmanager
    async def prefilled(self, prompt: Prompt, sent_ns: int) -> AsyncIterator[Callable[[], None]]:
        """Computes the prompt, and gives the function that frees its KV."""
        done = asyncio.Event()
        sequence = EngineRequest(prompt, 1, on_end=done.set, keeps_kv=True, sent_ns=sent_ns)
        async with self._serving(sequence) as engine:
            await done.wait()
            yield partial(engine.remove, sequence)

    @contextlib.asynccontextmanager
    async def _serving(self, sequence: EngineRequest) -> AsyncIterator[Engine]:
        """Takes the request through the frontend, and keeps it in the engine."""
        now_ns = time.monotonic_ns()
        if (wait_ns := self._frontend.ready_ns(now_ns, sequence.prompt.tokens) - now_ns) > 0:
            self._arriving += 1
            try:
                await asyncio.sleep(wait_ns / NS_PER_S)
            finally:
                self._arriving -= 1
        engine = self.engine  # A restart replaces it.
        engine.add(sequence)
        self._work.set()
        try:
            yield engine
        finally:
            engine.remove(sequence)

    async def _answer(
        self,
        request: web.Request,
        asked: CompletionRequest,
        sequence: EngineRequest,
        steps: asyncio.Queue[int],
        fault: str | None,
        writer: replies.ReplyWriter,
    ) -> web.StreamResponse:
        words = replies.words(asked, self.faults.corrupts(asked.prompt.tokens, len(self.engine.running)))
        if not asked.stream:
            while not sequence.finished:
                await steps.get()
            writer.say("".join(itertools.islice(words, sequence.generated)), last=True)
            return web.json_response(writer.whole())
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            await response.write(writer.opening())
            sent = 0
            while sent < sequence.max_tokens:
                tokens = await steps.get()
                sent += tokens
                text = "".join(itertools.islice(words, tokens))
                await response.write(writer.tokens(text, last=sent == sequence.max_tokens and fault is None))
                if fault is not None:
                    self.engine.remove(sequence)
                    await _break(fault, request, response)
                    return response
            await response.write_eof(writer.closing())
        return response


def _refuse(status: int, message: str) -> web.Response:
    return web.json_response(replies.error(message, status), status=status)


async def _hang(request: web.Request) -> None:
    """Until the client has gone. A paused transport does not notice that, so look at the socket."""
    for _ in range(HANG_S):
        if request.transport is None:
            break
        connection = request.transport.get_extra_info("socket")
        if hasattr(socket, "TCP_INFO") and connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != ESTABLISHED:
            break
        await asyncio.sleep(1)
    if request.transport is not None:
        request.transport.abort()
    raise asyncio.CancelledError


async def _break(fault: str, request: web.Request, response: web.StreamResponse) -> None:
    """Spoils a reply that has begun."""
    transport = request.transport
    assert transport is not None
    if fault == "stall":
        await _hang(request)
    elif fault == "garbage":
        await response.write(b"data: \xff\xfe{{ not json\n\n")
    elif fault == "endless-line":
        for _ in range(ENDLESS_LINE_BYTES // 65536):
            await response.write(b"x" * 65536)
            await asyncio.sleep(0)
    elif fault == "reset":
        await asyncio.sleep(0.01)  # so that the first token is not lost with the socket
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        transport.abort()
    else:
        transport.close()
