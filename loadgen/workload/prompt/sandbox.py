"""The process that compiles and renders one chat template, the way `transformers` does.

Jinja's sandbox keeps a template from files and objects, but not from time or memory. One expression can take all of
either within a single call to C, where no check in Python runs. So the kernel holds the limits on this process.

It answers each line of JSON with one: first for the template's source, then for each set of variables to render.
It runs as a script, and imports nothing of loadgen.
"""

import contextlib
import json
import re
import resource
import signal
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

if TYPE_CHECKING:
    from jinja2 import Template

MAX_CPU_S = 5.0  # for compiling and all renders together
CPU_PER_RENDER_S = 0.02  # each render earns this back, so that a long job never runs out
MAX_MEMORY_MB = 512
MAX_ADDED_KB, MAX_GROWTH = 256, 8  # the output may be this much longer than so many times the input
CPU_SIGNAL = signal.SIGPROF  # its default action ends the process


class SandboxAnswer(NamedTuple):
    """What came of one line. A refusal is of these messages; a broken template is of no further use."""

    outcome: Literal["done", "refused", "broken"]
    text: str  # the output, or the cause
    variables: tuple[str, ...] = ()  # those that the template reads


class _Renderer:
    _compiled: "Template | None" = None

    def answer(self, line: bytes) -> SandboxAnswer:
        try:
            if self._compiled is None:
                return self._compile(json.loads(line))
            variables = json.loads(line)
            variables["strftime_now"] = datetime.fromisoformat(variables["strftime_now"]).strftime
            text = self._compiled.render(variables)
        except MemoryError:
            return SandboxAnswer("broken", f"takes over the limit of {MAX_MEMORY_MB} MB of memory")
        except (RecursionError, SyntaxError):
            return SandboxAnswer("broken", "nested too deeply, or calls itself without end")
        except Exception as error:  # a template is a program, and can fail as one
            return SandboxAnswer("broken" if self._compiled is None else "refused", str(error)[:1000])
        if len(text) > MAX_ADDED_KB * 1024 + MAX_GROWTH * len(line):
            return SandboxAnswer("broken", f"writes over the limit of {MAX_ADDED_KB} KB beyond its messages")
        return SandboxAnswer("done", text)

    def _compile(self, source: str) -> SandboxAnswer:
        from jinja2 import TemplateSyntaxError, meta
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals.update(raise_exception=_refuse)
        # `generation` marks the text to train on, and renders as its body.
        source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
        try:
            tree = jinja.parse(source)
            variables = tuple(meta.find_undeclared_variables(tree))
            self._compiled = jinja.from_string(tree)
        except TemplateSyntaxError as error:
            return SandboxAnswer("broken", f"line {error.lineno}: {error.message}")
        return SandboxAnswer("done", "", variables)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _serve(max_cpu_s: float) -> None:
    with contextlib.suppress(ValueError, OSError):  # the host's own limit is lower, or it has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_MB << 20, MAX_MEMORY_MB << 20))
    signal.signal(CPU_SIGNAL, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [CPU_SIGNAL])
    for number in (signal.SIGINT, signal.SIGTERM):  # a terminal or Slurm signals every process; the parent decides
        signal.signal(number, signal.SIG_IGN)
    renderer, left_s = _Renderer(), max_cpu_s
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, min(max_cpu_s, left_s + CPU_PER_RENDER_S))
        answer = renderer.answer(line)
        left_s, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
