"""Readers for option values. Each takes text or a Python value, and raises ValueError with the cause."""

import math
import os
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from loadgen.base.model import Json

Reader = Callable[[Any], Any]
MAX_JSON_DEPTH = 100
_TIME_UNITS = {"": 1.0, "s": 1.0, "ms": 1e-3, "m": 60.0, "min": 60.0, "h": 3600.0}
_ITEM = re.compile(r"[^,;\s]+")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_SLO = re.compile(r"(ttft|itl|e2el|gap)\.(mean|p50|p75|p90|p95|p99|(?<=gap\.)max)<=?(.+)")


class Objective(NamedTuple):
    """A latency limit, such as `ttft.p90<5s`."""

    metric: str
    statistic: str
    limit_s: float


def number(low: float, high: float = 1e12) -> Callable[[Any], float]:
    def read(value: Any) -> float:
        try:
            result = float(value)
        except (TypeError, ValueError):
            raise ValueError(f"{value!r} is not a number") from None
        if not (math.isfinite(result) and low <= result <= high):
            raise ValueError(f"{value} is not between {low:g} and {high:g}")
        return result

    return read


def whole(low: int, high: int = 2**53) -> Callable[[Any], int]:
    """A count; `16k` is 16,000 and `1.5m` one and a half million."""

    def read(value: Any) -> int:
        found = re.fullmatch(r"(-?\d{1,20}(?:\.\d{1,20})?)([km]?)", str(value).strip().lower())
        exact = Fraction(found[1]) * {"": 1, "k": 1000, "m": 1_000_000}[found[2]] if found else None
        if exact is None or exact.denominator != 1:
            raise ValueError(f"{value!r} is not a whole number")
        result = int(exact)
        if not low <= result <= high:
            raise ValueError(f"{value} is not between {low} and {high}")
        return result

    return read


def seconds(value: Any) -> float:
    found = re.fullmatch(r"([\d.]+(?:e-?\d+)?)\s*([a-z]*)", str(value).strip().lower())
    if not found or found[2] not in _TIME_UNITS:
        raise ValueError(f"{value!r} is not a time such as 30, 250ms, 15m or 1h")
    return number(0, 1e9)(found[1]) * _TIME_UNITS[found[2]]


def some_seconds(value: Any) -> float:
    """A time above 0."""
    if not (result := seconds(value)):
        raise ValueError("must be above 0")
    return result


def share(value: Any) -> float:
    """A fraction, as `0.1` or `10%`."""
    text = str(value).strip()
    return number(0, 100)(text[:-1]) / 100 if text.endswith("%") else number(0, 1)(text)


def dollars(value: Any) -> float:
    return number(1e-6, 1e6)(str(value).strip().removeprefix("$"))


def choice(*names: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if (name := str(value).strip().lower()) not in names:
            raise ValueError(f"{value!r} is not one of {', '.join(names)}")
        return name

    return read


def listed(reader: Reader) -> Callable[[Any], tuple[Any, ...]]:
    def read(value: Any) -> tuple[Any, ...]:
        parts = value if isinstance(value, list | tuple) else [value]
        items = [item for part in parts for item in (_ITEM.findall(part) if isinstance(part, str) else [part])]
        if not items:
            raise ValueError("the list is empty")
        return tuple(map(reader, items))

    return read


def text(value: Any) -> str:
    result = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not result.strip():
        raise ValueError("must not be empty")
    if not is_text(result):
        raise ValueError(f"{result!a} is not UTF-8 text")
    return result


def one_or_more_texts(value: Any) -> str | tuple[str, ...]:
    """A list of one is that text. Commas separate nothing, since a path may hold them."""
    texts = tuple(map(text, value if isinstance(value, list | tuple) else [value]))
    if not texts:
        raise ValueError("the list is empty")
    return texts[0] if len(texts) == 1 else texts


def weighted_path(item: str) -> tuple[str, Fraction]:
    """`PATH:3`, or a path alone, whose weight is 1. A path that exists is never cut."""
    found = re.fullmatch(r"(.+):(\d{1,9}(?:\.\d{1,9})?)", item, re.DOTALL | re.ASCII)
    if found is None or os.path.exists(os.path.expanduser(item)):
        return item, Fraction(1)
    return found[1], Fraction(found[2])


def is_text(value: str) -> bool:
    """Python gives the bytes of an argument that are not UTF-8 as surrogates, which no file of ours can hold."""
    return re.search(r"[\x00\ud800-\udfff]", value) is None


def switch(value: Any) -> bool:
    return choice("true", "1", "yes", "on", "false", "0", "no", "off")(value) in ("true", "1", "yes", "on")


def thinking(value: Any) -> str:
    return "on" if switch(str(value).lower().removeprefix("thinking_")) else "off"


def span(value: Any) -> tuple[float, float]:
    """Two fractions, as `LOW,HIGH`."""
    ends = listed(share)(value)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"{value!r} is not LOW,HIGH with 0 <= LOW <= HIGH <= 1")
    return ends[0], ends[1]


