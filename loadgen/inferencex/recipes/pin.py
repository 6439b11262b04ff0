"""Pinning: an engine's settings for a golden point, a pinned command line, or a pinned recipe."""

import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.base.yamlfile import Document, Map
from loadgen.golden.curves import Curve
from loadgen.golden.verify import Point
from loadgen.inferencex.recipes import speculation as spec
from loadgen.inferencex.recipes.choose import method_of, read_role
from loadgen.inferencex.recipes.launch import UNKNOWN, Launch, Role, Setting, flags, with_flags
from loadgen.inferencex.recipes.speculation import CONFIG, Speculation, pin_changes, read_speculation
from loadgen.inferencex.recipes.srt import ZIP, Variant, role_paths
from loadgen.inferencex.recipes.workload import IS_AGENTIC, stated_agentic

FLAGS_VARIABLE = "SPEC_FLAGS"
Edits = dict[tuple[Any, ...], Any]
"""New values, by their path of keys in a recipe. None removes one."""


class PinnedCommand(NamedTuple):
    """An engine's command line and environment, with the pin put in or taken out."""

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
    engine: str,
    words: Sequence[str],
    curve: Curve | None,
    point: Point | None,
    evaluation: bool,
    draft: str | None = None,
) -> PinnedCommand:
    """What a command states of its speculation must agree with the point. What it leaves out is the curve's."""
    if engine == "vllm":
        words = [re.sub(r"^-sc(?=$|[=.])", f"--{CONFIG}", word) for word in words]
    role = Role("agg", engine, {name: Setting(value) for name, value, _ in flags(words)}, {})
    try:
        added: dict[str, Any] = {}
        if curve is not None and point is not None:
            added = _missing_args(role, curve, point.k, draft)
            kept = {name: each for name, each in role.args.items() if name.partition(".")[0] not in added}
            role.args = kept | {name: Setting(value) for name, value in added.items() if value is not None}
            _check_command(role, curve, point.k, evaluation)
        changes = pin_changes(role, None if evaluation or point is None else point.length)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the command: {error}") from None
    config: Json = {}
    if engine == "trtllm" and added:
        config["speculative_config"] = spec.json_setting(role, CONFIG)
        del added[CONFIG]
    return PinnedCommand(with_flags(words, added | changes.args), changes.env, config)


def _missing_args(role: Role, curve: Curve, k: int, draft: str | None) -> dict[str, Any]:
    """The flags that the command lacks. The draft model is `draft`, else the command's, else the curve's."""
    speculation = read_speculation(role)
    stated = speculation.draft_model if speculation else spec.stated_draft(role)
    if not draft and not stated:
        draft = curve.draft_model
    draft_name, *aliases = spec.DRAFT_SETTINGS[str(role.engine)]
    args: dict[str, Any] = {}
    if speculation is not None:
        if draft:
            args = spec.draft_args(role, draft)
        if role.engine == "sglang" and speculation.method in ("eagle", "eagle3", "nextn"):
            args[spec.SGLANG_TOPK] = 1  # it has no default once the steps are given
    elif curve.select or role.engine != "trtllm":
        args = spec.speculation_args(str(role.engine), curve, k, draft)
    own = role.args.keys() - {CONFIG, "method", "speculative-algorithm", draft_name}
    missing = {name: value for name, value in args.items() if name not in own}
    return missing | dict.fromkeys(aliases) if draft else missing


def _method(speculation: Speculation, curve: Curve) -> str:
    """The method, by the name that this curve uses."""
    if speculation.method == curve.select.get("method"):
        return speculation.method
    return method_of(speculation, curve.select.get("model_prefixes", [""])[0])


def _lacks_draft(speculation: Speculation, curve: Curve) -> bool:
    separate = _method(speculation, curve) in spec.SEPARATE_DRAFT or curve.draft_model is not None
    return separate and not speculation.draft_model


def _check_command(role: Role, curve: Curve, k: int, evaluation: bool) -> None:
    if (speculation := read_speculation(role)) is None:
        return
    method = _method(speculation, curve)
    if speculation.k != k or method not in (curve.select.get("method", method), UNKNOWN):
        wanted = f"{curve.select.get('method', 'the curve')} with K={k}"
        raise ValueError(f"it drafts by {method} with K={speculation.k}, but the pin is for {wanted}")
    if obstacle := spec.obstacle(role, speculation, pinned=not evaluation):
        raise InputError(f"{curve.name}: {obstacle.cause}")
    if _lacks_draft(speculation, curve):
        raise InputError(f"{method} needs a draft model, and {curve.name} names none; give it with --draft-model")


def check_recipe(launch: Launch, curve: Curve) -> None:
    """Refuses a launch that would not run with the curve's pin."""
    for role in launch.roles:
        if (speculation := read_role(launch, role)[0]) is None:
            continue
        if obstacle := spec.obstacle(role, speculation):
            raise InputError(f"{launch.place}: line {obstacle.line}: {obstacle.cause}")
        if _lacks_draft(speculation, curve):
            setting = spec.DRAFT_SETTINGS[str(role.engine)][0]
            cause = f"{_method(speculation, curve)} needs a draft model; set {setting} to {curve.draft_model or 'one'}"
            raise InputError(f"{launch.place}: line {speculation.line}: {cause}")


def recipe_edits(variant: Variant, launch: Launch, point: Point | None) -> Edits:
    """Every role that drafts gets the pin. Any other pin goes, and any in the top-level environment."""
    config, edits = variant.config, Edits()
    if point and not stated_agentic(config, launch.client_env):  # the copy will not have the path that told it
        edits["benchmark", "env", IS_AGENTIC] = "1"
    for role, at in zip(launch.roles, role_paths(config).values(), strict=True):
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
