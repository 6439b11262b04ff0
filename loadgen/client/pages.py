"""Pages of the frontend and its workers. The key goes only to the hosts that the user named."""

from urllib.parse import urlsplit

from loadgen.client.pool import PAGE_TIMEOUT_S, Client
from loadgen.plan import Plan, split_role


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


class Fetcher:
    """Gets pages from any origin, with a client for each."""

    def __init__(self, plan: Plan, timeout_s: float = PAGE_TIMEOUT_S) -> None:
        self._named = {_origin(split_role(url)[1]) for url in (plan.url, *plan.metrics) if url}
        self._headers = plan.request_headers()
        self._timeout_s = timeout_s
        self._clients: dict[str, Client] = {}

    async def __call__(self, url: str, body: bytes | None = None) -> tuple[int, bytes]:
        """GET, or POST if there is a body."""
        origin = _origin(url)
        if origin not in self._clients:
            self._clients[origin] = Client(origin, self._headers if origin in self._named else {})
        return await self._clients[origin].page(url.removeprefix(origin), body, self._timeout_s)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
