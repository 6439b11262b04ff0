"""One class for each API: the request that it takes and the stream that it gives. No I/O."""

from loadgen.endpoints.base import Endpoint
from loadgen.endpoints.chat import Chat
from loadgen.endpoints.completions import Completions
from loadgen.endpoints.messages import Messages
from loadgen.endpoints.responses import Responses

ENDPOINTS: dict[str, type[Endpoint]] = {
    "chat": Chat,
    "completions": Completions,
    "messages": Messages,
    "responses": Responses,
}
"""By the value of `--endpoint`."""
