"""Messages with real text, and its length where there is no tokenizer."""

import re
from collections.abc import Callable
from typing import NamedTuple

from loadgen.base.model import Message, ToolUse

Count = Callable[[str], int]  # the tokens in a text
BLOCK = 64  # tokens, wherever a source has no blocks of its own
UNANSWERED_TOKENS = 256  # what a request asks for if its source does not show the reply


class Said(NamedTuple):
    """One message with real text."""

    role: str
    text: str
    reasoning: str = ""  # it was generated, but is no part of later prompts
    tool_use: ToolUse | None = None
    wait_s: float = 0.0  # before it was sent

    def message(self, count: Count) -> Message:
        use = self.tool_use and self.tool_use._replace(tokens=count(self.tool_use.written()))
        return Message(self.role, text=self.text, text_tokens=count(self.text), tool_use=use)


def rough_count(text: str) -> int:
    """An estimate of the text's tokens, for when there is no tokenizer."""
    return len(re.findall(r"\w+|[^\w\s]+", text))
