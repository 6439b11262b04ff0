"""What a recipe says of the run that measures it: its GPUs, its concurrency and its thinking mode."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.inferencex.recipes.launch import Launch, Setting
from loadgen.inferencex.recipes.speculation import json_setting
from loadgen.inferencex.recipes.srt import Variant, launch_of, read_recipe
from loadgen.plan import values as v
from loadgen.plan.declare import read_option
from loadgen.plan.options import MAX_LANES

TEMPLATE_KWARGS = "default-chat-template-kwargs"
THINKING_KEYS = ("thinking", "enable_thinking", "thinking_mode")
THINKING_SETTINGS = ("SGLANG_DEFAULT_THINKING", "SGLANG_ENABLE_THINKING", "dyn-default-thinking-mode")
DEFAULT_GPUS_PER_NODE = 4  # srt-slurm's


def thinking_of(launch: Launch, given: str | None) -> str | None:
    """The mode that the recipe states, else the given one. The two must not contradict each other."""
    for name, setting in _thinking_settings(launch):
        word = str(setting.value).strip().lower()
        try:
            mode = v.thinking({"enabled": "on", "disabled": "off"}.get(word, word))
        except ValueError:  # such as `adaptive`, which is neither
            continue
        if given not in (None, mode):
            place = f"{launch.place}: line {setting.line}"
            raise InputError(f"{place}: {name} turns thinking {mode}, which contradicts --thinking {given}")
        return mode
    return given


def _thinking_settings(launch: Launch) -> Iterator[tuple[str, Setting]]:
    """The client's come first, since a request overrides the server's default."""
    if mode := launch.client_env.get("THINKING_MODE"):
        yield "THINKING_MODE", mode
    if inputs := launch.client_env.get("AIPERF_EXTRA_INPUTS"):
        for key, _, value in (pair.partition(":") for pair in str(inputs.value).split()):
            if key in THINKING_KEYS:
                yield "AIPERF_EXTRA_INPUTS", inputs._replace(value=value)
    for role in filter(None, [launch.generator, *launch.roles]):
        settings = role.args | role.env
        yield from ((name, settings[name]) for name in THINKING_SETTINGS if name in settings)
        try:
            kwargs = json_setting(role, TEMPLATE_KWARGS)
        except ValueError:
            continue
        line = next((each.line for name, each in role.args.items() if name.startswith(TEMPLATE_KWARGS)), 0)
        yield from ((TEMPLATE_KWARGS, Setting(kwargs[key], line)) for key in THINKING_KEYS if key in kwargs)


def concurrencies_of(file: str, variant: Variant) -> tuple[int, ...] | None:
    read = v.listed(v.whole(1, MAX_LANES))
    for path in ("benchmark", "env", "CONC_LIST"), ("benchmark", "env", "CONC"), ("benchmark", "concurrencies"):
        if (value := variant.config.find(*path)) not in (None, ""):
            items = re.sub(r"(?<=\d)x(?=\d)", ",", value) if isinstance(value, str) else value  # srt-slurm's 4x8x16
            return tuple(read_option(f"{file}: line {variant.config.line(*path)}: {path[-1]}", read, items))
    return None


def gpus_of(file: str, variant: Variant) -> int | None:
    """Those of all the workers, as srt-slurm allots them."""
    config = variant.config

    def count(*path: str) -> int | None:
        value, place = config.find(*path), f"{file}: line {config.line(*path)}: {path[-1]}"
        return None if value is None else int(read_option(place, v.whole(0), value))

    per_node = count("resources", "gpus_per_node") or DEFAULT_GPUS_PER_NODE
    total, per_prefill = 0, per_node
    for role in ("prefill", "decode", "agg"):
        if config.find("roles") is not None:
            workers, each = count("roles", role, "workers"), count("roles", role, "gpus")
            shares_nodes = config.find("roles", role, "nodes") in (0, "colocate")
            nodes = 0 if shares_nodes else count("roles", role, "nodes")
        else:
            names = f"{role}_workers", f"gpus_per_{role}", f"{role}_nodes"
            workers, each, nodes = (count("resources", name) for name in names)
        if not workers:
            continue
        if each is None and nodes:
            each = nodes * per_node // workers
        elif each is None:
            each = per_prefill if nodes == 0 else per_node
        if role == "prefill":
            per_prefill = each
        total += workers * each
    return total or None


def recipe_options(options: Json, say: Callable[[str], None]) -> Json:
    """The options that `recipe` adds to these. `conc` is a tuple. One in which its variants differ is left out."""
    document, variants = read_recipe(read_option("--recipe", v.text, options["recipe"]))
    file = document.refuse_repeats().name
    given = None if options.get("thinking") is None else read_option("--thinking", v.thinking, options["thinking"])
    stated: dict[str, set[Any]] = {"thinking": {thinking_of(launch_of(file, each), given) for each in variants}}
    if options.get("gpus") is None:
        stated["gpus"] = {gpus_of(file, each) for each in variants}
    if options.get("conc") is None and options.get("rate") is None:  # with a rate it is only a cap
        stated["conc"] = {concurrencies_of(file, each) for each in variants}
    if options.get("gpu_price") is not None and "gpus" in stated:
        if len(stated["gpus"]) > 1:
            raise InputError(f"--gpu-price needs --gpus, or one variant of {file}, whose variants differ in their GPUs")
        if stated["gpus"] == {None}:
            raise InputError(f"--gpu-price needs --gpus, since {file} does not state its GPUs")
    if differing := [f"--{name}" for name, found in stated.items() if len(found) > 1]:
        say(f"warning: {file} gives no {' or '.join(differing)}, since its variants differ; name one as FILE:VARIANT")
    return {name: found.pop() for name, found in stated.items() if len(found) == 1 and None not in found}
