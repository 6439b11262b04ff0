"""srt-slurm recipes of both schemas: their variants, and the launch that each describes."""

import fnmatch
import re
from pathlib import Path
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.yamlfile import Document, Map, fold, read_yaml
from loadgen.inferencex.recipes.launch import Launch, Role, Setting, engine_named, flags
from loadgen.inferencex.recipes.workload import is_agentic, is_fragment

MAX_VARIANTS = 2000
OVERRIDE, ZIP = "override_", "zip_override_"
_EVALUATIONS = ("lm-eval", "gsm8k", "gpqa", "mmlu")
_RAW_COMPLETIONS = re.compile(r"/v1/completions|--endpoint(-type)?[ =]completions")


class Variant(NamedTuple):
    """A recipe's base with one override applied."""

    selector: str | None  # None for a file with no variants
    config: Map
    group: Any = None  # its key in the file


def split_selector(argument: str) -> tuple[Path, str | None]:
    name, colon, selector = argument.rpartition(":")
    return (Path(name), selector) if colon and not Path(argument).exists() else (Path(argument), None)


def read_recipe(argument: str) -> tuple[Document, list[Variant]]:
    path, selector = split_selector(argument)
    document = read_yaml(path)
    return document, select_variants(document, selector)


def select_variants(document: Document, selector: str | None) -> list[Variant]:
    root, name = document.root, document.name
    if root.find("base") is None:
        if selector:
            raise InputError(f"{name}: has no variants, so there is no {selector!r}")
        return [Variant(None, root)]
    if not isinstance(root.find("base"), Map):
        raise InputError(f"{name}: line {root.line('base')}: 'base' must be a mapping")
    base = _merged(Map({"schema": root.find("schema")} if root.find("schema") else {}), root.child("base"))
    groups = [key for prefix in (OVERRIDE, ZIP) for key in sorted(root, key=str) if str(key).lower().startswith(prefix)]
    variants: list[Variant] = []
    for key in groups:
        variants += _expand(document, base, key)
        if len(variants) > MAX_VARIANTS:
            raise InputError(f"{name}: line {root.lines[key]}: over the limit of {MAX_VARIANTS} variants")
    wanted = (selector or "*").lower()
    if wanted == "base" or not (variants or selector):
        return [Variant("base", base, root.key("base"))]
    chosen = [v for v in variants if str(v.selector).lower() == wanted or fnmatch.fnmatchcase(v.group.lower(), wanted)]
    if not chosen:
        choices = ", ".join(["base", *(str(variant.selector) for variant in variants)])
        raise InputError(f"{name}: has no variant {selector!r}; the choices are: {choices}")
    return chosen


def _expand(document: Document, base: Map, key: str) -> list[Variant]:
    override, place = document.root[key] or Map(), f"{document.name}: line {document.root.lines[key]}: {key}"
    if not isinstance(override, Map):
        raise InputError(f"{place} must be a mapping")
    zipped = key.lower().startswith(ZIP)
    sizes = _axis_sizes(override) if zipped else {1}
    if not sizes or 0 in sizes or len(sizes - {1}) > 1 or max(sizes) > MAX_VARIANTS:
        raise InputError(f"{place} needs lists of one length, up to {MAX_VARIANTS}; its lengths are {sorted(sizes)}")
    is_named = isinstance(override.find("name"), list) if zipped else bool(override.find("name"))
    variants = []
    for index in range(max(sizes)):
        if zipped:
            own, selector, label = _item(override, index), f"{key}[{index}]", f"{key[len(ZIP) :]}_{index}"
        else:
            own, selector, label = override, key, key[len(OVERRIDE) :]
        config = _merged(base, own)
        if not is_named:
            config[config.key("name")] = f"{base.find('name')}_{label}"
        variants.append(Variant(selector, config, key))
    return variants


def _axis_sizes(value: Any) -> set[int]:
    if isinstance(value, Map):
        return set().union(*map(_axis_sizes, value.values()))
    return {len(value)} if isinstance(value, list) else set()


def _item(value: Any, index: int) -> Any:
    """The override with each of its lists replaced by the item at `index`."""
    if isinstance(value, list):
        return value[index % len(value)]
    if not isinstance(value, Map):
        return value
    result = Map(value)
    result.update({key: _item(each, index) for key, each in value.items()})
    return result


