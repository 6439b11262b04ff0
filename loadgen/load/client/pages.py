"""Pages of the frontend and its workers. The key goes only to the hosts that the user named."""

from urllib.parse import urlsplit

from loadgen.base.redaction import Redactor
from loadgen.load.client.gateway import Gateway
from loadgen.load.client.pool import PAGE_TIMEOUT_S, Client
from loadgen.plan.options import Plan, split_role


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


class Fetcher:
    """Gets pages from any origin, with a client for each."""

    def __init__(self, plan: Plan, timeout_s: float = PAGE_TIMEOUT_S) -> None:
        self._plan = plan
        self._named = {_origin(split_role(url)[1]) for url in (*plan.urls, *plan.metrics)}
        self._headers = plan.request_headers()
        self._redactor = Redactor(plan.secrets())
        self._timeout_s = timeout_s
        self._clients: dict[str, Client] = {}

    async def __call__(self, url: str, body: bytes | None = None) -> tuple[int, bytes]:
        """GET, or POST if there is a body."""
        origin = _origin(url)
        if origin not in self._clients:
            headers = self._headers if origin in self._named else {}
            self._clients[origin] = Client(origin, headers, gateway=Gateway.to(origin, self._plan))
        status, page = await self._clients[origin].page(url.removeprefix(origin), body, self._timeout_s)
        if status != 200:  # a worker that was sent no key may still have had it from the frontend
            page = self._redactor.message(page.decode(errors="replace")).encode()
        return status, page

    async def redacted(self, url: str) -> tuple[int, bytes]:
        """GET a page of which something will be stored."""
        status, page = await self(url)
        return status, self._redactor.page(page)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