def json_object(value: Any) -> Json:
    try:
        result = orjson.loads(value if isinstance(value, str) else orjson.dumps(value))
    except (orjson.JSONDecodeError, TypeError) as error:
        raise ValueError(f"not valid JSON ({error})") from None
    if not isinstance(result, dict):
        raise ValueError("must be a JSON object")
    if _is_deeper(result, MAX_JSON_DEPTH):
        raise ValueError(f"is nested more than {MAX_JSON_DEPTH} levels deep")
    return result


def json_objects(value: Any) -> Json:
    """One object, or one for each use of a flag. Of two values for one key, the later stands."""
    is_repeated = isinstance(value, list) and value and all(isinstance(each, str) for each in value)
    return {key: item for each in (value if is_repeated else [value]) for key, item in json_object(each).items()}


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(item, levels - 1) for item in items)


def headers(value: Any) -> dict[str, str]:
    """HTTP headers from `Name: value` lines or a mapping. An error never repeats a value, which may be a key."""
    if isinstance(value, Mapping):
        lines = [f"{name}: {content}" for name, content in value.items()]
    else:
        lines = list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]
    result = {}
    for line in lines:
        name, colon, content = (part.strip() for part in line.partition(":"))
        if not colon or not _HEADER_NAME.fullmatch(name):
            raise ValueError("must look like 'Name: value'")
        if not (content.isascii() and content.isprintable()):
            raise ValueError(f"the value of {name} must be printable ASCII on one line")
        if name.lower() in ("content-length", "transfer-encoding", "x-request-id"):
            raise ValueError(f"{name} is set by loadgen")
        result[name] = content
    return result


def url(value: Any) -> str:
    """An error never repeats the URL, which may hold a key."""
    address = str(value).strip()
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise ValueError("is not an http or https URL: its host or port cannot be read") from None
    if "@" in parts.netloc or parts.query:
        raise ValueError("must hold no password or query; put a key in OPENAI_API_KEY or --header")
    clean = address.isascii() and address.isprintable() and " " not in address
    if parts.scheme not in ("http", "https") or not has_host or not clean:
        raise ValueError("is not an http or https URL, such as http://localhost:8000")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def base_url(value: Any) -> str:
    """Less its `/v1`. The whole URL of an API that has no `/v1` is kept, since only that shows where the API is."""
    return re.sub(r"/v1(/chat/completions|/completions|/messages|/responses)?$", "", url(value))


def endpoint_of(address: str) -> str | None:
    """The API whose route a URL ends in. With no `/v1`, `/chat/completions` only shows where any API is."""
    found = re.search(r"[^/](/v1)?/(chat/completions|completions|messages|responses)/?$", address)
    if found is None or (found[2] == "chat/completions" and not found[1]):
        return None
    return found[2].removesuffix("/completions")


def base_urls(value: Any) -> str:
    """One or several, joined by commas."""
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError("the list is empty")
    return ",".join(dict.fromkeys(base_url(each) for item in items for each in split_urls(str(item))))


def query(value: Any) -> str:
    """An error never repeats it, since it may hold a key."""
    result = str(value).strip().removeprefix("?")
    if not re.fullmatch(r'[!"$-~]+', result):
        raise ValueError("must look like name=value&name=value, with spaces and other characters percent-encoded")
    return result


def without_query(value: Any) -> tuple[list[str], str | None]:
    """One URL or several, and the query string that they all have."""
    items = value if isinstance(value, list | tuple) else [value]
    parts = [each.strip().partition("#")[0].partition("?") for item in items for each in split_urls(str(item))]
    queries = {found for _, _, found in parts}
    if len(queries) > 1:
        raise ValueError("give every URL the same query string, or none")
    found = max(queries, default="")
    return [address for address, _, _ in parts], query(found) if found else None


def split_urls(joined: str) -> list[str]:
    return re.split(r",\s*(?=https?://)", joined)


def server_root(base: str) -> str:
    """Of a `base_url`: what stands before `/health` and `/metrics`."""
    return re.sub(r"(?<!/)/((chat/)?completions|messages|responses)$", "", base)


def api_root(base: str) -> str:
    """Of a `base_url`: what stands before `/models` and `/chat/completions`."""
    root = server_root(base)
    return f"{base}/v1" if root == base else root


def objectives(value: Any) -> tuple[Objective, ...]:
    def read(item: Any) -> Objective:
        if not (found := _SLO.fullmatch(str(item).lower())):
            choices = "ttft, itl, e2el or gap; mean, p50, p75, p90, p95 or p99; or gap.max"
            raise ValueError(f"{item!r} is not like ttft.p90<5s ({choices})")
        return Objective(found[1], found[2], some_seconds(found[3]))

    parts = value if isinstance(value, list | tuple) else [value]
    return listed(read)([str(part).replace(" ", "") for part in parts])
