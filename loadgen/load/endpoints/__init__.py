"""One class for each API: the request that it takes and the stream that it gives. No I/O."""

from loadgen.load.endpoints.base import Endpoint
from loadgen.load.endpoints.chat import Chat
from loadgen.load.endpoints.completions import Completions
from loadgen.load.endpoints.messages import Messages
from loadgen.load.endpoints.responses import Responses

ENDPOINTS: dict[str, type[Endpoint]] = {
    "chat": Chat,
    "completions": Completions,
    "messages": Messages,
    "responses": Responses,
}
"""By the value of `--endpoint`."""
