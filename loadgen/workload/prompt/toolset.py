"""The tools of the synthetic agent that `--tools` plays, and the calls that it makes in turn."""

import json
from functools import lru_cache

from loadgen.base.model import Tool, ToolCall


def _tool(name: str, description: str, **parameters: str) -> Tool:
    properties = {key: {"type": "string", "description": words} for key, words in parameters.items()}
    return Tool(name, description, json.dumps({"type": "object", "properties": properties, "required": [*parameters]}))


TOOLS = (
    _tool("read_file", "Read a file of the project and return its lines", path="Where the file is"),
    _tool("run_command", "Run a shell command and return what it prints", command="The command line"),
    _tool(
        "edit_file",
        "Replace one passage of a file with another",
        path="Where the file is",
        old="The passage as it stands",
        new="What takes its place",
    ),
)
ARGUMENTS = (
    {"path": "src/server.py"},
    {"command": "make test"},
    {"path": "src/server.py", "old": "limit", "new": "size"},
)
"""One for each tool. With its template's wrapping, a call should fit into one block of 64 tokens."""


@lru_cache(maxsize=4096)
def nth_call(number: int) -> ToolCall:
    """Every id is nine letters and digits, which Mistral's templates demand."""
    kind = number % len(TOOLS)
    return ToolCall(f"call{number % 100_000:05d}", TOOLS[kind].name, json.dumps(ARGUMENTS[kind]))
