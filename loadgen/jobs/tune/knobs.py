"""The knobs of a server's command, and the candidates that their values make."""

import itertools
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.plan import values as v
from loadgen.plan.command import ServerCommand, hide
from loadgen.plan.options import Plan

MOST_CANDIDATES = 2000
_NAME = re.compile(r"[A-Za-z_][\w-]*")
_PLACE = re.compile(r"(?<!\$)\{([A-Za-z_][\w-]*)\}")


class KnobValue(NamedTuple):
    """One value of a knob. It is either text for the knob's place in the command, or whole words and variables."""

    text: str
    words: tuple[str, ...] | None = None
    env: dict[str, str | None] = {}  # noqa: RUF012  # None drops a variable of the command.


Knobs = dict[str, tuple[KnobValue, ...]]


class Candidate(NamedTuple):
    """One value of each knob, at one concurrency."""

    name: str
    knobs: dict[str, str]  # each value as text, with keys hidden
    plan: Plan


def read_knobs(value: Any) -> Knobs:
    """From `NAME=A,B` texts, or from a mapping of names to lists."""
    if isinstance(value, Mapping):
        named = [(str(name), x.split(",") if isinstance(x, str) else x) for name, x in value.items()]
    else:
        texts = (v.text(each).partition("=") for each in (value if isinstance(value, list | tuple) else [value]))
        named = [(name.strip(), listed.split(",") if equals else None) for name, equals, listed in texts]
    knobs: Knobs = {}
    for name, items in named:
        if not _NAME.fullmatch(name) or not isinstance(items, list | tuple) or not items:
            raise ValueError("each knob needs a name and its values, as in chunk=8192,2048")
        if name in knobs or name == "port":
            raise ValueError(f"{name} is {'set by loadgen' if name == 'port' else 'given twice'}")
        knobs[name] = tuple(_read_value(name, item) for item in items)
        if len({each.text for each in knobs[name]}) < len(items):
            raise ValueError(f"{name} lists a value twice")
    return knobs


def _read_value(name: str, item: Any) -> KnobValue:
    if not isinstance(item, list | tuple | Mapping):
        return KnobValue(_text(name, item))
    parts = item if isinstance(item, Mapping) else {"flags": item}
    flags, env = parts.get("flags") or (), parts.get("env") or {}
    if parts.keys() - {"flags", "env"} or not isinstance(flags, list | tuple) or not isinstance(env, Mapping):
        raise ValueError(f"a value of {name} must be text, a list of words, or have `flags` (a list) and `env`")
    if not all(re.fullmatch(r"[A-Za-z_]\w*", str(each)) for each in env):
        raise ValueError(f"a value of {name} has a variable whose name is not letters, digits and _")
    words = tuple(_text(name, word) for word in flags)
    variables = {str(key): None if x is None else _text(name, x) for key, x in env.items()}
    shown = [f"unset {key}" if x is None else f"{key}={shlex.quote(x)}" for key, x in variables.items()]
    return KnobValue(" ".join([*shown, *map(shlex.quote, words)]), words, variables)


def _text(name: str, item: Any) -> str:
    if isinstance(item, list | tuple | Mapping):
        raise ValueError(f"a word of {name} must be text; put JSON in quotes")
    text = "" if item is None else str(item).lower() if isinstance(item, bool) else str(item)
    return v.text(text) if text.strip() else text


def candidates_of(plan: Plan, knobs: Knobs, concs: tuple[int, ...]) -> list[Candidate]:
    """The baseline comes first: the first value of each knob, at the lowest concurrency."""
    assert plan.serve is not None
    template = ServerCommand.parse(plan.serve)
    places = {name for text in (*template.words, *template.env.values()) for name in _PLACE.findall(text)}
    if unknown := sorted(places - {"port", *knobs}):
        raise InputError(f"--serve has {{{unknown[0]}}}, but no --knob {unknown[0]}")
    for name, values in knobs.items():
        if name not in places and any(each.words is None for each in values):
            raise InputError(f"--knob {name}: --serve has no {{{name}}}")
        if name in places and any(each.words for each in values) and f"{{{name}}}" not in template.words:
            raise InputError(f"--knob {name}: its values are whole words, so {{{name}}} must be a word of its own")
    if (count := math.prod(map(len, knobs.values())) * len(concs)) > MOST_CANDIDATES:
        raise InputError(f"--knob: the values make {count:,} candidates, over the limit of {MOST_CANDIDATES:,}")
    candidates: list[Candidate] = []
    for values, conc in itertools.product(itertools.product(*knobs.values()), sorted(concs)):
        chosen = dict(zip(knobs, values, strict=True))
        own = replace(plan, serve=str(_filled(template, chosen, places)), conc=conc)
        secrets = own.secrets()
        texts = {name: hide(value.text, secrets) for name, value in chosen.items()}
        candidates.append(Candidate(f"c{len(candidates) + 1}", texts, own))
    return candidates


def _filled(template: ServerCommand, chosen: dict[str, KnobValue], places: set[str]) -> ServerCommand:
    """A value goes into a word after the command was split, so it can never become a second word or a variable."""

    def filled(text: str) -> str:
        return _PLACE.sub(lambda found: chosen[found[1]].text if found[1] in chosen else found[0], text)

    words: list[str] = []
    for word in template.words:
        value = chosen.get(word[1:-1]) if _PLACE.fullmatch(word) else None
        words += [filled(word)] if value is None else filter(None, [value.text] if value.words is None else value.words)
    words += [word for name, value in chosen.items() if name not in places for word in value.words or ()]
    env: dict[str, str | None] = {name: filled(text) for name, text in template.env.items()}
    for value in chosen.values():
        env |= value.env
    return ServerCommand(tuple(words), {name: text for name, text in env.items() if text is not None})
