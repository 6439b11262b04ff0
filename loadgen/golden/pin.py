"""Pinning: an engine's settings for a golden point, a pinned command line, or a pinned recipe."""

import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from loadgen.errors import InputError
from loadgen.golden.choose import method_of, read_role
from loadgen.golden.curves import Curve
from loadgen.golden.launch import UNKNOWN, Launch, Role, Setting, flags, with_flags
from loadgen.golden.recipes import ZIP, Variant, places
from loadgen.golden.speculation import CONFIG, pin_changes, read_speculation, speculation_args
from loadgen.golden.verify import Point
from loadgen.golden.yamlfile import Document, Map
from loadgen.model import Json

FLAGS_VARIABLE = "SPEC_FLAGS"
Edits = dict[tuple[Any, ...], Any]


class Pinned(NamedTuple):
    words: list[str]
    env: dict[str, str | None]  # None unsets
    config: Json  # what TensorRT-LLM takes from its YAML file, not from flags

    def shell(self) -> str:
        """For `eval` in any POSIX shell. No flag holds a space, so the variable is used unquoted."""
        if odd := [word for word in self.words if re.search(r"[\s*?\[]", word)]:
            raise InputError(f"{odd[0]!r} cannot stand unquoted in a shell; use --json, or give the command after --")
        lines = [f"unset {name};" if x is None else f"export {name}={shlex.quote(x)};" for name, x in self.env.items()]
        return "\n".join([*lines, f"{FLAGS_VARIABLE}={shlex.quote(' '.join(self.words))}"])


def pin_command(
    engine: str, words: Sequence[str], curve: Curve | None, point: Point | None, evaluation: bool
) -> Pinned:
    """A command that states its own speculation must agree with the point. One that does not gets the curve's."""
    role = Role("agg", engine, {name: Setting(value) for name, value, _ in flags(words)}, {})
    try:
        speculation = read_speculation(role)
        added: dict[str, Any] = {}
        if curve is not None and point is not None and speculation is None:
            added = speculation_args(engine, curve, point.k) if curve.select or engine != "trtllm" else {}
            role.args |= {name: Setting(value) for name, value in added.items() if value is not None}
        elif curve is not None and point is not None and speculation is not None:
            method = method_of(speculation, curve.select.get("model_prefixes", [""])[0])
            if speculation.k != point.k or method not in (curve.select.get("method", method), UNKNOWN):
                wanted = f"{curve.select.get('method', 'the curve')} with K={point.k}"
                raise ValueError(f"it drafts by {method} with K={speculation.k}, but the pin is for {wanted}")
        changes = pin_changes(role, None if evaluation or point is None else point.length)
    except ValueError as error:
        raise error if isinstance(error, InputError) else InputError(f"the command: {error}") from None
    config = {"speculative_config": added.pop(CONFIG)} if engine == "trtllm" and added else {}
    return Pinned(with_flags(words, added | changes.args), changes.env, config)


def recipe_edits(variant: Variant, launch: Launch, point: Point | None) -> Edits:
    """Every role that drafts gets the pin. Any other pin goes, and any in the top-level environment."""
    config, edits = variant.config, Edits()
    for role, at in zip(launch.roles, places(config)[1].values(), strict=True):
        drafts = read_role(launch, role)[0] is not None
        changes = pin_changes(role, point.length if point and drafts else None)
        for name, text in changes.env.items():
            edits |= {("environment", name): None, (*at.env, name): text}
        for name, value in changes.args.items():
            path = role.args[name].path if name in role.args else (*at.args, name)
            if path == at.extra:
                value = with_flags(edits.get(path, list(map(str, config.find(*path)))), {name: value})
            edits[path] = value
    return {path: value for path, value in edits.items() if config.find(*path) != value}


def _edited(config: Map, edits: Edits, keep_nulls: bool) -> Map:
    def put(parent: Any, path: tuple[Any, ...], value: Any) -> Map:
        result = Map(parent) if isinstance(parent, Map) else Map()
        key = result.key(path[0])
        if len(path) > 1:
            result[key] = put(result.get(key), path[1:], value)
        elif value is None and not keep_nulls:
            result.pop(key, None)
        else:
            result[key] = value
        return result

    for path, value in edits.items():
        config = put(config, path, value)
    return config


def pinned_recipe(document: Document, edits: list[tuple[Variant, Edits]]) -> Map:
    """One variant becomes a plain recipe. Several keep their file's form and selectors."""
    if len(edits) == 1:
        return _edited(edits[0][0].config, edits[0][1], keep_nulls=False)
    root = document.root
    result = Map({key: value for key, value in root.items() if "override_" not in str(key).lower()})
    for group in dict.fromkeys(variant.group for variant, _ in edits):
        members = [(variant, own) for variant, own in edits if variant.group == group]
        merged = members[0][1]
        if group.lower().startswith(ZIP):
            paths = dict.fromkeys(path for _, own in members for path in own)
            merged = {path: [own.get(path, variant.config.find(*path)) for variant, own in members] for path in paths}
        result[group] = _edited(root[group] or Map(), merged, keep_nulls=True)
    return result
