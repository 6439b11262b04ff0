"""The trace formats, one module each. To add one, write a module with a `FORMAT` and name it here."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module

from loadgen.workload.parsing.format import Format

MODULES = (
    "weka",
    "atif",
    "gemini_cli",
    "opencode",
    "openhands",
    "langfuse",
    "litellm",
    "jaeger",
    "openinference",
    "mlperf",
    "sglang",
    "mooncake",
    "conversations",
    "aiperf_dag",
    "tracelab",
    "claude_code",
    "codex",
    "otel",
    "csv_logs",
)
"""A file belongs to the first that recognises it, so the logs that have `messages` precede `conversations`."""


def all_formats() -> Iterator[Format]:
    """Each is imported only when its turn comes, so a replay of WEKA traces starts without the others."""
    return map(_format, MODULES)


@cache
def _format(module: str) -> Format:
    found: Format = import_module(f"{__name__}.{module}").FORMAT
    return found
