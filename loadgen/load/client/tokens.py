"""Which events of a stream held tokens, and when the first and the last came.

Not every token has text. Past its end under `ignore_eos`, a model gives special tokens, which vLLM streams as empty
text and other frontends leave out. But an empty chunk may also be a greeting or a heartbeat. So such chunks count
only once `usage` has shown tokens that the text may not hold. A greeting may also be a space, which `usage` leaves out.
"""

from dataclasses import dataclass

from loadgen.base.clock import NS_PER_MS
from loadgen.base.model import Reply

CLOSING_NS = 5 * NS_PER_MS  # what a frontend may take between a reply's last token and its finish reason
MOST_GREETINGS = 64  # More chunks of white space than this are the model's own.
OUT_OF_PACE = 3  # times the reply's usual gap


@dataclass(slots=True)
class TokenTimes:
    """The evidence that a stream gives beside its text, until `settle` writes it into the reply."""

    leading_chunks: int = 0  # empty chunks before any text
    later_chunks: int = 0
    first_empty_ns: int | None = None
    last_empty_ns: int | None = None
    finish_ns: int | None = None
    space_chunks: int = 0  # those of white space alone, before any other text
    first_word_ns: int | None = None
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

    def text_chunk(self, is_space: bool, now_ns: int) -> bool:
        """Whether the reply has surely begun."""
        if self.first_word_ns is None and is_space and self.space_chunks < MOST_GREETINGS:
            self.space_chunks += 1
        elif self.first_word_ns is None:
            self.first_word_ns = now_ns
        return self.first_word_ns is not None

    def settle(self, reply: Reply) -> None:
        """So far the reply's times and chunks are those of its text."""
        tokens = reply.output_tokens or 0
        if self.space_chunks and self.first_word_ns is not None and self._spaces_greet(reply, self.first_word_ns):
            reply.first_token_ns, reply.chunks = self.first_word_ns, reply.chunks - self.space_chunks
            reply.first_read_chunks, self.leading_chunks = 1, 0
        if reply.chunks >= tokens:
            return
        head_counts = self.leading_chunks > 0 and (not reply.chunks or self._empty_head_counts(reply, tokens))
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

    def _spaces_greet(self, reply: Reply, word_ns: int) -> bool:
        words = reply.chunks - self.space_chunks
        if reply.output_tokens and words >= reply.output_tokens:
            return True
        first_ns = reply.first_token_ns or word_ns
        return _came_at_once(reply, first_ns, word_ns) and not _in_pace(
            reply, word_ns, words, first_ns, self.space_chunks
        )

    def _empty_head_counts(self, reply: Reply, tokens: int) -> bool:
        """Where a chunk holds several tokens, only the pace can tell an empty token from a greeting."""
        first_ns, text_ns = self.first_empty_ns or 0, reply.first_token_ns or 0
        if self.leading_chunks + reply.chunks > tokens:
            return False
        adds_up = self.leading_chunks + reply.chunks + self.later_chunks >= tokens
        in_pace = _in_pace(reply, text_ns, reply.chunks, first_ns, self.leading_chunks)
        return in_pace or (adds_up and not _came_at_once(reply, first_ns, text_ns))


def _in_pace(reply: Reply, text_ns: int, text_chunks: int, blank_ns: int, blank_chunks: int) -> bool:
    """Whether the blank chunks led up to the text at about the pace at which the text then came."""
    usual_gap_ns = ((reply.last_token_ns or text_ns) - text_ns) // max(1, text_chunks - 1)
    return text_ns - blank_ns <= OUT_OF_PACE * blank_chunks * usual_gap_ns + CLOSING_NS


def _came_at_once(reply: Reply, blank_ns: int, text_ns: int) -> bool:
    """A greeting comes before the prefill. A first token comes after it, even if a stall then follows."""
    return reply.sent_ns is not None and OUT_OF_PACE**2 * (blank_ns - reply.sent_ns) < text_ns - blank_ns
