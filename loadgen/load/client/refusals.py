"""Reading an error reply, in every engine's dialect."""

import re
from typing import Any

import orjson

from loadgen.base.model import ErrorKind, Failure

READ_CHARS = 2000  # of a server's words; `Client` redacts them, and then cuts them shorter
ECHOES = ("input", "messages", "prompt", "body", "request", "headers")
"""The fields in which an error repeats the request."""
CAUSE_KEYS = ("error", "message", "detail", "response")
MAX_DEPTH = 8
_OVERFLOW = re.compile(
    r"context[ _]length|maximum (context|model length)|prompt is too long|exceeds the maximum allowed length"
    r"|should not exceed max_num_tokens|is greater than `max_seq_len`|default_max_tokens"
    r"|exceed_context_size|exceeds the available context size|cannot be greater than max_model_len",
    re.IGNORECASE,
)
_OVERFLOW_CODE = re.compile(r'"(code|type)":"(context_length_exceeded|exceed_context_size_error)"')
_CLIENT_CODE, _SERVER_CODE = re.compile(r'"code":"?400\b'), re.compile(r'"code":"?5\d\d\b')
_OVER_A_LIMIT = re.compile(r"maximum context length is|exceed|too long|(longer|greater) than", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|\bOOM\b", re.IGNORECASE)


def read_failure(kind: ErrorKind, body: bytes, prefix: str = "") -> Failure:
    """An error reply's words, wherever this engine puts them."""
    try:
        found = _without_echoes(orjson.loads(body), MAX_DEPTH)
        text = orjson.dumps(found).decode()
    except orjson.JSONDecodeError:
        found = text = body.decode(errors="replace")
    while isinstance(found, dict) and (key := next(filter(found.get, CAUSE_KEYS), None)):
        found = found[key]
    words = found if isinstance(found, str) else text
    return Failure("overflow" if _is_overflow(kind, text) else kind, prefix + words.strip()[:READ_CHARS])


def _is_overflow(kind: ErrorKind, text: str) -> bool:
    """Words are enough only where the server blames the request. A failing server may mention the context too."""
    if _OVERFLOW_CODE.search(text):
        return True
    if kind == "rate_limited" or not _OVERFLOW.search(text) or _OUT_OF_MEMORY.search(text):
        return False
    if kind == "server_error":  # a router may pass on its worker's 400 under a status of its own
        return bool(_CLIENT_CODE.search(text))
    if _SERVER_CODE.search(text):  # Dynamo gives that code to every error within a stream
        return bool(_OVER_A_LIMIT.search(text))
    return True


def _without_echoes(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        return {name: _without_echoes(item, depth - 1) for name, item in value.items() if name not in ECHOES}
    if isinstance(value, list):
        return [_without_echoes(item, depth - 1) for item in value]
    return value
