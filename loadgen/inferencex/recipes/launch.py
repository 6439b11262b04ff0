"""How engines are launched, whether a recipe, a shell script or a command line says it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loadgen.base.yamlfile import fold

ENGINES = ("vllm", "sglang", "trtllm", "atom", "tokenspeed")
NO_ENGINE = "no role that generates runs on vLLM, SGLang, TensorRT-LLM, ATOM or TokenSpeed"
UNKNOWN = "\ufffd"
"""Stands for text that only running a script would show."""
_ENTRY_POINTS = {
    "vllm": r"vllm serve|vllm\.entrypoints|dynamo\.vllm",
    "sglang": r"sglang serve|sglang\.launch_server|dynamo\.sglang",
    "trtllm": r"trtllm-serve|dynamo\.trtllm",
    "atom": r"atom\.entrypoints",
    "tokenspeed": r"(ts|tokenspeed) serve|(dynamo|smg_grpc_servicer)\.tokenspeed",
}
_FLAG = re.compile(r"--[A-Za-z][\w.-]*(=.*)?", re.DOTALL)


class Setting(NamedTuple):
    """A flag's or a variable's value, and where the file states it."""

    value: Any
    line: int = 0
    path: tuple[Any, ...] = ()  # within a recipe

    @property
    def known(self) -> bool:
        return UNKNOWN not in str(self.value)

    @property
    def on(self) -> bool:
        return self.known and str(self.value).strip().lower() in ("1", "true", "yes", "y", "on")


@dataclass
class Role:
    """One kind of worker, such as prefill or decode, with its engine's flags and environment."""

    name: str
    engine: str | None
    args: dict[str, Setting]  # by folded name
    env: dict[str, Setting]


@dataclass
class Launch:
    """One benchmark job as a file describes it: its roles, and how the client loads them."""

    file: str
    variant: str | None
    roles: list[Role]
    agentic: bool | None  # False for fixed lengths, and None if the file does not tell
    evaluation: bool = False
    untemplated: Setting | None = None  # what shows that the client applies no chat template
    image: Setting | None = None
    model: str = ""
    client_env: dict[str, Setting] = field(default_factory=dict)
    fragment: bool = False  # InferenceX's launcher completes it, and adds the pin

    @property
    def generator(self) -> Role | None:
        """The role that generates tokens: decode, else the aggregated role."""
        ranked = sorted(self.roles, key=lambda role: {"decode": 0, "prefill": 2}.get(role.name, 1))
        return ranked[0] if ranked else None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.variant}" if self.variant else self.file


def engine_named(name: object) -> str | None:
    """The engine in a name such as `vllm`, or InferenceX's `dynamo-trt`."""
    for word in re.findall("[a-z]+", str(name).lower()):
        if word in ENGINES:
            return str(word)
        if word in ("trt", "tensorrt"):
            return "trtllm"
    return None


def engine_of(words: Sequence[str]) -> str | None:
    """The engine that a command starts."""
    line = " ".join(word for word in words if " " not in word)
    return next((name for name, entry in _ENTRY_POINTS.items() if re.search(rf"(^|[ /])({entry})", line)), None)


def flags(words: Sequence[str]) -> Iterator[tuple[str, Any, slice]]:
    """Each flag's folded name, its value, and the words that it takes."""
    for index, word in enumerate(words):
        if _FLAG.fullmatch(word):
            name, equals, value = word.partition("=")
            if equals or index + 1 == len(words) or _FLAG.fullmatch(words[index + 1]):
                yield fold(name), value if equals else True, slice(index, index + 1)
            else:
                yield fold(name), words[index + 1], slice(index, index + 2)


def with_flags(words: Sequence[str], changes: dict[str, Any]) -> list[str]:
    """The command with these flags set. None removes a flag, and with it any `--flag.field`."""
    result = list(words)
    for name, _, place in reversed(list(flags(words))):
        if name.partition(".")[0] in changes:
            del result[place]
    return result + [word for name, value in changes.items() if value is not None for word in (f"--{name}", str(value))]
