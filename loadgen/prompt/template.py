"""A model's chat template, rendered in a sandbox the way `transformers` renders it."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from loadgen.errors import InputError
from loadgen.files import MB, plain, read_text, text_digest
from loadgen.model import Json
from loadgen.prompt.tokenizer import ModelFiles

MAX_TEMPLATE_BYTES = MB
SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
THINKING_SWITCHES: tuple[tuple[str, str, object, object], ...] = (
    # the variable, the model names that use it, its value for on and for off
    ("thinking_mode", r"minimax", "enabled", "disabled"),
    ("thinking", r"deepseek|dsv\d|kimi|granite", True, False),
    ("enable_thinking", r"qwen|glm|smollm3|nemotron|gemma", True, False),
)


class Refused(Exception):
    """The template rejects these messages."""


class Template:
    """A Jinja chat template, rendered in a sandbox."""

    def __init__(self, source: str, place: str, config: Json) -> None:
        from jinja2 import TemplateSyntaxError, meta
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        self.place = place
        self.digest = text_digest(source)
        named = {name: config[name] for name in SPECIAL_TOKENS if config.get(name)}
        self.special = {name: t.get("content", "") if isinstance(t, dict) else t for name, t in named.items()}
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
        # `generation` marks the text to train on, and renders as its body.
        source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
        try:
            self.variables = meta.find_undeclared_variables(sandbox.parse(source))
            self._compiled = sandbox.from_string(source)
        except TemplateSyntaxError as error:
            raise InputError(f"{place}: line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):
            raise InputError(f"{place}: nested too deeply") from None

    def render(self, messages: list[dict[str, str]], kwargs: Json) -> str:
        given = {"tools": None, "documents": None, "add_generation_prompt": True, **self.special, **kwargs}
        try:
            return self._compiled.render(given, messages=messages)
        except Exception as error:  # a template is a program, and can fail as one
            raise Refused(plain(error, 300)) from None


def find_template(files: ModelFiles | None, override: str | None) -> Template | None:
    config = files.config() if files else {}
    if override is not None:
        return Template(read_text(Path(override), MAX_TEMPLATE_BYTES), override, config)
    if files is None:
        return None
    if (path := files.folder / "chat_template.jinja").is_file():
        return Template(read_text(path, MAX_TEMPLATE_BYTES), str(path), config)
    source = config.get("chat_template") or files.config("chat_template.json").get("chat_template")
    if isinstance(source, list):
        source = next((e.get("template") for e in source if isinstance(e, dict) and e.get("name") == "default"), None)
    return Template(source, f"the chat template of {files.name}", config) if isinstance(source, str) else None


def thinking_kwargs(mode: str, template: Template | None, model_names: str) -> Json | None:
    """The family's own switch: the one that the template reads, else the one that the name implies."""
    named = [switch for switch in THINKING_SWITCHES if re.search(switch[1], model_names, re.IGNORECASE)]
    read = [switch for switch in (*named, *THINKING_SWITCHES) if template and switch[0] in template.variables]
    return next(
        ({variable: on if mode == "on" else off} for variable, _, on, off in (read if template else named)), None
    )


def _refuse(message: str) -> NoReturn:
    raise Refused(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
