"""A call's token counts, under whichever names a provider, a gateway or a tracing library gives them."""

import re
from functools import lru_cache
from typing import Literal

from loadgen.base.model import Json, LoggedCounts
from loadgen.workload.parsing.log_records import flattened, tokens

Kind = Literal["input", "output", "total", "reasoning", "cached", "written"]
NO_COUNTS = LoggedCounts(None, None, None)
_FILLER_WORDS = {"token", "tokens", "count", "usage"}
_WHOLE_NAMES: dict[str, Kind] = {
    **dict.fromkeys(("input", "prompt"), "input"),
    **dict.fromkeys(("output", "completion", "candidates"), "output"),
    "total": "total",
}
_WORDS = re.compile(
    r"tokens?|count|usage|input|prompt|output|completion|candidates|total|cached?|read|hits?|creation|write|details?"
    r"|content|reasoning|thoughts|thinking|extra|[a-z0-9]"
)


class UsageReader:
    """Reads one log's counts. Logs differ in whether the input includes the cache, and the output the reasoning."""

    def __init__(self) -> None:
        self._cache_apart: set[tuple[str, frozenset[str]]] = set()  # a model and names that have shown it

    def read(self, usage: Json, place: str, model: str = "") -> LoggedCounts:
        flat = flattened(usage)
        found: dict[Kind, int] = {}
        for name, value in flat.items():
            if (kind := _kind_of(name)) and value not in (None, "") and not isinstance(value, bool | list):
                found[kind] = max(found.get(kind, 0), tokens(flat, name, place))
        prompt, output, reasoning = found.get("input", 0), found.get("output", 0), found.get("reasoning", 0)
        cached, written = found.get("cached", 0), found.get("written", 0)
        spare = found.get("total", 0) - prompt - output
        writer = model, frozenset(name for name in flat if _kind_of(name) in ("input", "output", "total"))
        if prompt < cached:
            self._cache_apart.add(writer)
        if writer in self._cache_apart or spare in (cached + written, cached + written + reasoning):
            left_out = cached + written
        else:  # LiteLLM once counted what was read from the cache, but not what was written to it
            left_out = written if prompt < cached + written else 0
        if prompt and output and spare > left_out:
            output += spare - left_out
        elif reasoning > output:
            output += reasoning
        prompt = tokens({"input": prompt + left_out}, "input", place) if "input" in found else 0
        return LoggedCounts(prompt or None, found.get("cached"), tokens({"output": output}, "output", place) or None)


@lru_cache(maxsize=1024)
def _kind_of(name: str) -> Kind | None:
    """By the words of a name, such as `input_tokens.cached` or `cachereadinputtokens`. An unknown word voids it."""
    words = set(_WORDS.findall(name)) - _FILLER_WORDS
    if any(len(word) == 1 for word in words):
        return None
    if words & {"cache", "cached"}:
        return "written" if words & {"creation", "write"} else "cached"
    if words & {"reasoning", "thoughts", "thinking"}:
        return "reasoning"
    return _WHOLE_NAMES.get(words.pop()) if len(words) == 1 else None
