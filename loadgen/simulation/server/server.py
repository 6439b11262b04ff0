"""Serving the simulator: one worker, or a router before several."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from loadgen.base.errors import InputError
from loadgen.base.files import MB
from loadgen.base.model import SIMULATOR, Json
from loadgen.simulation.model.routing import Router
from loadgen.simulation.server import replies
from loadgen.simulation.server.dialects import flush_path, metrics_path, self_description
from loadgen.simulation.server.settings import Settings
from loadgen.simulation.server.tokens import PromptReader
from loadgen.simulation.server.worker import API_BY_PATH, SimulatedWorker
from loadgen.workload.prompt import tokenizer

MAX_BODY_BYTES = 256 * MB
RESTART_DOWN_S = 1.0
ROUTING_HEADERS = ("X-Session-ID", "X-SMG-Routing-Key", "X-Dynamo-Session-ID")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Listener:
    """One port, which can be taken down and brought back."""

    def __init__(self, settings: Settings, port: int, complete: Handler, pages: dict[str, Handler]) -> None:
        self._settings, self._port, self._complete, self._pages = settings, port, complete, pages

    @property
    def url(self) -> str:
        host = self._settings.host
        if ":" in host:  # IPv6
            host = f"[{host}]"
        return f"http://{host}:{self._port}"

    async def up(self) -> None:
        settings = self._settings
        model = {"id": settings.model, "object": "model", "owned_by": SIMULATOR, "max_model_len": settings.max_context}
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        pages = {"/health": _fixed({"status": "ok"}), "/v1/models": _fixed({"object": "list", "data": [model]})}
        app.add_routes([web.route("*", path, handler) for path, handler in (pages | self._pages).items()])
        app.add_routes([web.post(path, self._complete) for path in API_BY_PATH])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, settings.host, self._port, backlog=8192).start()
        except OSError as error:
            raise InputError(f"cannot listen on {settings.host}:{self._port} ({error.strerror})") from None
        self._port = self._runner.addresses[0][1]

    async def down(self) -> None:
        await self._runner.cleanup()


def _fixed(body: Json | list[Json]) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.json_response(body)

    return handle


def _routed(workers: list[SimulatedWorker], routers: list[Router]) -> Handler:
    async def route(request: web.Request) -> web.StreamResponse:
        key = next((request.headers[name] for name in ROUTING_HEADERS if name in request.headers), None)
        *prefiller, worker = (workers[router.choose(key)] for router in routers)
        if worker.dead:
            return web.json_response(replies.error("the worker does not answer", 502), status=502)
        return await worker.complete(request, *prefiller)

    return route


def _prompt_reader(name: str | None) -> PromptReader:
    if name is None or name == "builtin":
        return PromptReader(None)
    return PromptReader(tokenizer.load(tokenizer.locate(name)).count)


async def serve(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Serves until cancelled. `on_ready` is given the frontend's URL."""
    settings.check()
    reader = _prompt_reader(settings.tokenizer)
    workers = [SimulatedWorker(settings, number, reader) for number in range(settings.workers)]
    routed = settings.workers > 1 or settings.router is not None
    listeners = []
    for worker in workers:
        # TensorRT-LLM answers /metrics with JSON. In every other dialect the second entry replaces the first.
        pages = {"/metrics": _fixed([]), metrics_path(settings.dialect): worker.metrics}
        pages |= {path: _fixed(body) for path, body in self_description(settings).items()}
        if path := flush_path(settings.dialect):
            pages[path] = worker.flush_cache
        listeners.append(Listener(settings, 0 if routed else settings.port, worker.complete, pages))
        await listeners[-1].up()
    if routed:
        listed = [
            {"url": each.url, "worker_type": settings.role_of(n) or "regular"} for n, each in enumerate(listeners)
        ]
        listing = _fixed({"workers": listed})
        route = _routed(workers, settings.make_routers(lambda number: workers[number].load))
        listeners.append(Listener(settings, settings.port, route, {"/workers": listing}))
        await listeners[-1].up()
    on_ready(listeners[-1].url)
    try:
        await asyncio.gather(
            *(worker.run() for worker in workers),
            _restarts(workers, listeners),
            _death(workers[-1], listeners[len(workers) - 1]),
        )
    finally:
        for listener in listeners:
            await listener.down()


async def _death(worker: SimulatedWorker, listener: Listener) -> None:
    """The requests that it has taken are still served, but the router does not notice that it takes no more."""
    if (after_s := worker.faults.dies_after_s) is not None:
        await worker.used.wait()
        await asyncio.sleep(after_s)
        worker.dead = True
        await listener.down()


async def _restarts(workers: list[SimulatedWorker], listeners: list[Listener]) -> None:
    while (every_s := workers[0].faults.restart_every_s) is not None:
        await asyncio.sleep(every_s)
        await asyncio.gather(*(listener.down() for listener in listeners))
        await asyncio.sleep(RESTART_DOWN_S)
        for worker in workers:
            worker.reset()
        for listener in listeners:
            await listener.up()
