"""Whether a frontend is ready for load, and what it serves."""

from typing import Any, NamedTuple

import orjson

from loadgen.base.files import plain
from loadgen.base.model import INCURABLE, SIMULATOR, Fetch, Json
from loadgen.plan.values import api_root, server_root

NOT_IMPLEMENTED = 501  # the server has no such route, and never will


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
    status: int = 200  # of the page that decided
    cause: str = ""  # what that page said, if its status is not 200


async def check(fetch: Fetch, url: str) -> Health:
    """`/health` alone is not enough: Dynamo and the routers pass it with no worker ready."""
    listing = f"{api_root(url)}/models"
    for page in (f"{server_root(url)}/health", f"{server_root(url)}/readiness", listing):
        status, body = await fetch(page)
        if status >= 500 and status != NOT_IMPLEMENTED:
            cause = f"{page}: {_excerpt(body)}"
            return Health(None if status == INCURABLE else cause, [], status, cause)
    if status != 200:
        return Health(None, [], status, _excerpt(body))
    try:
        models = [_served(entry) for entry in orjson.loads(body)["data"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        return Health(None, [])  # it has no model list; the preflight decides
    return Health(None if models else f"{listing} to list a model", models)


def _excerpt(body: bytes) -> str:
    return plain(body.decode(errors="replace"), 300)


def _served(entry: Json) -> Served:
    sizes: list[Any] = [entry.get("max_model_len"), entry.get("context_window"), (entry.get("meta") or {}).get("n_ctx")]
    context = next((size for size in sizes if type(size) is int and size > 0), None)
    root = entry.get("root")
    return Served(
        str(entry["id"]), root if isinstance(root, str) else None, context, entry.get("owned_by") == SIMULATOR
    )
