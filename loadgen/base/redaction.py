"""Keeping keys and prompt text out of what is stored or shown: options, and the words of a server that quotes them."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, unquote_to_bytes

HIDDEN, QUOTED = "[hidden]", "[prompt]"
SECRET_NAME = re.compile(
    r"key|secret|passw|auth|credential|bearer|cookie|jwt|token$|(api|access)[-_]?tokens$", re.IGNORECASE
)
SHORTEST_SECRET = 4
KEY_RUN, PROMPT_RUN = 8, 12
"""This many letters and digits in a row, shared with a key or with the prompt, are taken for a quote."""
PROMPT_GAP = 64  # bytes between two quotes that are hidden with them, as they may hold a short message
MAX_OWN_RUNS = 50_000

_SECRET_VALUE = re.compile(r"^(sk-|hf_|Bearer |Basic \S+$)|://[^/\s]*@|://\S*\?\S*=")
_SCHEMES = ("bearer", "basic", "token")
_PUNCTUATION = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_WORD = re.compile(rb"[A-Za-z0-9]{1,8}|[\xc0-\xff][\x80-\xbf]*")
_ESCAPED_UNITS = re.compile(rb"(?:\\+u[0-9a-fA-F]{4})+")
_ESCAPED_BYTE = re.compile(rb"\\+x([0-9a-fA-F]{2})")
_ESCAPED_SPACE = re.compile(rb"\\+[nrt]")
_Span = tuple[int, int]


def without_secrets(value: Any, known: Iterable[str] = ()) -> Any:
    """A JSON value, less all that stands under a secret's name, looks like a key, or holds one of `known`."""
    return _replaced(value, [secret for secret in known if len(secret) >= KEY_RUN], lambda _: HIDDEN)


def body_secrets(value: Any) -> list[str]:
    """The texts that `without_secrets` takes out."""
    found: list[Any] = []
    _replaced(value, [], found.append)
    return list(_leaves(found))


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    """The words of every header's value. Short ones count only under a secret's name."""
    found = []
    for name, value in headers.items():
        shortest = SHORTEST_SECRET if SECRET_NAME.search(name) else KEY_RUN
        found += [word for word in value.split() if len(word) >= shortest and word.lower() not in _SCHEMES]
    return found


def query_secrets(query: str) -> list[str]:
    """The values of a query string, by the rule for headers. An item with no name is all value."""
    pairs = (item.split("=", 1) if "=" in item else ("", item) for item in query.split("&"))
    return [secret for name, value in pairs for secret in header_secrets({name: value})]


def _replaced(value: Any, known: list[str], replace: Callable[[Any], Any], secret: bool = False) -> Any:
    if secret and any(_leaves(value)):
        return replace(value)
    if isinstance(value, dict):
        labelled = SECRET_NAME.search(str(value.get("name", "")))  # as in {"name": "X-Api-Key", "value": …}
        return {
            name: _replaced(item, known, replace, bool(SECRET_NAME.search(name) or (labelled and name == "value")))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_replaced(item, known, replace) for item in value]
    if isinstance(value, str) and (_SECRET_VALUE.search(value) or any(each in value for each in known)):
        return replace(value)
    return value


def _leaves(value: Any) -> Iterator[str]:
    """The texts and long numbers within a JSON value."""
    if isinstance(value, dict):
        value = [*value.values(), *filter(_SECRET_VALUE.search, value)]
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, str) or (type(value) is int and value >= 100_000):
        yield str(value)


