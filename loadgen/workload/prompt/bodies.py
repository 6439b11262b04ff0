"""Request bodies. This runs on the timing loop, so it only looks up and joins."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import orjson

from loadgen.base.model import ID_BYTES, Message, Trace
from loadgen.load.endpoints.base import Endpoint, Joint
from loadgen.workload.prompt.framing import Framing, Overhead, RoleLimits
from loadgen.workload.prompt.pieces import Pieces, escape, per_block

MARKERS = 60**6


def marker(nonce: int, session: int) -> str:
    """Starts a session's first user message, so that it finds no other session's cache.

    Letters and digits alternate, which gives every marker the same number of tokens.
    """
    value = (nonce + session * 28_835_049_613) % MARKERS  # coprime with 60: no two sessions of a run collide
    pairs = (divmod(value // 60**place % 60, 10) for place in range(6))
    return "[rid:" + "".join(f"{'abcdef'[letter]}{digit}" for letter, digit in pairs) + "]\n\n"


class Body(NamedTuple):
    """A request's JSON, in parts."""

    parts: list[bytes]
    size: int
    tokens: int  # as the server should count them


@dataclass(frozen=True)
class Bodies:
    """Builds the body of any turn from pieces of text whose token counts are known."""

    endpoint: Endpoint
    pieces: Pieces
    seed: int
    marker_tokens: int
    limits: RoleLimits = field(default_factory=RoleLimits)
    framing: Framing | None = None
    overhead: Overhead = field(default_factory=Overhead)  # added to the framing's tokens, or in their place

    def build(self, trace: Trace, messages: list[Message], mark: str, max_tokens: int) -> Body:
        shape, contents, size, tokens = self._contents(trace, messages, mark)
        head = orjson.dumps(self.endpoint.fields(max_tokens))[:-1] + b","
        prompt, size = self.endpoint.prompt_parts(shape, contents, size, self._joints)
        prompt[0] = head + prompt[0]
        prompt.append(b"}")
        return Body(prompt, len(head) + size + 1, tokens + self.frame_tokens(shape))

    def system_tokens(self, trace: Trace, messages: list[Message]) -> int:
        """Those before the session's marker, which other sessions may share."""
        return messages[0].tokens(trace.block_size) if messages and messages[0].role == "system" else 0

    def frame_tokens(self, shape: str) -> int:
        """The tokens that the template and the server add to messages of this shape."""
        try:
            framed = self.framing.tokens(shape) if self.framing else 0
        except KeyError:  # the server will refuse it too, in its own words
            framed = 0
        return framed + self.overhead.tokens(shape)

    def _joints(self, shape: str) -> list[Joint]:
        assert self.framing is not None, "an endpoint that takes text needs a chat template"
        return self.framing.joints(shape)

    @cached_property
    def _roles(self) -> dict[str, str]:
        return {"system": "u" if self.limits.no_system else "s", "user": "u", "assistant": "a"}

    def _contents(self, trace: Trace, messages: list[Message], mark: str) -> tuple[str, list[list[bytes]], int, int]:
        marked = next((i for i, message in enumerate(messages) if message.role == "user"), len(messages))
        if marked == len(messages):
            messages = [*messages, Message("user")]
        ids = np.frombuffer(b"".join([message.blocks for message in messages]), np.int64)
        salt = _salt(self.seed, trace.id_scope)
        pieces, size = self.pieces.blocks(ids, salt, trace.block_size)
        tokens = len(ids) * trace.block_size + self.marker_tokens
        stride, roles, merge = per_block(trace.block_size), self._roles, self.limits.alternate
        letters: list[str] = []
        contents: list[list[bytes]] = []
        start = 0
        for index, (role, blocks, filler, filler_id, text, text_tokens, _) in enumerate(messages):
            stop = start + len(blocks) // ID_BYTES * stride
            content, start = pieces[start:stop], stop
            if filler:
                more, more_size = self.pieces.filler(filler, _salt(self.seed, "filler") ^ filler_id)
                content += more
                size += more_size
                tokens += filler
            if text:
                content.append(escape(text))
                size += len(content[-1])
                tokens += text_tokens
            if index == marked:
                content.insert(0, escape(mark))
                size += len(content[0])
            if merge and letters and letters[-1] == roles[role]:
                contents[-1] += content
            else:
                letters.append(roles[role])
                contents.append(content)
        return "".join(letters), contents, size, tokens


@lru_cache(maxsize=1024)
def _salt(seed: int, name: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=6).digest(), "big")
