"""Whether a frontend is ready for load, and what it serves."""

from typing import Any, NamedTuple

import orjson

from loadgen.files import plain
from loadgen.model import SIMULATOR, Fetch, Json


class Served(NamedTuple):
    """One model of `/v1/models`."""

    name: str
    root: str | None  # the model's path or hub id, where it is served under another name
    context_tokens: int | None
    simulated: bool


class Health(NamedTuple):
    """The result of one look at a frontend."""

    waiting_for: str | None  # None once there is nothing to wait for
    models: list[Served]
    refused: str | None = None  # the key was refused: waiting will not help


async def check(fetch: Fetch, url: str) -> Health:
    """`/health` alone is not enough: Dynamo and the routers pass it with no worker ready."""
    for path in ("/health", "/readiness"):
        status, body = await fetch(url + path)
        if status >= 500:
            return Health(f"{url}{path}: {_excerpt(body)}", [])
    status, body = await fetch(f"{url}/v1/models")
    if status in (401, 403):
        return Health(None, [], _excerpt(body))
    if status >= 500:
        return Health(f"{url}/v1/models: {_excerpt(body)}", [])
    try:
        models = [_served(entry) for entry in orjson.loads(body)["data"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        return Health(None, [])  # it has no model list; the preflight decides
    return Health(None if models else f"{url}/v1/models to list a model", models)


def _excerpt(body: bytes) -> str:
    return plain(body.decode(errors="replace"), 200)


def _served(entry: Json) -> Served:
    sizes: list[Any] = [entry.get("max_model_len"), entry.get("context_window"), (entry.get("meta") or {}).get("n_ctx")]
    context = next((size for size in sizes if type(size) is int and size > 0), None)
    root = entry.get("root")
    return Served(
        str(entry["id"]), root if isinstance(root, str) else None, context, entry.get("owned_by") == SIMULATOR
    )
