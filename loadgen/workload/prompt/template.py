"""A model's chat template: finding it, and having the sandbox render it."""

import contextlib
import json
import re
import subprocess
import sys
import threading
import weakref
from datetime import datetime
from pathlib import Path

from loadgen.base.errors import InputError
from loadgen.base.files import MB, plain, read_text, text_digest
from loadgen.base.model import Json
from loadgen.workload.prompt import sandbox
from loadgen.workload.prompt.sandbox import SandboxAnswer
from loadgen.workload.prompt.tokenizer import ModelFiles

MAX_TEMPLATE_BYTES = MB
SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
THINKING_SWITCHES: tuple[tuple[str, str, object, object], ...] = (
    # the variable, the model names that use it, its value for on and for off
    ("thinking_mode", r"minimax", "enabled", "disabled"),
    ("thinking", r"deepseek|dsv\d|kimi|granite", True, False),
    ("enable_thinking", r"qwen|glm|smollm3|nemotron|gemma", True, False),
)
OWN_ENCODER = r"deepseek.?v(3\.2|[4-9])|dsv[4-9]"
"""The engines render these models with code of their own, which reads `thinking` whatever the template does."""


class Refused(Exception):
    """The template rejects these messages."""


class Template:
    """A Jinja chat template. It runs in a process of its own, and one that passes a limit there is bad input."""

    def __init__(self, source: str, place: str, config: Json) -> None:
        self.place = place
        self.source, self.digest = source, text_digest(source)
        self.now = datetime.now().isoformat()  # Some templates write the date.
        named = {name: config[name] for name in SPECIAL_TOKENS if config.get(name)}
        self.special = {name: t.get("content", "") if isinstance(t, dict) else t for name, t in named.items()}
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", sandbox.__file__, str(sandbox.MAX_CPU_S)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        weakref.finalize(self, _end, self._process)
        self.variables = set(self._ask(source).variables)

    def render(self, messages: list[dict[str, str]], kwargs: Json) -> str:
        given = {"tools": None, "documents": None, "add_generation_prompt": True, **self.special, **kwargs}
        answer = self._ask(given | {"messages": messages, "strftime_now": self.now})
        if answer.outcome == "refused":
            raise Refused(plain(answer.text, 300))
        return answer.text

    def _ask(self, question: str | Json) -> SandboxAnswer:
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        with self._lock:
            with contextlib.suppress(BrokenPipeError):  # its exit status says why
                process.stdin.write(json.dumps(question).encode() + b"\n")
                process.stdin.flush()
            line = process.stdout.readline()
        if not line.endswith(b"\n"):
            if process.wait() == -sandbox.CPU_SIGNAL:
                raise InputError(f"{self.place}: takes over the limit of {sandbox.MAX_CPU_S:g} s of CPU time")
            raise InputError(f"{self.place}: the process that renders it ended with status {process.returncode}")
        answer = SandboxAnswer(*json.loads(line))
        if answer.outcome == "broken":
            raise InputError(f"{self.place}: {plain(answer.text, 300)}")
        return answer


def _end(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(BrokenPipeError), process:  # leaving closes the pipes and waits
        process.kill()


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
    kwargs: Json = {variable: on if mode == "on" else off for variable, _, on, off in (read if template else named)[:1]}
    has_deepseeks_words = "thinking_mode" in kwargs and template and re.search(r"""["']chat["']""", template.source)
    if has_deepseeks_words or re.search(OWN_ENCODER, model_names, re.IGNORECASE):
        kwargs["thinking"] = mode == "on"
        if "thinking_mode" in kwargs:
            kwargs["thinking_mode"] = "thinking" if mode == "on" else "chat"
    return kwargs or None
