"""Whether a recipe runs AgentX. A fragment names no client, so its path and its name have to tell."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from loadgen.base.yamlfile import Map, fold
from loadgen.inferencex.recipes.launch import Setting

IS_AGENTIC = "IS_AGENTIC"
UNTOLD = (
    "cannot tell whether it runs AgentX or fixed lengths; put it in a folder named agentx or 8k1k, "
    f"or set {IS_AGENTIC} to 1 or 0 in benchmark.env"
)
NEAREST_FOLDERS = 3  # one further up is more likely named for a checkout than for a workload
_AGENTIC_CLIENT = re.compile(r"srt_agentic\.sh|agentic_srt\.sh|infx\.bench agentic|loadgen (sidecar|profile)")
_FIXED_CLIENT = re.compile(r"fixed[-_]seq|bench(mark)?_serving|bench serve")
_AGENTIC_NAME = re.compile(r"(?<![a-z\d])agent(x|ic)(?![a-z])")
_FIXED_NAME = re.compile(r"(?<![a-z\d])(\d+k\d+k?|fixed-seq(-len|uence)?)(?![a-z\d])")


def is_fragment(config: Map) -> bool:
    """InferenceX's launcher adds the client, the model and the image to such a recipe."""
    return config.find("benchmark", "command") is None and config.find("benchmark", "type") is None


def stated_agentic(config: Map, env: dict[str, Setting]) -> bool | None:
    """What the client's own settings say, if they say it."""
    command = str(config.find("benchmark", "command"))
    if _AGENTIC_CLIENT.search(command):
        return True
    if _FIXED_CLIENT.search(command) or fold(config.find("benchmark", "type") or "custom") not in ("custom", "manual"):
        return False
    if IS_AGENTIC in env:
        return env[IS_AGENTIC].on
    return False if env.keys() & {"ISL", "OSL"} else None


def is_agentic(file: str, config: Map, env: dict[str, Setting]) -> bool | None:
    """The surest kind of sign that the recipe has decides. None if it has none, or if that kind points both ways."""
    if (stated := stated_agentic(config, env)) is not None:
        return stated
    path = Path(os.path.abspath(file))
    folders = [fold(folder.name) for folder in path.parents[:NEAREST_FOLDERS]]
    nearest = [name for name in folders if _AGENTIC_NAME.fullmatch(name) or _FIXED_NAME.fullmatch(name)][:1]
    signs = _signs([path.stem, *nearest]) or _signs([str(config.find("name"))])
    if not signs and any(name.startswith("AIPERF_") for name in env):
        return True
    return signs.pop() if len(signs) == 1 else None


def _signs(names: Iterable[str]) -> set[bool]:
    text = " ".join(map(fold, names))
    return {agentic for agentic, pattern in ((True, _AGENTIC_NAME), (False, _FIXED_NAME)) if pattern.search(text)}
