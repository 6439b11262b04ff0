"""Reading an error reply, in every engine's dialect."""

import re

import orjson

from loadgen.files import plain
from loadgen.model import ErrorKind, Failure

MESSAGE_CHARS = 500
_OVERFLOW = re.compile(
    r"context[ _]length|maximum context|prompt is too long|exceeds the maximum allowed length"
    r"|should not exceed max_num_tokens|is greater than `max_seq_len`|default_max_tokens"
    r"|exceed_context_size|exceeds the available context size|cannot be greater than max_model_len",
    re.IGNORECASE,
)


def read_failure(kind: ErrorKind, body: bytes, prefix: str = "") -> Failure:
    """An error reply's words, wherever this engine puts them. An overflow is known by those words."""
    text = body.decode(errors="replace")
    try:
        found = orjson.loads(body)
    except orjson.JSONDecodeError:
        found = text
    while isinstance(found, dict) and (key := next((k for k in ("error", "message", "detail") if found.get(k)), None)):
        found = found[key]
    message = plain(prefix + (found if isinstance(found, str) else text).strip(), MESSAGE_CHARS)
    return Failure("overflow" if _OVERFLOW.search(text) else kind, message)
