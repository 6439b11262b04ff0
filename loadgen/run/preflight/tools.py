"""Whether a server takes tools, and how many tokens its template makes of them."""

import asyncio
from collections.abc import Callable

import orjson

from loadgen.base.errors import RunError
from loadgen.load.endpoints.base import ChatMessage
from loadgen.run.preflight.probes import Prober
from loadgen.run.preflight.trials import ENDLESS_CHUNKS, OUTPUT_TOKENS, QUESTION
from loadgen.workload.prompt.agent import ToolCosts
from loadgen.workload.prompt.bodies import marker
from loadgen.workload.prompt.format import PromptFormat
from loadgen.workload.prompt.pieces import escape
from loadgen.workload.prompt.toolset import TOOLS, nth_call

SYSTEM, REPLY, RESULT = b" The file is open", b" Read the next line", b" It has no value"


async def measure_tool_costs(prober: Prober, prompt_format: PromptFormat, warn: Callable[[str], None]) -> ToolCosts:
    """Each cost is the difference between two prompts with the same text."""
    endpoint = prompt_format.endpoint

    async def tokens(*chat: ChatMessage, with_tools: bool = True) -> int:
        if with_tools:
            prompt = orjson.loads(b"{%s}" % b"".join(endpoint.tool_prompt_parts(TOOLS, chat)))
            body = endpoint.fields(OUTPUT_TOKENS) | prompt
        else:
            texts = [orjson.loads(b'"%s"' % each.text[0]) for each in chat]
            body = prompt_format.body("".join(each.role[0] for each in chat), texts, OUTPUT_TOKENS)
        reply = await prober.insist("preflight", endpoint, body, drop_after=ENDLESS_CHUNKS)
        if reply.input_tokens is None:
            cause = reply.error.message if reply.error else "its stream has no `usage`"
            raise RunError("preflight", f"--tools: a trial request failed: {cause}")
        return reply.input_tokens

    user = ChatMessage("user", [escape(marker(prober.nonce, -1) + QUESTION)])
    opening = (user,) if prompt_format.limits.no_system else (ChatMessage("system", [SYSTEM]), user)
    alone = await tokens(user)  # first, so that a server that takes no tools refuses only once
    plain_alone, opened, plain_opened, dialogue, *called = await asyncio.gather(
        tokens(user, with_tools=False),
        tokens(*opening),
        tokens(*opening, with_tools=False),
        tokens(user, ChatMessage("assistant", [REPLY]), ChatMessage("user", [RESULT])),
        *(
            tokens(user, ChatMessage("assistant", [REPLY], (call,)), ChatMessage("tool", [RESULT], call_id=call.id))
            for call in map(nth_call, range(len(TOOLS)))
        ),
    )
    if alone == plain_alone:
        warn("--tools: the server's chat template leaves tool definitions out of the prompt")
    return ToolCosts(alone - plain_alone, opened - plain_opened, tuple(each - dialogue for each in called))
