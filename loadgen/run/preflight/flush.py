"""Emptying the engines' prefix caches, for `--flush-cache`."""

import asyncio
import re

from loadgen.base.files import plain
from loadgen.engines.identity import Server
from loadgen.load.client.pages import Fetcher

ROUTES = {
    "vllm": ("/reset_prefix_cache?reset_external=true", "/reset_prefix_cache", "/engine/flush_cache"),
    "sglang": ("/flush_cache",),
}
"""The last of vLLM's is a Dynamo worker's."""
ATTEMPTS, PAUSE_S = 10, 0.5  # an engine refuses while it still runs a request or copies KV
_REFUSED = re.compile(rb'"success": ?false|"status": ?"error"')


async def flush(fetch: Fetcher, server: Server) -> str | None:
    """Why the cache could not be emptied, if it could not."""
    engine = server["engine"]
    if engine is not None and engine not in ROUTES:
        return f"{engine} has no route for it"
    routes = list(ROUTES[engine]) if engine else [route for known in ROUTES.values() for route in known]
    for _ in range(ATTEMPTS):
        for route in list(routes):
            status, body = await fetch(server["url"] + route, b"{}")
            if status == 200 and not _REFUSED.search(body):
                return None
            if status in (401, 403):
                return "it refuses the key; name it in --metrics, so that it is sent the key"
            if status in (404, 405):
                routes.remove(route)
            else:
                cause = plain(body.decode(errors="replace"), 200)
        if not routes:
            return "it has no route for it; vLLM needs VLLM_SERVER_DEV_MODE=1"
        await asyncio.sleep(PAUSE_S)
    return f"it kept refusing ({cause})"
