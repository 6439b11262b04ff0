"""The recording proxy: passes every request and reply through as it comes, and notes the chat requests."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import aiohttp
from aiohttp import hdrs, web
from yarl import URL

from loadgen.base.errors import InputError, RunError
from loadgen.base.files import MB, plain
from loadgen.jobs.record.recorder import Exchange, Recorder
from loadgen.jobs.record.reply_counter import ReplyCounter

MAX_BODY_BYTES = 256 * MB
MAX_HEADER_BYTES = 64 * 1024  # signed tokens pass the usual 8 KB
FLUSH_S = 1.0
CHAT_PATHS = ("/chat/completions", "/messages", "/responses")
OTHER_ROUTES = ("completions", "embeddings", "models", "count_tokens", "tokenize", "rerank", "health", "metrics")
SESSION_HEADERS = (
    "X-Dynamo-Parent-Session-ID",  # a subagent belongs to its parent's trace
    *(
        "X-Session-ID",
        "X-Claude-Code-Session-Id",
        "Session_ID",
        "Session-Id",
        "X-Dynamo-Session-ID",
        "X-SMG-Routing-Key",
    ),
)
HOP_HEADERS = ("connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "host", "expect")


def _passed(headers: Mapping[str, str], *dropped: str) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in (*HOP_HEADERS, *dropped)]


class Proxy:
    """Forwards each request to the upstream, and tells `note` of the chat requests that succeeded.

    `skip` is told why any other is not recorded.
    """

    def __init__(
        self,
        upstream: str,
        session: aiohttp.ClientSession,
        note: Callable[[Exchange], object],
        skip: Callable[[str], object],
    ) -> None:
        self._upstream, self._session, self._note, self._skip = upstream, session, note, skip

    async def handle(self, request: web.Request) -> web.StreamResponse:
        start_s, body = monotonic(), await request.read()
        # The reply is asked for uncompressed, so that its usage can be read as it passes.
        headers = [*_passed(request.headers, "accept-encoding"), ("Accept-Encoding", "identity")]
        url = URL(self._upstream + request.rel_url.raw_path_qs, encoded=True)
        try:
            reply = await self._session.request(
                request.method, url, headers=headers, data=body or None, allow_redirects=False
            )
        except asyncio.CancelledError:
            self._skip("the agent hung up before the reply")
            raise
        except (aiohttp.ClientError, OSError) as error:
            self._skip("no reply from the upstream")
            cause = {
                "type": "upstream_unreachable",
                "message": f"loadgen record: no reply from the upstream ({type(error).__name__})",
            }
            return web.json_response({"error": cause}, status=502)
        async with reply:
            response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=_passed(reply.headers))
            counter = ReplyCounter(reply.content_type == "text/event-stream")
            try:
                await response.prepare(request)
                async for data in reply.content.iter_any():
                    counter.feed(data, monotonic())
                    await response.write(data)
            except (aiohttp.ClientError, OSError):
                if request.transport is not None:  # a reply that broke off must not look complete
                    request.transport.abort()
            finally:  # also when the agent hangs up as soon as it has the last event
                end_s = monotonic()
                counts = counter.close(end_s)
                if (reason := _unrecordable(request, reply, counter)) is not None:
                    self._skip(reason)
                else:
                    session = next(filter(None, map(request.headers.get, SESSION_HEADERS)), None)
                    first_s = counter.first_s or end_s
                    self._note(
                        Exchange(body, session, start_s, first_s, end_s, counts, counter.chunks, counter.response_id)
                    )
            return response


def _unrecordable(request: web.Request, reply: aiohttp.ClientResponse, counter: ReplyCounter) -> str | None:
    """It uses only words of our own, since any part of a request may hold a key."""
    if "Upgrade" in request.headers and request.method == "GET":
        return "a WebSocket, which the proxy does not carry"
    if request.method != "POST" or not request.path.rstrip("/").endswith(CHAT_PATHS):
        method = request.method if request.method in hdrs.METH_ALL else "an unknown method to"
        route = request.path.rpartition("/")[2]
        return f"{method} …/{route if route in OTHER_ROUTES else '…'} is no chat request"
    if reply.status != 200:
        return f"the upstream answered HTTP {reply.status}"
    for what, headers in ("request", request.headers), ("reply", reply.headers):
        if headers.get("Content-Encoding", "identity").lower() != "identity":
            return f"the {what} is compressed"
    return None if counter.succeeded else "the reply failed or broke off"


class _ErrorKinds(logging.Handler):
    def __init__(self, skip: Callable[[str], object]) -> None:
        super().__init__(logging.ERROR)
        self._skip = skip

    def emit(self, record: logging.LogRecord) -> None:
        kind = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else "an error"
        self._skip(f"the proxy could not handle it ({kind})")


@contextlib.contextmanager
def _errors_unquoted(skip: Callable[[str], object]) -> Iterator[None]:
    """aiohttp and asyncio log a bad request by quoting it, keys and all. Only the kind of the error is let through."""
    root = logging.getLogger()
    before, root.handlers = root.handlers, [_ErrorKinds(skip)]
    try:
        yield
    finally:
        root.handlers = before


async def record(upstream: str, out: Path, host: str, port: int, say: Callable[[str], None]) -> Recorder:
    """Until SIGINT or SIGTERM."""
    loop, stop, recorder = asyncio.get_running_loop(), asyncio.Event(), Recorder(out, say)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),  # engines close idle connections after 5 s
        timeout=aiohttp.ClientTimeout(total=None),
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
        trust_env=False,
    )
    async with session:
        worker = ThreadPoolExecutor(1)  # one, so that exchanges are noted in order

        def skip(reason: str) -> None:
            worker.submit(recorder.skip, reason)

        with worker, _errors_unquoted(skip):
            app = web.Application(client_max_size=MAX_BODY_BYTES)
            proxy = Proxy(upstream, session, lambda exchange: worker.submit(recorder.add, exchange), skip)
            app.router.add_route("*", "/{path:.*}", proxy.handle)
            runner = web.AppRunner(
                app,
                access_log=None,
                handler_cancellation=True,
                shutdown_timeout=1,
                auto_decompress=False,
                max_field_size=MAX_HEADER_BYTES,
            )
            await runner.setup()
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise InputError(f"cannot listen on {host}:{port} ({error.strerror})") from None
            say(f"recording into {out}; point the agent at http://{host}:{runner.addresses[0][1]}")
            trouble = None
            while runner.sites:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), FLUSH_S)
                    await runner.cleanup()
                try:
                    await loop.run_in_executor(worker, recorder.flush)
                    trouble = None
                except OSError as error:  # the agent keeps working, and the next flush tries again
                    if trouble is None:
                        say(trouble := f"cannot write into {out} ({plain(error.strerror)})")
    if trouble is not None:
        raise RunError("disk_full", trouble)
    return recorder
