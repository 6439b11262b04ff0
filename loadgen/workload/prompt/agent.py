"""Request bodies for `--tools`: a trace's turns as an agent's. Like `bodies`, this runs on the timing loop.

A reply ends in a tool call, and the user's message after it is that call's result. The tokens that this adds are taken
out of the text, so a prompt is as long as in plain chat. A message's form depends on nothing that comes after it,
so a turn's prompt stays a prefix of the next.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import orjson

from loadgen.base.model import ID_BYTES, Message, Tool, ToolUse, Trace
from loadgen.load.endpoints.base import ROLES, ChatMessage
from loadgen.workload.prompt.bodies import Bodies, Body
from loadgen.workload.prompt.pieces import escape
from loadgen.workload.prompt.toolset import TOOLS, nth_call

SHORT_RESULT = Message("user", filler=1)


class ToolCosts(NamedTuple):
    """The tokens that the synthetic tools add to a prompt of plain messages."""

    definitions: int
    definitions_with_system: int
    calls: tuple[int, ...]  # for each tool: a call, and the wrapping of its result


def _written_costs(count: Callable[[str], int]) -> ToolCosts:
    """Those of the tools' own text, with nothing of a template's around it."""
    definitions = count(ToolUse(definitions=TOOLS).written())
    calls = tuple(count(ToolUse(calls=(nth_call(kind),)).written()) for kind in range(len(TOOLS)))
    return ToolCosts(definitions, definitions, calls)


@dataclass(frozen=True, kw_only=True)
class AgentBodies(Bodies):
    """Builds bodies with tools: a conversation's own if it has any, else the synthetic ones."""

    costs: ToolCosts  # on the server
    written: ToolCosts

    def build(self, trace: Trace, messages: list[Message], mark: str, max_tokens: int) -> Body:
        if messages and (first := messages[0].tool_use) is not None and first.definitions:
            tools: Sequence[Tool] = first.definitions
            chat, tokens = self._own_chat(messages, mark)
        else:
            tools = TOOLS
            chat, tokens = self._synthetic_chat(trace, messages, mark)
        head = orjson.dumps(self.endpoint.fields(max_tokens))[:-1] + b","
        parts = [head, *self.endpoint.tool_prompt_parts(tools, chat), b"}"]
        return Body(parts, sum(map(len, parts)), tokens)

    def system_tokens(self, trace: Trace, messages: list[Message]) -> int:
        """The definitions, with their padding, come first in every session."""
        system = super().system_tokens(trace, messages)
        blocks = -(-self._definitions_cost(system > 0) // trace.block_size)
        shared = blocks * trace.block_size
        return system if system > shared else system + shared

    def _definitions_cost(self, has_system: bool) -> int:
        return self.costs.definitions_with_system if has_system else self.costs.definitions

    def _synthetic_chat(self, trace: Trace, messages: list[Message], mark: str) -> tuple[list[ChatMessage], int]:
        first, *later = messages or [Message("user")]
        definitions, costs = self._definitions_cost(self._roles[first.role] == "s"), self.costs.calls
        # The first message is padded at its start, since other prompts may share it only in part.
        first, padding = _without(first, definitions, trace.block_size, spare_blocks=1)
        messages = self._with_room_for_calls(first, later, trace.block_size)
        shape, contents, _, tokens = self._contents(trace, messages, mark)
        contents[0][:0] = self.pieces.filler(padding, self.seed)[0]
        tokens += padding + definitions + self.frame_tokens(shape)
        chat, calls = [], 0
        for index, (letter, text) in enumerate(zip(shape, contents, strict=True)):
            if shape.startswith("au", index):
                chat.append(ChatMessage("assistant", text, (nth_call(calls),)))
            elif index and shape.startswith("au", index - 1):
                chat.append(ChatMessage("tool", text, call_id=nth_call(calls).id))
                tokens += costs[calls % len(costs)]
                calls += 1
            else:
                chat.append(ChatMessage(ROLES[letter], text))
        return chat, tokens

    def _with_room_for_calls(self, first: Message, later: list[Message], block_size: int) -> list[Message]:
        """Each reply is shorter by what its call costs. Between two replies, the first one's call gets a result."""
        messages, costs = [first], itertools.cycle(self.costs.calls)
        for message in later:
            if message.role == "assistant":
                cost = next(costs)
                if messages[-1].role == "assistant":
                    messages.append(SHORT_RESULT)
                    cost += self._short_result_tokens
                message, padding = _without(message, cost, block_size, spare_blocks=0)
                message = message._replace(filler=message.filler + padding)
            messages.append(message)
        return messages

    @cached_property
    def _short_result_tokens(self) -> int:
        return SHORT_RESULT.filler + self.frame_tokens("uauau") - self.frame_tokens(self.limits.apply("uaau"))

    def _own_chat(self, messages: list[Message], mark: str) -> tuple[list[ChatMessage], int]:
        """The template is taken to wrap these tools in as many tokens as it does the synthetic ones."""
        chat: list[ChatMessage] = []
        tokens = calls = 0
        for message in messages:
            use = message.tool_use or ToolUse(message.text, tokens=message.text_tokens)
            text = [escape(use.text)] if use.text else []
            if message.filler:
                text += self.pieces.filler(message.filler, message.filler_id)[0]
            chat += [ChatMessage("tool", [escape(each.text)], call_id=each.call_id) for each in use.results]
            if text or use.calls or not (use.results or message.role == "system"):
                chat.append(ChatMessage(ROLES[self._roles[message.role]], text, use.calls))
            tokens += use.tokens + message.filler
            calls += len(use.calls)
        if not any(each.role == "user" for each in chat):
            chat.append(ChatMessage("user", []))
        next(each for each in chat if each.role == "user").text.insert(0, escape(mark))
        shape = "".join("u" if each.role == "tool" else each.role[0] for each in chat)
        around_definitions = self._definitions_cost(shape[0] == "s") - self.written.definitions
        around_calls = calls * (sum(self.costs.calls) - sum(self.written.calls)) // len(TOOLS)
        return chat, tokens + self.marker_tokens + self.frame_tokens(shape) + around_definitions + around_calls


def with_tools(bodies: Bodies, count: Callable[[str], int], measured: ToolCosts | None = None) -> AgentBodies:
    """With no server's measure, the tools cost what their text does."""
    written = _written_costs(count)
    same = {each.name: getattr(bodies, each.name) for each in fields(Bodies)}
    return AgentBodies(**same, costs=measured or written, written=written)


def _without(message: Message, tokens: int, block_size: int, spare_blocks: int) -> tuple[Message, int]:
    """The message less so many tokens, as far as it has them; and the padding that is owed for cutting whole blocks."""
    if tokens <= 0:
        return message, 0
    blocks = -(-tokens // block_size)
    if blocks + spare_blocks <= message.block_count:
        return message._replace(blocks=message.blocks[blocks * ID_BYTES :]), blocks * block_size - tokens
    if message.blocks:  # its filler may be gone in the next turn, so that is left alone
        return (message if spare_blocks else message._replace(blocks=b"")), 0
    return message._replace(filler=max(min(1, message.filler), message.filler - tokens)), 0