class Redactor:
    """Takes keys and prompt text out of a server's words.

    Texts are compared by their letters and digits alone, so a quote is found however it was escaped, spaced or cut.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]
        forms = [form for secret in self._secrets for form in (secret.encode(), _unescaped(secret))]
        self._key_letters = b" ".join(map(_letters, forms))
        self._short = [re.escape(form) for form in forms if len(_letters(form)) < KEY_RUN]
        # Runs that an error held while its prompt did not. Knowing them spares a search of megabytes for each error.
        self._own_runs: set[bytes] = set()

    def message(self, text: str, prompt: Callable[[], str] | None = None) -> str:
        """An error's words. `prompt` gives the text of the request that it answers."""
        data = _unescaped(text)
        redacted = _hide(data, self._key_spans(data), HIDDEN, 0)
        for pattern in self._short:
            redacted = re.sub(rb"(?<![A-Za-z0-9])%s(?![A-Za-z0-9])" % pattern, HIDDEN.encode(), redacted)
        if prompt is not None:
            redacted = _hide(redacted, self._prompt_spans(redacted, prompt), QUOTED, PROMPT_GAP)
        return text if redacted == data else redacted.decode(errors="replace")

    def page(self, body: bytes) -> bytes:
        """A document that must still parse, so only whole keys are replaced."""
        for secret in self._secrets:
            if len(secret) >= KEY_RUN:
                escaped = secret.replace("\\", "\\\\").replace('"', '\\"')
                for form in {secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="")}:
                    body = body.replace(form.encode(), HIDDEN.encode())
        return body

    def _key_spans(self, data: bytes) -> Iterator[_Span]:
        if not self._key_letters:
            return
        letters, places = _letters(data), _places(data)
        for at in range(len(letters) - KEY_RUN + 1):
            if letters[at : at + KEY_RUN] in self._key_letters:
                yield places[at], places[at + KEY_RUN - 1] + 1

    def _prompt_spans(self, data: bytes, prompt: Callable[[], str]) -> Iterator[_Span]:
        letters, places = _letters(data), _places(data)
        starts = {word.start() for word in _WORD.finditer(data)}
        prompt_letters = cache(lambda: _letters(prompt().encode()))
        end = 0
        for at in range(len(letters) - PROMPT_RUN + 1):
            run = letters[at : at + PROMPT_RUN]
            if at < end or places[at] not in starts or run in self._own_runs:
                continue
            if (found := prompt_letters().find(run)) >= 0:
                end = at + _shared_length(letters[at:], prompt_letters()[found : found + len(letters)])
                if (
                    end < len(letters)
                    and places[end - 1] in starts
                    and places[end] not in starts
                    and letters[end] < 128
                ):
                    end -= 1  # the next word only happens to begin alike
                yield places[at], places[end - 1] + 1
                end = max(at + 1, end - PROMPT_RUN)  # the quote may go on from another place in the prompt
            elif len(self._own_runs) < MAX_OWN_RUNS:
                self._own_runs.add(run)


def _unescaped(text: str) -> bytes:
    """With the escapes of JSON, Python, URLs and HTML undone, however often they were applied."""

    def from_units(found: re.Match[bytes]) -> bytes:
        units = bytes.fromhex(found[0].replace(b"\\", b"").replace(b"u", b"").decode())
        return units.decode("utf-16-be", errors="replace").encode()

    data = _ESCAPED_UNITS.sub(from_units, unquote_to_bytes(html.unescape(text)))
    data = _ESCAPED_BYTE.sub(lambda found: bytes.fromhex(found[1].decode()), data)
    return _ESCAPED_SPACE.sub(b" ", data)


def _letters(data: bytes) -> bytes:
    for escape in (b"\\n", b"\\r", b"\\t"):
        data = data.replace(escape, b"")
    return data.translate(None, _PUNCTUATION).lower()


def _places(data: bytes) -> list[int]:
    """Where each of the `_letters` of unescaped text stands."""
    return [at for at, byte in enumerate(data) if byte not in _PUNCTUATION]


def _shared_length(one: bytes, other: bytes) -> int:
    shorter = min(len(one), len(other))
    return next((at for at in range(shorter) if one[at] != other[at]), shorter)


def _hide(data: bytes, spans: Iterable[_Span], mark: str, gap: int) -> bytes:
    """Spans come in order. Those within `gap` of each other share one mark."""
    parts: list[bytes] = []
    end = 0
    for start, stop in spans:
        if not parts or start > end + gap:
            parts += [data[end:start], mark.encode()]
        end = max(end, stop)
    return b"".join([*parts, data[end:]])
