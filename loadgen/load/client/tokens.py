"""Which events of a stream held tokens, and when the first and the last came.

Not every token has text. Past its end under `ignore_eos`, a model gives special tokens, which vLLM streams as empty
text and other frontends leave out. But an empty chunk may also be a greeting or a heartbeat. So such chunks count
only once `usage` has shown tokens that the text may not hold.
"""

from dataclasses import dataclass

from loadgen.base.clock import NS_PER_MS
from loadgen.base.model import Reply

CLOSING_NS = 5 * NS_PER_MS  # what a frontend may take between a reply's last token and its finish reason


@dataclass(slots=True)
class TokenTimes:
    """The evidence that a stream gives beside its text, until `settle` writes it into the reply."""

    leading_chunks: int = 0  # empty chunks before any text
    later_chunks: int = 0
    first_empty_ns: int | None = None
    last_empty_ns: int | None = None
    finish_ns: int | None = None
    reasoning_streamed: bool = False
    reasoning_tokens: int = 0  # by `usage`

    def empty_chunk(self, reply: Reply, now_ns: int) -> None:
        self.last_empty_ns = now_ns
        if reply.chunks:
            self.later_chunks += 1
            return
        self.leading_chunks += 1
        if self.first_empty_ns is None:
            self.first_empty_ns = now_ns

    def settle(self, reply: Reply) -> None:
        """So far the reply's times and chunks are those of its text."""
        tokens = reply.output_tokens or 0
        if reply.chunks >= tokens:
            return
        head_counts = self.leading_chunks > 0 and (not reply.chunks or self.leading_chunks + reply.chunks <= tokens)
        if not (self.reasoning_streamed or head_counts) and reply.chunks <= tokens - self.reasoning_tokens:
            reply.hidden_tokens = self.reasoning_tokens
            tokens -= self.reasoning_tokens
        first_text_ns, last_text_ns = reply.first_token_ns, reply.last_token_ns
        if head_counts:
            reply.first_token_ns, reply.silent_chunks = self.first_empty_ns, self.leading_chunks
        if reply.first_token_ns is None or reply.chunks >= tokens:
            return
        reply.silent_chunks += self.later_chunks
        reply.chunks += reply.silent_chunks
        last_ns = max(last_text_ns or 0, self.last_empty_ns or 0)
        # An engine gives the finish reason with its last token. Where that lags by over a chunk, tokens were left out.
        usual_gap_ns = (last_ns - reply.first_token_ns) // max(1, reply.chunks - 1)
        if reply.chunks < tokens and (self.finish_ns or 0) - last_ns > max(usual_gap_ns, CLOSING_NS):
            last_ns = self.finish_ns or last_ns
        reply.last_token_ns = last_ns
        if first_text_ns is not None and last_text_ns is not None:
            reply.silent_head_ns, reply.silent_tail_ns = first_text_ns - reply.first_token_ns, last_ns - last_text_ns