def _merged(base: Map, override: Map) -> Map:
    result = Map(base)
    for key, value in override.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Map):
            below = result.get(key)
            result.put(key, _merged(below if isinstance(below, Map) else Map(), value), override.lines[key])
        else:
            result.put(key, value, override.lines[key])
    return result


class RolePaths(NamedTuple):
    """One role's engine, and where a recipe keeps its settings."""

    engine: str | None
    args: tuple[str, ...]
    env: tuple[str, ...]
    extra: tuple[str, ...] | None = None


def role_paths(config: Map) -> dict[str, RolePaths]:
    """Each role that the recipe has."""
    if config.find("roles") is not None:
        roles = [str(name) for name in config.child("roles") if config.find("roles", name, "workers") != 0]
        return {name.lower(): _role_paths(config, name) for name in roles}
    engine = engine_named(config.find("backend", "type") or " ".join(map(str, config.child("backend"))))
    found = {}
    for name, short in ("prefill", "prefill"), ("decode", "decode"), ("aggregated", "agg"):
        at = RolePaths(engine, ("backend", f"{engine}_config", name), ("backend", f"{name}_environment"))
        if (config.child(*at.args) or config.child(*at.env)) and config.find("resources", f"{short}_workers") != 0:
            found[name] = at
    return found


def _role_paths(config: Map, role: str) -> RolePaths:
    """A role may name an engine of its own, as when one engine prefills for another."""
    at = ("engine",) if config.find("roles", role, "engine") is None else ("roles", role, "engine")
    engine = engine_named(config.find(*at, "type") or config.find(*at))
    return RolePaths(engine, *(("roles", role, key) for key in ("args", "env", "extra_args")))


def _settings(config: Map, *path: str) -> dict[str, Setting]:
    found = config.child(*path)
    return {
        str(key): Setting(value, found.lines[key], (*path, key)) for key, value in found.items() if value is not None
    }


def launch_of(file: str, variant: Variant) -> Launch:
    config = variant.config
    if config.find("backend") is None and config.find("roles") is None:
        raise InputError(f"{file}: line 1: not a recipe: it has neither 'backend' nor 'roles'")
    if config.find("schema") not in (None, 1, 2, "1", "2"):
        raise InputError(f"{file}: line {config.line('schema') or 1}: schema {config.find('schema')!r} is not 1 or 2")
    everywhere = _settings(config, "environment")
    roles = []
    for name, (engine, args_at, env_at, extra_at) in role_paths(config).items():
        args = {fold(key): setting for key, setting in _settings(config, *args_at).items()}
        if extra_at and isinstance(extra := config.find(*extra_at), list):
            args |= {
                flag: Setting(value, config.line(*extra_at), extra_at)
                for flag, value, _ in flags(list(map(str, extra)))
            }
        roles.append(Role(name, engine, args, _settings(config, *env_at) | everywhere))
    client_env = everywhere | _settings(config, "benchmark", "env")
    command = Setting(str(config.find("benchmark", "command")), config.line("benchmark", "command"))
    agentic = is_agentic(file, config, client_env)
    evaluation = client_env.get("EVAL_ONLY", Setting(None)).on or fold(config.find("benchmark", "type")) in _EVALUATIONS
    image = Setting(config.find("model", "container"), config.line("model", "container"))
    model = f"{config.find('model', 'path')} {client_env.get('MODEL', Setting('')).value}"
    untemplated = None if evaluation else _untemplated(config, client_env, command, agentic)
    fragment = is_fragment(config)
    return Launch(file, variant.selector, roles, agentic, evaluation, untemplated, image, model, client_env, fragment)


def _untemplated(config: Map, env: dict[str, Setting], command: Setting, agentic: bool | None) -> Setting | None:
    """What shows that the client applies no chat template, if anything does."""
    if re.search(r"--(use|apply)-chat-template", command.value):
        return None
    if _RAW_COMPLETIONS.search(command.value) and "loadgen" not in command.value:
        return command._replace(value="the client uses the completions endpoint")
    if agentic:
        return None
    if (stated := config.find("benchmark", "use_chat_template")) is not None:
        if Setting(stated).on:
            return None
        return Setting("use_chat_template is off", config.line("benchmark", "use_chat_template"))
    switch = env.get("USE_CHAT_TEMPLATE", Setting(None, config.line("benchmark")))
    fixed = "USE_CHAT_TEMPLATE" in env or "ISL" in env or "fixed_sequence" in command.value
    return switch._replace(value="USE_CHAT_TEMPLATE is not 'true'") if fixed and not switch.on else None
